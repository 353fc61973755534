"""A ray-cast street, so that demos and tests need no download."""

from .layouts import write_semantickitti
from .sensors import SimulatedScan, simulate_street

__all__ = ["SimulatedScan", "simulate_street", "write_semantickitti"]
