"""How a read begins: with a stat if there is a cache, and else with a request that brings the first bytes too."""

from __future__ import annotations

import errno
import posixpath
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import IO, TypeVar

from stitchfs import crc32c, metrics
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Head, Target
from stitchfs.ops.read import readahead
from stitchfs.ops.read.cache.blocks import CachedSnapshot
from stitchfs.ops.read.decoding import DecodedReader
from stitchfs.ops.read.following import FollowingReader
from stitchfs.ops.read.growth import PrefixSnapshot
from stitchfs.ops.read.readahead import MiB
from stitchfs.ops.read.reader import Reader, StoredReader
from stitchfs.ops.read.snapshot import NO_BLOCK, AlwaysDecoded, Block, Snapshot, always_decoded
from stitchfs.ops.read.targets import MemoryTarget, TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import budget
from stitchfs.runtime.threads import in_background

_Result = TypeVar("_Result")

_RESTARTS = 8
_HEAD = MiB  # adds about a quarter to the time of the smallest request
_FOOTER = (-64 * 1024, None)
_READ_FROM_THE_END = (".parquet", ".parq", ".pq", ".orc", ".zip", ".npz")


async def restarting(store: Store, read: Callable[[], Awaitable[_Result]]) -> _Result:
    """A read that has handed nothing over starts again if the object is replaced under it."""
    for _ in range(_RESTARTS):
        try:
            return await read()
        except ObjectChangedError:
            metrics.count(store.client.metrics, "retries")
    return await read()


async def look_up(store: Store, path: ObjectPath) -> Snapshot:
    """The generation that `path` means now. It is read through the cache, if there is one."""
    info = await store.stat(path)
    if info.unfinalized and path.generation and store.stats.enabled:  # a move must copy all that it saw
        info = await store.bucket(path).stat(path)
    store.client.keys.require(info)
    # The disk would give an object with a customer-supplied key to processes that lack the key.
    on_disk = bool(store.options.cache_dir) and not info.key_sha256
    if on_disk or store.blocks.enabled:
        return CachedSnapshot.open(store, info, on_disk=on_disk, live=path.generation is None)
    return PrefixSnapshot.of(store, info)


async def open_reader(store: Store, path: ObjectPath, *, raw: bool = False, follow: bool = False) -> Reader:
    return await restarting(store, lambda: _open(store, path, raw, follow))


async def reopen_reader(store: Store, path: ObjectPath, head: Head, *, raw: bool, follow: bool) -> Reader:
    """Go on with a generation that another process opened."""
    decodes = head.gzip and not raw
    if not follow and (decodes or store.caches_blocks):
        try:
            reader = await open_reader(store, path.at(head.generation), raw=raw)
            if reader.snapshot.size == head.size:
                return reader
            reader.close()
        except FileNotFoundError:
            pass  # it may only have been appended to
    snapshot = PrefixSnapshot(store, path, head)
    if not follow:
        return DecodedReader(snapshot, StoredReader(snapshot)) if decodes else StoredReader(snapshot)
    await snapshot.crc()
    return FollowingReader(snapshot)


async def _open(store: Store, path: ObjectPath, raw: bool, follow: bool) -> Reader:
    if store.caches_blocks and not follow:  # each append would leave another copy of a log in the cache
        with suppress(AlwaysDecoded):
            return await _open_cached(store, path, raw)
    opening = Opening(store, path, raw=raw)
    from_the_end = path.key.lower().endswith(_READ_FROM_THE_END)
    if from_the_end and not follow:
        return await _open_at_the_end(store, path, opening)
    await opening.request(*(_FOOTER if from_the_end else (0, _head_size(store, path))))
    if not follow:
        return await opening.reader()
    if opening.snapshot.gzip:
        raise failure(OSError, path, "A gzip-encoded object cannot be followed", errno.ENOTSUP)
    return FollowingReader(opening.snapshot, await opening.held())


