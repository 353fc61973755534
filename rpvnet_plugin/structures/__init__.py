"""Small, checked, frozen descriptions of data."""

from .camera import Camera
from .scan import Scan
from .sensor import SensorProfile
from .taxonomy import Taxonomy

__all__ = ["Camera", "Scan", "SensorProfile", "Taxonomy"]
