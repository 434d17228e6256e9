"""stitchfs, standing in for gcsfs. This package is imported as `gcsfs`, so its own imports are relative."""

import sys

try:
    from stitchfs.alias.startup.sitecustomize import GCSFS_VERSION
except ModuleNotFoundError as error:
    raise ImportError(f"`stitchfs run` replaces gcsfs, but stitchfs is not installed for {sys.executable}") from error

from . import core, extended_gcsfs, mapping, retry
from .core import GCSFileSystem
from .mapping import GCSMap

__all__ = ["GCSFileSystem", "GCSMap", "core", "extended_gcsfs", "mapping", "retry"]
__version__ = GCSFS_VERSION
