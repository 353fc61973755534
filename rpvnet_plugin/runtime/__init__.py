"""Hooks and set-up around mmengine's runner."""
