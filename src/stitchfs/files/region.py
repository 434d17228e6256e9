"""What `open_region` returns."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import Self


class ReadOnlyRegion:
    """Bytes of one generation of an object, in memory or mapped from a local file."""

    def __init__(self, path: str, backing: bytes | mmap.mmap) -> None:
        self.path = path
        self._size = len(backing)
        self._view: memoryview | None = memoryview(backing)

    def __len__(self) -> int:
        return self._size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ReadOnlyRegion {'gs://' + self.path!r} of {self._size} bytes>"

    @property
    def data(self) -> memoryview:
        """A read-only view, which `numpy.frombuffer` wraps without a copy."""
        if self._view is None:
            raise ValueError("The region is closed")
        return self._view

    @property
    def closed(self) -> bool:
        return self._view is None

    def close(self) -> None:
        """Let go of the memory. An array that still wraps it stays valid, and frees it when it goes."""
        view, self._view = self._view, None
        if view is not None:
            with suppress(BufferError):
                view.release()
