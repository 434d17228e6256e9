"""`gcsfs.core`."""

import os

from stitchfs import paths
from stitchfs.files.base import ObjectFile as GCSFile
from stitchfs.filesystem import GCSFileSystem

__all__ = ["DEFAULT_PROJECT", "GCSFile", "GCSFileSystem", "norm_path"]

DEFAULT_PROJECT = os.environ.get("GCSFS_DEFAULT_PROJECT", "")


def norm_path(path: str) -> str:
    """`bucket/key`, with the slash even where there is no key."""
    bucket, _, key = paths.strip_scheme(path).partition("/")
    return f"{bucket}/{key}"
