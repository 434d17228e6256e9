"""Having `import gcsfs` give stitchfs, on request. No package of that name is ever installed.

`modules/` is what is imported under the name, and `startup/` holds the finder that leads there.
"""

import os
import sys
from importlib import import_module

from stitchfs.alias.startup import sitecustomize
from stitchfs.alias.startup.sitecustomize import ALIAS_FOLDER, Finder


def replace_gcsfs() -> None:
    """Make `import gcsfs` give stitchfs in this process, whether or not gcsfs is installed or imported.

    Call it early: a name already bound by `from gcsfs import ...` keeps its class. Forked children inherit
    the replacement. For other children, start the program with `stitchfs run`.
    """
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
    real = sys.modules.get("gcsfs")
    if real is None:
        sys.modules.pop("gcsfs", None)  # an entry of None blocks the import
        return
    if ALIAS_FOLDER in getattr(real, "__path__", ()):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "gcsfs"]:
        del sys.modules[name]
    # Whoever ran `import gcsfs` earlier still holds the real module.
    vars(real).update({name: value for name, value in vars(import_module("gcsfs")).items() if name[0] != "_"})


def child_environ() -> dict[str, str]:
    """The variables under which every Python that starts has gcsfs replaced."""
    folders = [os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
