"""A strict in-memory Google Cloud Storage server for tests."""

from stitchfs.testing._emulator import Emulator
from stitchfs.testing._faults import Fault

__all__ = ["Emulator", "Fault"]
