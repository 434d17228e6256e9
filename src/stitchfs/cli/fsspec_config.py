"""fsspec's configuration, which the command obeys as the library does."""

import os
from typing import Any

from stitchfs.gcs.gcloud import ini_problem
from stitchfs.paths import PROTOCOLS

_VARIABLES = tuple(f"FSSPEC_{protocol.upper()}" for protocol in PROTOCOLS)


def load() -> dict[str, Any]:
    """By section. fsspec is slow to import, so it is asked only if there is something for it to read."""
    folder = os.environ.get("FSSPEC_CONFIG_DIR", os.path.expanduser("~/.config/fsspec"))
    has_files = os.path.isdir(folder) and any(name.endswith((".ini", ".json")) for name in os.listdir(folder))
    if not (has_files or any(name.upper().startswith(_VARIABLES) for name in os.environ)):
        return {}
    import configparser

    try:
        from fsspec.config import conf  # the import reads the files
    except configparser.InterpolationError as error:
        problem = f"write each % in {error.option} as %%"
    except configparser.Error as error:
        problem = f"in {os.path.basename(getattr(error, 'source', ''))}, {ini_problem(error)}"
    except UnicodeError:
        problem = "save its files as UTF-8"
    except Exception as error:
        problem = str(error)
    else:
        return dict(conf)
    raise ValueError(f"fsspec cannot read its configuration in {folder}: {problem}")
