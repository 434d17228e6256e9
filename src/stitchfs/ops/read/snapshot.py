"""One generation of an object's stored bytes, read in parallel slices and checked as a whole."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence
from functools import partial
from mmap import mmap
from typing import NamedTuple

from stitchfs import crc32c, metrics
from stitchfs.errors import ChecksumError, failure
from stitchfs.gcs.bucket import Head, Piece, Target, changed
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.targets import BufferTarget, MemoryTarget, NoTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import gather
from stitchfs.runtime.threads import in_background

MiB = 2**20
Span = tuple[int, int]

_WORTH_MAPPING = 256 * 1024
_SMALLEST_SLICE = 2 * MiB
_LARGEST_SLICE = 64 * MiB


class Block(NamedTuple):
    start: int = 0
    data: bytes | mmap = b""  # a slice of either is bytes
    crc: int | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def holds(self, offset: int) -> bool:
        return 0 <= offset - self.start < len(self.data)


NO_BLOCK = Block()


def slices(spans: Iterable[Span], streams: int) -> list[Span]:
    """Cut spans so that every stream has equal work, in requests large enough to be worth their latency."""
    spans = [(start, end) for start, end in spans if start < end]
    total = sum(end - start for start, end in spans)
    rounds = -(-total // (streams * _LARGEST_SLICE)) or 1
    step = max(-(-total // (streams * rounds)), _SMALLEST_SLICE)
    return [(at, min(at + step, end)) for start, end in spans for at in range(start, end, step)]


def gaps(pieces: Iterable[Piece], size: int) -> list[Span]:
    """What the pieces, which do not overlap, leave of `[0, size)`."""
    edges = [0, *sorted(edge for piece in pieces for edge in (piece.start, piece.end)), size]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def joined_crc(pieces: Iterable[Piece]) -> int:
    crc = 0
    for piece in sorted(pieces, key=lambda piece: piece.start):
        crc = crc32c.combine(crc, piece.crc, piece.end - piece.start)
    return crc


class Snapshot:
    """One generation of an object. Every read of it gives those stored bytes, or `ObjectChangedError`."""

    def __init__(self, store: Store, path: ObjectPath, head: Head, *, cached: bool = False) -> None:
        self.store = store
        self.path = path.at(head.generation)
        self.size = head.size
        self.gzip = head.gzip
        self._crc = head.crc
        self._cached = cached
        self._info: ObjectInfo | None = None
        self._lookup: Task[ObjectInfo] | None = None

    @classmethod
    def of(cls, store: Store, info: ObjectInfo, *, cached: bool = False) -> Snapshot:
        head = Head(info.generation, info.size, 0, 0, info.crc, info.gzip)
        snapshot = cls(store, info.path, head, cached=cached)
        if info.crc is not None or info.unfinalized:  # under a KMS key, a listing gives none, but a stat does
            snapshot._info = info
        return snapshot

    @property
    def head(self) -> Head:
        crc = self._info.crc if self._info and self._info.size == self.size else self._crc
        return Head(self.path.generation, self.size, 0, 0, crc, self.gzip)

    async def info(self) -> ObjectInfo:
        if self._info is None:
            lookup, self._lookup = self._lookup, None
            self._info = await (lookup or self._stat())
        return self._info

    async def crc(self) -> int | None:
        if self._crc is not None:
            return self._crc
        info = await self.info()
        return None if info.rapid and info.size != self.size else info.crc  # it may have grown

    def expect_to_verify(self) -> None:
        """A partial range comes with no checksum, so ask for it while the data is on its way."""
        if self._crc is None and self._info is None and self._lookup is None:
            self._lookup = in_background(self._stat)

    def forget_lookup(self) -> None:
        self._lookup = None

    async def matches(self, crc: int) -> bool:
        if await self.crc() in (None, crc):
            return True
        self.store.blocks.forget(self.path)
        if self.store.bucket(self.path).state.rapid and await self._matches_despite_lag(crc):
            self._crc = crc
            return True
        return False

    async def _matches_despite_lag(self, crc: int) -> bool:
        """Until an object is finalised its checksum may lag, and the same bytes twice over are the better proof."""
        info = await self.info()
        if not info.unfinalized and info.size == self.size:
            return info.crc == crc
        return crc == joined_crc(await self.fetch([(0, self.size)], NoTarget()))

    def corrupt(self) -> ChecksumError:
        return failure(ChecksumError, self.path, "The downloaded bytes do not match the object's CRC32C")

    async def fetch(self, spans: Iterable[Span], target: Target) -> list[Piece]:
        streams = self.store.options.concurrency
        return await gather(partial(self._fetch, target), slices(spans, streams), streams)

    async def fill(self, target: Target, have: Sequence[Piece] = ()) -> None:
        """Write all of the object that is not in `have`, and check the whole."""
        self.expect_to_verify()
        await self.verify(target, [*have, *await self.fetch(gaps(have, self.size), target)])

    async def verify(self, target: Target, pieces: Sequence[Piece]) -> None:
        """Check pieces that make up the whole object. Damage has all of it fetched again."""
        attempts = 1
        while not await self.matches(joined_crc(pieces)):
            if (attempts := attempts + 1) > CHECKSUM_ATTEMPTS:
                raise self.corrupt()
            metrics.count(self.store.client.metrics, "retries")
            pieces = await self.fetch([(0, self.size)], target)

    async def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        target = MemoryTarget(start, end)
        await (self.fill(target) if end - start == self.size else self.fetch([(start, end)], target))
        return target.take()

    async def read_block(self, start: int, end: int) -> Block:
        """For read-ahead, which does its own splitting."""
        end = min(end, self.size)
        if end - start < _WORTH_MAPPING or end - start == self.size:
            return Block(start, await self.read(start, end))
        memory = system.private_memory(end - start)
        piece = await self._fetch(BufferTarget(memoryview(memory), start), (start, end))
        return Block(start, memory, piece.crc)

    async def _fetch(self, target: Target, span: Span) -> Piece:
        if self._cached:
            return await self._fetch_from_cache(target, *span)

        def begin(head: Head) -> Target:
            if head.transcoded:
                raise always_decoded(self.path)
            return target

        bucket, retries = self.store.bucket(self.path), None
        try:
            # Bytes that were only just appended may not have reached every server.
            while (piece := await bucket.read(self.path, *span, begin)).end < min(span[1], self.size):
                retries = retries or self.store.client.retries(self.path)
                await retries.wait(Transient("the reply holds less of the object than an earlier one"))
            return piece
        except FileNotFoundError:
            raise self._gone() from None

    async def _fetch_from_cache(self, target: Target, start: int, end: int) -> Piece:
        cache, crc = self.store.blocks, 0
        direct = Snapshot.of(self.store, await self.info())

        for first in range(start - start % cache.block_size, end, cache.block_size):
            last = min(first + cache.block_size, self.size)
            block = await cache.get(self.path, first, last, partial(direct.read, first, last))
            wanted = memoryview(block)[max(start - first, 0) : end - first]
            target.write(max(start, first), wanted)
            crc = crc32c.extend(crc, wanted)
        return Piece(start, end, crc)

    async def _stat(self) -> ObjectInfo:
        try:
            return await self.store.bucket(self.path).stat(self.path)
        except FileNotFoundError:
            raise self._gone() from None

    def _gone(self) -> OSError:
        self.store.stats.forget(self.path)
        return changed(self.path)


def always_decoded(path: ObjectPath) -> OSError:
    cause = (
        "The service will not send the stored bytes of a gzip-encoded object whose type is "
        "application/gzip too, unless its Cache-Control has no-transform"
    )
    return failure(OSError, path, cause, errno.ENOTSUP)
