"""The filesystem's options from fsspec's configuration, which the command obeys as the library does."""

import os
from types import SimpleNamespace
from typing import Any

from stitchfs.paths import PROTOCOLS

_VARIABLES = tuple(f"FSSPEC_{protocol.upper()}" for protocol in PROTOCOLS)


def load() -> dict[str, Any]:
    """fsspec is slow to import, so it is asked only if there is something for it to read."""
    folder = os.environ.get("FSSPEC_CONFIG_DIR", os.path.expanduser("~/.config/fsspec"))
    has_files = os.path.isdir(folder) and any(name.endswith((".ini", ".json")) for name in os.listdir(folder))
    if not (has_files or any(name.upper().startswith(_VARIABLES) for name in os.environ)):
        return {}
    try:
        from fsspec.config import apply_config
    except Exception as error:  # the import reads the files
        raise ValueError(f"fsspec cannot read its configuration in {folder}: {error}") from None
    return dict(apply_config(SimpleNamespace(protocol=PROTOCOLS), {}))
