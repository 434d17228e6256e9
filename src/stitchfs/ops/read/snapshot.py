"""One generation of an object's stored bytes, read in parallel slices and checked as a whole."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from mmap import mmap
from typing import NamedTuple, Self

from stitchfs import crc32c, metrics
from stitchfs.errors import ChecksumError, failure
from stitchfs.gcs.bucket import Head, Piece, Target, changed
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.readahead import LARGEST_BLOCK, MiB
from stitchfs.ops.read.targets import BufferTarget, MemoryTarget, NoTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system
from stitchfs.runtime.futures import Task, shield
from stitchfs.runtime.tasks import Work, gather
from stitchfs.runtime.threads import in_background

Span = tuple[int, int]
Job = Callable[[], Work[None]]

_WORTH_MAPPING = 256 * 1024
_SMALLEST_SLICE = 2 * MiB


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


class AlwaysDecoded(OSError):
    """The service will not send an object's stored bytes."""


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
    """One generation of an object. Every read of it gives those stored bytes, or `ObjectChangedError`.

    This class asks the service for that very generation, as writers need. Its subclasses get the same bytes from a
    later generation or from the cache, each by its own `fetch_slice`. Any thread may use one.
    """

    alignment = 1  # slices that begin and end at multiples of this waste nothing
    largest_slice = 64 * MiB

    _info: ObjectInfo | None = None

    def __init__(self, store: Store, path: ObjectPath, head: Head) -> None:
        self.store = store
        self.path = path.at(head.generation)
        self.size = head.size
        self.gzip = head.gzip
        self._crc = head.crc
        self._jobs: dict[str, tuple[int, Task[None]]] = {}

    @classmethod
    def of(cls, store: Store, info: ObjectInfo) -> Self:
        snapshot = cls(store, info.path, Head(info.generation, info.size, 0, 0, info.crc, info.gzip))
        if info.crc is not None or info.unfinalized:  # under a KMS key, a listing gives none, but a stat does
            snapshot._info = info
        return snapshot

    @property
    def head(self) -> Head:
        return Head(self.path.generation, self.size, 0, 0, self.known_crc, self.gzip)

    @property
    def known_crc(self) -> int | None:
        info = self._info
        if self._crc is not None or info is None:
            return self._crc
        return None if info.rapid and info.size != self.size else info.crc  # it may have grown

    async def info(self) -> ObjectInfo:
        if self._info is None:
            await shield(self._shared(self._look_up))
        assert self._info is not None
        return self._info

    async def crc(self) -> int | None:
        if self._crc is None:
            await self.info()
        return self.known_crc

    def ask_for_crc(self, start: Callable[[Job], Task[None]] = in_background) -> Task[None] | None:
        """A partial range comes with no checksum, so ask for it while the data is on its way."""
        return self._shared(self._look_up, start) if self._crc is None and self._info is None else None

    def learn(self, info: ObjectInfo) -> None:
        """Take a stat of the name, if it is of this generation."""
        if info.generation == self.path.generation:
            self._info = info

    async def matches(self, crc: int) -> bool:
        """Whether bytes with this CRC32C are the whole object. If not, any cached copy of it is dropped."""
        if await self.crc() in (None, crc):
            return True
        await self.discard_copies()
        if self.store.bucket(self.path).state.rapid and await self._matches_despite_lag(crc):
            self._crc = crc
            return True
        return False

    async def finish_storing(self) -> None:
        """Wait until a cache has the blocks that were read `ahead`."""

    async def discard_copies(self) -> None:
        """The bytes failed their check, so they must not come from a cache again."""

    def corrupt(self) -> ChecksumError:
        return failure(ChecksumError, self.path, "The downloaded bytes do not match the object's CRC32C")

    async def fetch(self, spans: Iterable[Span], target: Target) -> list[Piece]:
        streams = self.store.options.concurrency
        return await gather(partial(self.fetch_slice, target), self._slices(spans, streams), streams)

    async def fill(self, target: Target, have: Sequence[Piece] = ()) -> None:
        """Write all of the object that is not in `have`, and check the whole."""
        self.ask_for_crc()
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

    async def read_block(self, start: int, end: int, *, ahead: bool = False) -> Block:
        """A block that holds at least these bytes. It is for read-ahead and the cache, which do their own splitting."""
        end = min(end, self.size)
        if not _WORTH_MAPPING <= end - start <= LARGEST_BLOCK:
            return Block(start, await self.read(start, end))
        memory = system.private_memory(end - start)
        target = BufferTarget(memoryview(memory), start)
        piece = await self.fetch_slice(target, (start, end))
        if end - start < self.size:
            return Block(start, memory, piece.crc)
        await self.verify(target, [piece])
        return Block(start, memory)

    def read_local(self, start: int, end: int) -> bytes | None:
        """The bytes, if a verified copy of the object is open on this machine. It blocks, so it is for plain code."""
        return None

    async def fetch_slice(self, target: Target, span: Span) -> Piece:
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

    def close(self) -> None:
        """Let go of any local file. The snapshot can still be read."""

    def _slices(self, spans: Iterable[Span], streams: int) -> list[Span]:
        """Cut spans so that every stream has equal work, in requests large enough to be worth their latency."""
        spans = [(start, end) for start, end in spans if start < end]
        total = sum(end - start for start, end in spans)
        rounds = -(-total // (streams * self.largest_slice)) or 1
        step = max(-(-total // (streams * rounds)), _SMALLEST_SLICE)
        step += -step % self.alignment
        return [
            (max(at, start), min(at + step, end))
            for start, end in spans
            for at in range(start - start % self.alignment, end, step)
        ]

    def _shared(self, job: Job, start: Callable[[Job], Task[None]] = in_background) -> Task[None]:
        """The task that is running `job`, or a new one. Those that wait for it must use `shield`."""
        process, task = self._jobs.get(job.__name__, (0, None))
        if task is None or task.done or process != os.getpid():
            self._jobs[job.__name__] = os.getpid(), (task := start(job))
        return task

    async def _look_up(self) -> None:
        try:
            self._info = await self.store.bucket(self.path).stat(self.path)
        except FileNotFoundError:
            raise self._gone() from None

    async def _matches_despite_lag(self, crc: int) -> bool:
        """Until an object is finalised its checksum may lag, and the same bytes twice over are the better proof."""
        info = await self.info()
        if not info.unfinalized and info.size == self.size:
            return info.crc == crc
        return crc == joined_crc(await self.fetch([(0, self.size)], NoTarget()))

    def _gone(self) -> OSError:
        self.store.stats.forget(self.path)
        return changed(self.path)


def always_decoded(path: ObjectPath) -> OSError:
    cause = (
        "The service will not send the stored bytes of a gzip-encoded object whose type is "
        "application/gzip too, unless its Cache-Control has no-transform"
    )
    return failure(AlwaysDecoded, path, cause, errno.ENOTSUP)
