"""Data sets, their transforms and the simulator."""
