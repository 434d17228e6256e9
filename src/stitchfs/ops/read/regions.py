"""The memory behind a region: the heap if it is small, else a mapped file that processes may share."""

from __future__ import annotations

import hashlib
import math
import mmap
import os
from contextlib import ExitStack
from pathlib import Path

from stitchfs import metrics
from stitchfs.crc32c import Bytes
from stitchfs.errors import ObjectChangedError
from stitchfs.gcs.bucket import Target, changed
from stitchfs.ops.read import disk_cache
from stitchfs.ops.read.download import download
from stitchfs.ops.read.opening import RESTARTS
from stitchfs.ops.read.targets import FileTarget, MemoryTarget, TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system

_LARGEST_ON_HEAP = 8 * 2**20


async def load(store: Store, path: ObjectPath, start: int, end: int | None, *, raw: bool) -> bytes | mmap.mmap:
    cache = store.options.cache_dir
    if cache and (shared := await _load_shared(store, path, start, end, raw, Path(cache))) is not None:
        return shared
    return await _load_private(store, path, start, end, raw)


async def _load_private(store: Store, path: ObjectPath, start: int, end: int | None, raw: bool) -> bytes | mmap.mmap:
    with ExitStack() as files:
        backing = _Backing(files)
        await download(store, path, backing, start, end, raw=raw)
        return disk_cache.mapped(backing.file) if backing.file else backing.memory.take()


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


async def _load_shared(
    store: Store, path: ObjectPath, start: int, end: int | None, raw: bool, cache: Path
) -> bytes | mmap.mmap | None:
    """Whoever holds the lock of the object's folder downloads, and the others find its file.

    `None` if there is no room, and for an object with a customer-supplied key, whose bytes the cache would give to
    those who lack it.
    """
    limit = math.ceil(store.options.cache_dir_max_size_mb * 2**20)
    folder = cache / hashlib.sha256(f"{store.client.url}/{path.name}".encode()).hexdigest()[:32]
    for _ in range(RESTARTS):
        if (info := await store.stat(path)).key_sha256:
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
            if limit and size and size > limit:  # so that its readers do not queue for the lock
                return None
            with disk_cache.locked(folder):
                if (found := _cached(store, file, size)) is not None:
                    return found
                metrics.count(store.client.metrics, "region_cache_misses")
                if path.generation is None:
                    disk_cache.drop_older(folder, info.generation)
                return await _fill(store, info.pinned, first, last, raw, file, size, disk_cache.Space(cache, limit))
        except (FileNotFoundError, ObjectChangedError):
            store.forget(path)
    raise changed(path)


def _cached(store: Store, file: Path, size: int | None) -> bytes | mmap.mmap | None:
    if (found := disk_cache.use(file, size)) is not None:
        metrics.count(store.client.metrics, "region_cache_hits")
    return found


async def _fill(
    store: Store,
    path: ObjectPath,
    start: int,
    end: int | None,
    raw: bool,
    file: Path,
    size: int | None,
    space: disk_cache.Space,
) -> bytes | mmap.mmap | None:
    # Room is taken first, and only decoding tells how much a gzip-encoded object needs.
    decoded = await _load_private(store, path, start, end, raw) if size is None and space.limit else None
    partial = file.with_name(disk_cache.PARTIAL)
    try:
        with partial.open("wb") as opened:
            if not space.reserve(opened.fileno(), size or len(decoded or b"")):
                return decoded
            if decoded is None:
                await download(store, path, _Reserved(opened.fileno()), start, end, raw=raw)
            else:
                system.write_at(opened.fileno(), memoryview(decoded), 0)
            os.fsync(opened.fileno())  # it is trusted from now on, across a power cut too
        return space.admit(partial, file)
    finally:
        partial.unlink(missing_ok=True)


class _Reserved(FileTarget):
    """A file that keeps the size that it was given, if every byte of it will be written."""

    def reserve(self, start: int, end: int | None) -> None:
        self._start = start
        if end is None or end - start != os.fstat(self._descriptor).st_size:
            super().reserve(start, end)
