"""One generation of an object's stored bytes, read in parallel slices and checked as a whole."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence
from functools import partial
from mmap import mmap

from stitchfs import crc32c, metrics
from stitchfs.errors import ChecksumError, failure
from stitchfs.gcs.json import media, objects
from stitchfs.gcs.json.media import Head, Piece, WriteAt
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.targets import MappedTarget, MemoryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import RANGES, Lanes, Task, shielded

MiB = 2**20
Span = tuple[int, int]

_WORTH_MAPPING = 256 * 1024
_SMALLEST_SLICE = 2 * MiB
_LARGEST_SLICE = 64 * MiB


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
        if info.crc is not None:  # a listing gives none for an object with a KMS key, but a stat does
            snapshot._info = info
        return snapshot

    @property
    def head(self) -> Head:
        crc = self._info.crc if self._info else self._crc
        return Head(self.path.generation, self.size, 0, 0, crc, self.gzip)

    def info(self) -> ObjectInfo:
        if self._info is None:
            lookup, self._lookup = self._lookup, None
            self._info = lookup.adopted_result() if lookup else self._stat()
        return self._info

    def crc(self) -> int | None:
        return self.info().crc if self._crc is None else self._crc

    def expect_to_verify(self) -> None:
        """A partial range comes with no checksum, so ask for it while the data is on its way."""
        if self._crc is None and self._info is None and self._lookup is None:
            with shielded():
                self._lookup = RANGES.submit(self._stat)

    def forget_lookup(self) -> None:
        self._lookup = None

    def matches(self, crc: int) -> bool:
        if self.crc() in (None, crc):
            return True
        self.store.blocks.forget(self.path)
        return False

    def corrupt(self) -> ChecksumError:
        return failure(ChecksumError, self.path, "The downloaded bytes do not match the object's CRC32C")

    def start(self, spans: Iterable[Span], write: WriteAt) -> Lanes[Span, Piece]:
        streams = self.store.options.concurrency
        return Lanes(RANGES, partial(self._fetch, write), slices(spans, streams), streams)

    def fetch(self, spans: Iterable[Span], write: WriteAt) -> list[Piece]:
        streams = self.store.options.concurrency
        return RANGES.gather(partial(self._fetch, write), slices(spans, streams), streams)

    def fill(self, write: WriteAt, have: Sequence[Piece] = ()) -> None:
        """Write all of the object that is not in `have`, and check the whole. Damage starts it over."""
        self.expect_to_verify()
        for _ in range(CHECKSUM_ATTEMPTS):
            if self.matches(joined_crc([*have, *self.fetch(gaps(have, self.size), write)])):
                return
            metrics.count(self.store.api.metrics, "retries")
            have = ()
        raise self.corrupt()

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        target = MemoryTarget(end - start)

        def write(offset: int, data: memoryview) -> None:
            target.write(offset - start, data)

        if end - start == self.size:
            self.fill(write)
        else:
            self.fetch([(start, end)], write)
        return target.take()

    def read_block(self, start: int, end: int) -> bytes | mmap:
        """For read-ahead, which does its own splitting."""
        if end - start < _WORTH_MAPPING or end - start == self.size:
            return self.read(start, end)
        target = MappedTarget(end - start)
        self._fetch(lambda offset, data: target.write(offset - start, data), (start, end))
        return target.memory

    def _fetch(self, write: WriteAt, span: Span) -> Piece:
        if self._cached:
            return self._fetch_from_cache(write, *span)

        def begin(head: Head) -> WriteAt:
            if head.transcoded:
                raise always_decoded(self.path)
            return write

        try:
            return media.read(self.store.api, self.path, *span, begin)
        except FileNotFoundError:
            raise self._gone() from None

    def _fetch_from_cache(self, write: WriteAt, start: int, end: int) -> Piece:
        cache, crc = self.store.blocks, 0
        direct = Snapshot.of(self.store, self.info())
        for first in range(start - start % cache.block_size, end, cache.block_size):
            last = min(first + cache.block_size, self.size)
            block = cache.get(self.path, first, last, partial(direct.read, first, last))
            wanted = memoryview(block)[max(start - first, 0) : end - first]
            write(max(start, first), wanted)
            crc = crc32c.extend(crc, wanted)
        return Piece(start, end, crc)

    def _stat(self) -> ObjectInfo:
        try:
            return objects.stat(self.store.api, self.path)
        except FileNotFoundError:
            raise self._gone() from None

    def _gone(self) -> OSError:
        self.store.stats.forget(self.path)
        return media.changed(self.path)


def always_decoded(path: ObjectPath) -> OSError:
    cause = (
        "The service will not send the stored bytes of a gzip-encoded object whose type is "
        "application/gzip too, unless its Cache-Control has no-transform"
    )
    return failure(OSError, path, cause, errno.ENOTSUP)
