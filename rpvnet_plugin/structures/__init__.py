"""Small, checked, frozen descriptions of data."""

from .camera import Camera
from .sensor import SensorProfile
from .taxonomy import Taxonomy

__all__ = ["Camera", "SensorProfile", "Taxonomy"]
