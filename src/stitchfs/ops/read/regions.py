"""The memory behind a region: the heap if it is small, else a mapped file that processes may share."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from stitchfs import metrics
from stitchfs.crc32c import Bytes
from stitchfs.errors import ObjectChangedError
from stitchfs.gcs.bucket import Target, changed
from stitchfs.ops.read.download import download
from stitchfs.ops.read.opening import RESTARTS
from stitchfs.ops.read.targets import FileTarget, MemoryTarget, TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system
from stitchfs.runtime.tasks import block_on

_LARGEST_ON_HEAP = 8 * 2**20


def load(store: Store, path: ObjectPath, start: int, end: int | None, *, raw: bool) -> bytes | mmap.mmap:
    cache = store.options.cache_dir
    if cache and (shared := _load_shared(store, path, start, end, raw, Path(cache))) is not None:
        return shared
    with ExitStack() as files:
        backing = _Backing(files)
        block_on(download(store, path, backing, start, end, raw=raw))
        return _mapped(backing.file) if backing.file else backing.memory.take()


class _Backing:
    def __init__(self, files: ExitStack) -> None:
        self._files = files

    def reserve(self, start: int, end: int | None) -> None:
        self.memory = MemoryTarget()
        disk = None if end is not None and end - start <= _LARGEST_ON_HEAP else TemporaryTarget()
        self.file = self._files.enter_context(disk.file) if disk else None
        target = disk or self.memory
        target.reserve(start, end)
        self._target: Target = target

    def write(self, offset: int, data: Bytes) -> None:
        self._target.write(offset, data)

    def view(self, start: int, end: int) -> memoryview | None:
        return self._target.view(start, end)


def _load_shared(
    store: Store, path: ObjectPath, start: int, end: int | None, raw: bool, cache: Path
) -> bytes | mmap.mmap | None:
    """`<cache>/<hash of the name>/<generation>.<range>`. Whoever holds the folder's lock downloads.

    `None` for an object with a customer-supplied key, whose bytes the cache would give to those who lack it.
    """
    folder = cache / hashlib.sha256(f"{store.client.url}/{path.name}".encode()).hexdigest()[:32]
    for _ in range(RESTARTS):
        if (info := store.stat(path)).key_sha256:
            return None
        first, last = start, end
        if info.gzip and not raw:
            if info.unfinalized:  # its generation does not fix what it decodes to
                return None
            file, size = folder / f"{info.generation}.decoded.{start}_{end}", None
        else:
            span = range(info.size)[start:end]
            first, last = span.start, span.stop
            file, size = folder / f"{info.generation}.{span.start}_{span.stop}", len(span)
        try:
            if (found := _cached(store, file, size)) is not None:
                return found
            with _locked(folder):
                if (found := _cached(store, file, size)) is not None:
                    return found
                metrics.count(store.client.metrics, "region_cache_misses")
                _fill(store, info.pinned, first, last, raw, file)
                if path.generation is None:
                    _evict_older(folder, info.generation)
                with file.open("rb") as opened:
                    return _mapped(opened)
        except (FileNotFoundError, ObjectChangedError):
            store.forget(path)
    raise changed(path)


def _cached(store: Store, file: Path, size: int | None) -> bytes | mmap.mmap | None:
    """A file gets its name only when whole, so this needs no lock, and no right to write."""
    with suppress(FileNotFoundError), file.open("rb") as opened:
        if size in (None, os.fstat(opened.fileno()).st_size):
            metrics.count(store.client.metrics, "region_cache_hits")
            return _mapped(opened)
    return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "ab") as lock, system.locked(lock.fileno()):
        yield


def _fill(store: Store, path: ObjectPath, start: int, end: int | None, raw: bool, file: Path) -> None:
    partial = file.with_name("partial")
    try:
        with partial.open("wb") as opened:
            block_on(download(store, path, FileTarget(opened.fileno()), start, end, raw=raw))
            os.fsync(opened.fileno())  # it is trusted from now on, across a power cut too
        system.replace(str(partial), str(file))
    finally:
        partial.unlink(missing_ok=True)


def _evict_older(folder: Path, generation: int) -> None:
    """Processes that have mapped one keep it until they let go."""
    for file in folder.glob("[0-9]*.*"):
        if int(file.name.partition(".")[0]) < generation:
            with suppress(OSError):
                file.unlink()


def _mapped(file: IO[bytes]) -> bytes | mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""
