"""The memory behind a region: a mapping of the cache's file, or else the heap or a mapped temporary file."""

from __future__ import annotations

import mmap
import os
from contextlib import ExitStack

from stitchfs import metrics
from stitchfs.crc32c import Bytes
from stitchfs.gcs.bucket import Target
from stitchfs.ops.read.cache.blocks import CachedSnapshot
from stitchfs.ops.read.cache.entry import Entry
from stitchfs.ops.read.cache.mappings import Mapping
from stitchfs.ops.read.download import download, download_from
from stitchfs.ops.read.opening import look_up, restarting
from stitchfs.ops.read.targets import MemoryTarget, NoTarget, TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.threads import in_thread, run_blocking

_LARGEST_ON_HEAP = 8 * 2**20


async def load(store: Store, path: ObjectPath, start: int, end: int | None, *, raw: bool) -> Mapping:
    if store.caches_blocks:
        return await restarting(store, lambda: _load_cached(store, path, start, end, raw))
    with _Private() as private:
        await download(store, path, private, start, end, raw=raw)
        return private.mapping()


async def _load_cached(store: Store, path: ObjectPath, start: int, end: int | None, raw: bool) -> Mapping:
    snapshot = await look_up(store, path)
    if isinstance(snapshot, CachedSnapshot) and (entry := snapshot.entry):
        first, last, _ = slice(start, end).indices(snapshot.size)
        decodes, size = snapshot.gzip and not raw, last - first
        if decodes:
            found = await run_blocking(entry.map_region_file, f"decoded.{start}_{end}", None)
        elif size > 0:
            found = await run_blocking(entry.map, first, last)
        else:
            return Mapping(memoryview(b""))
        metrics.count(store.client.metrics, "region_cache_hits" if found else "region_cache_misses")
        if found or (not decodes and (found := await _fill_and_map(snapshot, entry, first, last))):
            return found
    with _Private() as private:
        await download_from(snapshot, private, start, end, raw=raw)
        return private.mapping()


async def _fill_and_map(snapshot: CachedSnapshot, entry: Entry, start: int, end: int) -> Mapping | None:
    """`None` if the cache cannot keep the bytes. `held` spares the partial file from eviction until it is mapped."""
    try:
        held = await in_thread(entry.prepare, start, end)
    except OSError as error:
        snapshot.give_up_storing(error)
    if not entry.storing:
        return None
    if end - start < snapshot.size:
        await snapshot.fetch([(start, end)], NoTarget())
    else:
        entry.completes_itself = False
        await snapshot.fill(NoTarget())
        held = None  # Windows cannot rename a file that is open
        await in_thread(entry.complete)
    found = await run_blocking(entry.map, start, end)
    del held
    return found


class _Private(ExitStack):
    """A target that becomes a region of this process alone."""

    def reserve(self, start: int, end: int | None) -> None:
        self._memory = MemoryTarget()
        disk = None if end is not None and end - start <= _LARGEST_ON_HEAP else TemporaryTarget()
        self._file = self.enter_context(disk.file) if disk else None
        target = disk or self._memory
        target.reserve(start, end)
        self._target: Target = target

    def write(self, offset: int, data: Bytes) -> None:
        self._target.write(offset, data)

    def view(self, start: int, end: int) -> memoryview | None:
        return self._target.view(start, end)

    def mapping(self) -> Mapping:
        if self._file and os.fstat(self._file.fileno()).st_size:
            return Mapping(memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)))
        return Mapping(memoryview(self._memory.take()))
