"""The reader lives in `structures`, whose sensors and taxonomies load themselves from files."""

from ..structures.yaml_file import read_yaml

__all__ = ["read_yaml"]
