"""`gcsfs.extended_gcsfs`, by which gcsfs's pickles and JSON name its default class."""

from stitchfs.filesystem import GCSFileSystem as ExtendedGcsFileSystem

__all__ = ["ExtendedGcsFileSystem"]
