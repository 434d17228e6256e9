"""Copying and moving many files."""

from stitchfs.filesystem.base import Base


class BulkMethods(Base):
    pass
