"""Registered pipeline steps."""