async def _open_cached(store: Store, path: ObjectPath, raw: bool) -> Reader:
    snapshot = await look_up(store, path)
    decodes, held = snapshot.gzip and not raw, NO_BLOCK
    if snapshot.size <= _head_size(store, path):
        held = Block(0, await snapshot.read(0, snapshot.size))
    elif decodes:  # which shows whether the service gives the stored bytes
        held = await snapshot.read_block(0, readahead.SMALLEST_FETCH)
    elif isinstance(snapshot, CachedSnapshot):
        await snapshot.keep_open()
    reader = StoredReader(snapshot, held)
    return DecodedReader(snapshot, reader) if decodes else reader


def _head_size(store: Store, path: ObjectPath) -> int:
    """Less where it has been going to waste, or where open files hold much already."""
    if not store.caches_blocks and posixpath.dirname(path.name) in store.sampled:
        return readahead.SAMPLE
    return readahead.SMALLEST_FETCH if budget.is_crowded() else _HEAD


async def _open_at_the_end(store: Store, path: ObjectPath, opening: Opening) -> Reader:
    """pyarrow opens a file twice running. The second time, a stat shows that the footer is still the same."""
    last, store.last_footer = store.last_footer, None
    if last and last[0].name == path.name:
        pinned, footer, size = last
        info = await store.bucket(path).stat(path)
        store.client.keys.require(info)
        if info.pinned == pinned and info.size == size and not info.gzip:
            return StoredReader(PrefixSnapshot.of(store, info), Block(size - len(footer), footer))
    await opening.request(*_FOOTER)
    if (snapshot := opening.snapshot).gzip:
        return await opening.reader()
    if (held := await opening.held()).start:
        store.last_footer = snapshot.path, held.data[:], snapshot.size
    return StoredReader(snapshot, held)


class Opening:
    """Keeps what the first reply brings, for the reader that goes on from there."""

    snapshot: PrefixSnapshot

    def __init__(self, store: Store, path: ObjectPath, *, raw: bool) -> None:
        self._store = store
        self._path = path
        self._raw = raw
        self._transcoded: IO[bytes] | None = None

    async def request(self, start: int, end: int | None) -> None:
        """Fetch the first bytes, and have the CRC32C by which the reader can later tell an append from an overwrite.

        Only a reply that holds the whole object brings that. For any other it takes a stat, which goes out with the
        request if the last file of this kind needed one too.
        """
        bucket, kind = self._store.bucket(self._path), f"{self._path.bucket}/*{posixpath.splitext(self._path.key)[1]}"
        stat = in_background(bucket.stat_if_exists, self._path) if kind in self._store.large else None

        def begin(head: Head) -> Target:
            target = self.begin(head)
            if not (stat or head.transcoded):
                self.snapshot.ask_for_crc()
            return target

        await bucket.read(self._path, start, end, begin)
        if self._transcoded:
            return
        self._store.large.note(kind, (large := self._start > 0 or self._end < self.snapshot.size))
        if large and stat and (info := await stat):
            self.snapshot.learn(info)
        await self.snapshot.crc()

    def begin(self, head: Head) -> Target:
        self.snapshot = PrefixSnapshot(self._store, self._path, head)
        if head.transcoded:
            if self._raw:
                raise always_decoded(self._path)
            target = TemporaryTarget()
            self._transcoded = target.file  # the reader closes it
            return target
        self._start, self._end, self._first = head.start, head.end, MemoryTarget(head.start, head.end)
        return self._first

    async def held(self) -> Block:
        data, snapshot = self._first.take(), self.snapshot
        if len(data) < snapshot.size:
            return Block(self._start, data)
        if not await snapshot.matches(crc := crc32c.extend(0, data)):
            return Block(0, await snapshot.read(0, snapshot.size))
        return Block(0, data, crc)

    async def reader(self) -> Reader:
        if self.snapshot.gzip and not self._raw:
            return await self.decoded()
        return StoredReader(self.snapshot, await self.held())

    async def decoded(self) -> DecodedReader:
        return DecodedReader(self.snapshot, self._transcoded or StoredReader(self.snapshot, await self.held()))
