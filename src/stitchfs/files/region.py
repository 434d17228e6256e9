"""What `open_region` returns."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from stitchfs.ops.read.cache.mappings import Mapping
from stitchfs.runtime import system
from stitchfs.runtime.system import in_temporary_folder


class ReadOnlyRegion:
    """Bytes of one generation of an object, in memory or mapped from a local file."""

    def __init__(self, path: str, mapping: Mapping) -> None:
        self.path = path
        self._size = len(mapping.view)
        self._mapping: Mapping | None = mapping
        self._view = mapping.view[:]  # which its user may release
        self._removals: list[Callable[[], object]] = []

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
        self._open_mapping()
        return self._view

    @property
    def local_path(self) -> str:
        """The name of a read-only file of exactly these bytes, for as long as the region is open.

        For a whole object in `cache_dir` it is the cache's file. Otherwise the first use writes a copy in `TMPDIR`.
        """
        mapping = self._open_mapping()
        if not mapping.is_named():
            mapping = self._mapping = self._copy(mapping.view)
        name = _LocalPath(mapping.path)
        name.region = self
        return name

    @property
    def closed(self) -> bool:
        return self._mapping is None

    def close(self) -> None:
        """Let go of the memory. An array that still wraps it stays valid, and frees it when it goes."""
        mapping, self._mapping = self._mapping, None
        for view in (self._view, mapping.view) if mapping else ():
            with suppress(BufferError):
                view.release()
        while self._removals:
            self._removals.pop()()

    def _open_mapping(self) -> Mapping:
        if (mapping := self._mapping) is None:
            raise ValueError("The region is closed")
        return mapping

    def _copy(self, view: memoryview) -> Mapping:
        with in_temporary_folder():
            descriptor, name = tempfile.mkstemp(prefix="stitchfs-region-")
            self._removals.append(remove := weakref.finalize(self, _remove, name, os.getpid()))
            try:
                with open(descriptor, "wb", buffering=0):
                    system.write_at(descriptor, view, 0)
                    system.set_mode(descriptor, 0o400)
            except BaseException:
                remove()
                raise
        return Mapping(view, name, os.stat(name))


class _LocalPath(str):
    """It keeps its region from being collected, so that `load(fs.open_region(url).local_path)` works."""

    region: ReadOnlyRegion

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _remove(name: str, process: int) -> None:
    if process == os.getpid():  # a forked child leaves its parent's file alone
        with suppress(OSError):
            os.unlink(name)
