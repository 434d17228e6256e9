"""The pytest plugin: `gcs_emulator` and `gcs_bucket`."""

import secrets
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stitchfs.testing._emulator import Emulator


@pytest.fixture
def gcs_emulator(monkeypatch: pytest.MonkeyPatch) -> Iterator["Emulator"]:
    """An empty local Cloud Storage server, with the environment pointing at it."""
    from stitchfs.testing._emulator import Emulator  # here, so that other projects' test runs do not load it

    with Emulator() as emulator:
        for name, value in emulator.environ.items():
            monkeypatch.setenv(name, value)
        _forget_filesystems()
        yield emulator
        _forget_filesystems()


@pytest.fixture
def gcs_bucket(gcs_emulator: "Emulator") -> str:
    """The name of a new, empty bucket in `gcs_emulator`."""
    name = f"test-{secrets.token_hex(6)}"
    gcs_emulator.create_bucket(name)
    return name


def _forget_filesystems() -> None:
    """Drop the instances that fsspec has cached, which would keep talking to another test's server."""
    if "fsspec" not in sys.modules:
        return
    # Every loaded class: one imported directly is not in fsspec's registry, and `simplecache::` holds ours.
    classes = [sys.modules["fsspec"].AbstractFileSystem]
    for cls in classes:
        classes.extend(cls.__subclasses__())
        cls.clear_instance_cache()
