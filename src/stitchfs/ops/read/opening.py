"""The first request of a read. Its one reply brings size, generation, encoding and the first bytes."""

from __future__ import annotations

import errno
from typing import IO

from stitchfs import crc32c
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Head, Target, changed
from stitchfs.ops.read import readahead
from stitchfs.ops.read.decoding import DecodedReader
from stitchfs.ops.read.following import FollowingReader
from stitchfs.ops.read.reader import Reader, StoredReader
from stitchfs.ops.read.snapshot import NO_BLOCK, Block, MiB, Snapshot, always_decoded
from stitchfs.ops.read.targets import MemoryTarget, TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import budget

# How often a read that has handed nothing over starts again because the object changed under it.
RESTARTS = 8

_HEAD = MiB  # adds about a quarter to the time of the smallest request
_FOOTER = (-64 * 1024, None)
_LAST_BYTE = (-1, None)
_READ_FROM_THE_END = (".parquet", ".parq", ".pq", ".orc", ".zip", ".npz")


async def open_reader(store: Store, path: ObjectPath, *, raw: bool = False, follow: bool = False) -> Reader:
    for _ in range(RESTARTS):
        try:
            return await _open(store, path, raw, follow)
        except ObjectChangedError:
            continue
    return await _open(store, path, raw, follow)


async def reopen_reader(store: Store, path: ObjectPath, head: Head, *, raw: bool, follow: bool) -> Reader:
    """Go on with a generation that another process opened."""
    if raw or not head.gzip:
        snapshot = Snapshot(store, path, head)
        return await _follower(snapshot, NO_BLOCK) if follow else StoredReader(snapshot)
    try:
        return await open_reader(store, path.at(head.generation))
    except FileNotFoundError:
        raise changed(path) from None


async def _open(store: Store, path: ObjectPath, raw: bool, follow: bool) -> Reader:
    if store.blocks.enabled and not follow and not (info := await store.stat(path)).gzip:
        return StoredReader(Snapshot.of(store, info, cached=True))
    opening = Opening(store, path, raw=raw)
    from_the_end = path.key.lower().endswith(_READ_FROM_THE_END)
    if from_the_end and not follow:
        return await _open_at_the_end(store, path, opening)
    start, end = _FOOTER if from_the_end else (0, _head_size(store, path))
    await store.bucket(path).read(path, start, end, opening.begin)
    if not follow:
        return await opening.reader()
    if opening.snapshot.gzip:
        raise failure(OSError, path, "A gzip-encoded object cannot be followed", errno.ENOTSUP)
    return await _follower(opening.snapshot, await opening.held())


async def _follower(snapshot: Snapshot, held: Block) -> Reader:
    await snapshot.crc()  # once the generation is gone, so is its checksum
    return FollowingReader(snapshot, held)


def _head_size(store: Store, path: ObjectPath) -> int:
    """Less where it has been going to waste, or where open files hold much already."""
    if path in store.sampled:
        return readahead.SAMPLE
    return readahead.SMALLEST_FETCH if budget.is_crowded() else _HEAD


async def _open_at_the_end(store: Store, path: ObjectPath, opening: Opening) -> Reader:
    """pyarrow opens a file twice running. The second time, it is enough to learn that it is the same generation."""
    last, store.last_footer = store.last_footer, None
    again = last is not None and last[0].name == path.name
    await store.bucket(path).read(path, *(_LAST_BYTE if again else _FOOTER), opening.begin)
    snapshot = opening.snapshot
    if snapshot.gzip:
        return await opening.reader()
    if last and last[0] == snapshot.path and last[2] == snapshot.size:
        return StoredReader(snapshot, Block(snapshot.size - len(last[1]), last[1]))
    held = await opening.held()
    if held.start and not again:
        store.last_footer = snapshot.path, held.data[:], snapshot.size
    return StoredReader(snapshot, held)


class Opening:
    """Keeps what the first reply brings, for the reader that goes on from there."""

    snapshot: Snapshot

    def __init__(self, store: Store, path: ObjectPath, *, raw: bool) -> None:
        self._store = store
        self._path = path
        self._raw = raw
        self._transcoded: IO[bytes] | None = None

    def begin(self, head: Head) -> Target:
        self.snapshot = Snapshot(self._store, self._path, head)
        if head.transcoded:
            if self._raw:
                raise always_decoded(self._path)
            target = TemporaryTarget()
            self._transcoded = target.file  # the reader closes it
            return target
        self._start, self._first = head.start, MemoryTarget(head.start, head.end)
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
