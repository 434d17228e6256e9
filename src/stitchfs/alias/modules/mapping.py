"""`gcsfs.mapping`."""

from stitchfs.filesystem import GCSMap

__all__ = ["GCSMap"]
