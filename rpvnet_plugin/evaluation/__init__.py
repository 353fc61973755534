"""Streaming IoU and benchmark submissions."""
