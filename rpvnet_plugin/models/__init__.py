"""Registered networks."""
