"""The finder of the alias. Python runs a module of this name as it starts, if one is on its path.

Every Python under `stitchfs run` pays for this file, and may be an older one without stitchfs. So it imports
nothing until gcsfs is asked for, and keeps to old syntax.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
ALIAS_FOLDER = os.path.join(os.path.dirname(_HERE), "modules")
GCSFS_VERSION = "2026.12.0"  # the release that stitchfs stands in for


class Finder:
    """Answers for the package and for the distribution `gcsfs`, ahead of any that is installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "gcsfs":
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(ALIAS_FOLDER, "__init__.py"))

    def find_distributions(self, context: "DistributionFinder.Context | None" = None) -> "list[Distribution]":
        """Only when asked by name, as version checks do. A list of what is installed stays true."""
        if context is None or (context.name or "").lower() != "gcsfs":
            return []
        from importlib.metadata import PathDistribution
        from pathlib import Path

        class Alias(PathDistribution):
            def read_text(self, filename: object) -> "str | None":
                metadata = f"Metadata-Version: 2.1\nName: gcsfs\nVersion: {GCSFS_VERSION}\n"
                return metadata if filename == "METADATA" else None

        return [Alias(Path(ALIAS_FOLDER))]


def _import_shadowed_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)  # the import that is running this file expects an entry


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Finder())
    _import_shadowed_sitecustomize()
