"""A Google Cloud Storage filesystem for fsspec, in which append is real and nothing is lost silently."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, Refused, UnknownOutcomeError
from stitchfs.version import __version__

if TYPE_CHECKING:
    from stitchfs.alias import replace_gcsfs
    from stitchfs.files.random_access import RandomAccessFile
    from stitchfs.files.region import ReadOnlyRegion
    from stitchfs.files.updatable import UpdatableFile
    from stitchfs.files.writable import WritableFile
    from stitchfs.filesystem import GCSFileSystem, GCSMap
    from stitchfs.log_handler import LogHandler

__all__ = [
    "ChecksumError",
    "ConflictError",
    "GCSFileSystem",
    "GCSMap",
    "LogHandler",
    "ObjectChangedError",
    "RandomAccessFile",
    "ReadOnlyRegion",
    "Refused",
    "UnknownOutcomeError",
    "UpdatableFile",
    "WritableFile",
    "__version__",
    "replace_gcsfs",
]

# Loaded on first use: pytest imports this package for its fixtures, and the command for its help.
_HOMES = {
    "GCSFileSystem": "filesystem",
    "GCSMap": "filesystem",
    "LogHandler": "log_handler",
    "RandomAccessFile": "files.random_access",
    "ReadOnlyRegion": "files.region",
    "UpdatableFile": "files.updatable",
    "WritableFile": "files.writable",
    "replace_gcsfs": "alias",
}


if not TYPE_CHECKING:  # a checker that saw this would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'stitchfs' has no attribute {name!r}")
        return getattr(import_module(f"stitchfs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
