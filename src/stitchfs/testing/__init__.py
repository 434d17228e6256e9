"""A strict in-memory Google Cloud Storage server for tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stitchfs.testing._emulator import Emulator
    from stitchfs.testing._faults import Fault

__all__ = ["Emulator", "Fault"]

# Loaded on first use: every pytest run imports this package for its fixtures.
_HOMES = {"Emulator": "_emulator", "Fault": "_faults"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stitchfs.testing' has no attribute {name!r}")
    return getattr(import_module(f"stitchfs.testing.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
