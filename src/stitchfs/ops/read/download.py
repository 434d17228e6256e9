"""A whole object or one range of it, fetched in parallel straight into its destination."""

from __future__ import annotations

from contextlib import closing

from stitchfs import metrics
from stitchfs.errors import ChecksumError, ObjectChangedError
from stitchfs.gcs.json import media
from stitchfs.gcs.json.media import Head, Piece, WriteAt
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.opening import RESTARTS, Opening
from stitchfs.ops.read.snapshot import MiB, Snapshot, Span
from stitchfs.ops.read.targets import MemoryTarget, Target
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import Lanes

_FIRST_SLICE = 8 * MiB


class TooLarge(Exception):
    """The first reply showed more stored bytes than the caller's limit. The caller can go on from what it said."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot


def read_bytes(
    store: Store, path: ObjectPath, start: int | None = None, end: int | None = None, *, raw: bool = False
) -> bytes:
    """`start` and `end` mean what they do in a slice."""
    if store.blocks.enabled and not (info := store.stat(path)).gzip:
        first, last, _ = slice(start, end).indices(info.size)
        try:
            return Snapshot.of(store, info, cached=True).read(first, last)
        except ObjectChangedError:
            pass  # the stat was stale
    target = MemoryTarget()
    download(store, path, target, start, end, raw=raw)
    return target.take()


def download(
    store: Store,
    path: ObjectPath,
    target: Target,
    start: int | None = None,
    end: int | None = None,
    *,
    raw: bool = False,
    limit: int | None = None,
) -> Snapshot:
    """Fill `target` from one generation, and return that. A whole object is checked against its CRC32C."""
    changes = damages = 0
    while True:
        attempt = _Download(store, path, target, start or 0, end, raw, limit)
        try:
            return attempt.run()
        except ObjectChangedError:
            if (changes := changes + 1) > RESTARTS:
                raise
        except ChecksumError:
            # Stored bytes have been fetched again by now. Decoded ones cannot be mended in place.
            if not attempt.decodes or (damages := damages + 1) >= CHECKSUM_ATTEMPTS:
                raise
        metrics.count(store.api.metrics, "retries")


class _Download:
    """The other slices start as soon as the first reply's headers give the size."""

    def __init__(
        self, store: Store, path: ObjectPath, target: Target, start: int, end: int | None, raw: bool, limit: int | None
    ) -> None:
        self._store = store
        self._path = path
        self._target = target
        self._start = start
        self._end = end
        self._raw = raw
        self._limit = limit
        self._opening: Opening | None = None
        self._rest: Lanes[Span, Piece] | None = None

    @property
    def decodes(self) -> bool:
        return self._opening is not None

    def run(self) -> Snapshot:
        try:
            pieces = [media.read(self._store.api, self._path, *self._first_request(), self._begin)]
            pieces += self._rest.results() if self._rest else []
        finally:
            if self._rest:
                self._rest.stop()
        if self._opening:
            return self._decode(self._opening)
        if self._last - self._first == self._snapshot.size:
            self._snapshot.fill(self._write, pieces)
        return self._snapshot

    def _first_request(self) -> tuple[int, int | None]:
        if self._start < 0:
            return max(self._start, -_FIRST_SLICE), None
        size = _FIRST_SLICE if self._end is None or self._end < 0 else self._end - self._start
        # An empty range still has to learn whether the object exists.
        return self._start, self._start + max(1, min(size, _FIRST_SLICE))

    def _begin(self, head: Head) -> WriteAt:
        if head.transcoded or (head.gzip and not self._raw):
            self._opening = Opening(self._store, self._path, raw=self._raw)
            return self._opening.begin(head)
        self._snapshot = Snapshot(self._store, self._path, head)
        if self._limit and head.size > self._limit:
            raise TooLarge(self._snapshot)
        first, last, _ = slice(self._start, self._end).indices(head.size)
        self._first, self._last = first, max(first, last)
        self._target.reserve(self._last - first)
        if first < head.start or head.end < last:
            if last - first == head.size:
                self._snapshot.expect_to_verify()
            self._rest = self._snapshot.start([(first, min(head.start, last)), (head.end, last)], self._write)
        return self._write

    def _write(self, offset: int, data: memoryview) -> None:
        if offset < self._last:  # the first request was made before the size was known
            self._target.write(offset - self._first, data[: self._last - offset])

    def _decode(self, opening: Opening) -> Snapshot:
        with closing(opening.decoded()) as reader:
            start, end = self._start, 2**63 if self._end is None else self._end
            if start < 0 or end < 0:
                start, end, _ = slice(start, end).indices(reader.size)
            self._target.reserve(None)
            position = start
            while position < end and (data := reader.block(position, 1).data[: end - position]):
                if isinstance(self._target, MemoryTarget):
                    reader.check_held(position - start + len(data))
                self._target.write(position - start, data)
                position += len(data)
        return opening.snapshot
