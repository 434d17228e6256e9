"""Pickled readers of format version 1 name this module."""

from stitchfs.gcs.bucket import Head

__all__ = ["Head"]
