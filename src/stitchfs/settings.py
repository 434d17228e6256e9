"""A filesystem's options from every source, for the library and the command alike."""

import configparser
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stitchfs.gcs import gcloud
from stitchfs.options import sources
from stitchfs.paths import PROTOCOLS

_VARIABLES = tuple(f"FSSPEC_{protocol.upper()}" for protocol in PROTOCOLS)


def with_configured(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options, and what fsspec's and gcloud's configurations add to them."""
    return sources.merge(given, _fsspec_configuration(), gcloud.properties())


def _fsspec_configuration() -> dict[str, Any]:
    """By section. fsspec is slow to import, so the command asks it only if there is something for it to read."""
    folder = os.environ.get("FSSPEC_CONFIG_DIR", os.path.expanduser("~/.config/fsspec"))
    files = [name for name in os.listdir(folder) if name.endswith((".ini", ".json"))] if os.path.isdir(folder) else []
    for name in files:
        if not os.access(os.path.join(folder, name), os.R_OK):  # fsspec skips such an INI file, and any key in it
            raise ValueError(f"fsspec cannot read its configuration in {folder}: {name} cannot be opened")
    for name in _VARIABLES:
        if not _is_json_object(os.environ.get(name, "").strip() or "{}"):  # fsspec would only warn, and skip it
            raise ValueError(f'{name} must be a JSON object, such as {{"timeout": 120}}')
    if not (files or "fsspec" in sys.modules or any(name.upper().startswith(_VARIABLES) for name in os.environ)):
        return {}
    try:
        from fsspec.config import conf  # the import reads the files
    except configparser.InterpolationError as error:
        problem = f"write each % in {error.option} as %%"
    except configparser.Error as error:
        problem = f"in {os.path.basename(getattr(error, 'source', ''))}, {gcloud.ini_problem(error)}"
    except UnicodeError:
        problem = "save its files as UTF-8"
    except Exception as error:
        problem = str(error)
    else:
        return dict(conf)
    raise ValueError(f"fsspec cannot read its configuration in {folder}: {problem}")


def _is_json_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False
