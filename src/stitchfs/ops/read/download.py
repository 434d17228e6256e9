"""A whole object or one range of it, fetched in parallel straight into its destination."""

from __future__ import annotations

from contextlib import closing

from stitchfs import metrics
from stitchfs.crc32c import Bytes
from stitchfs.errors import ChecksumError, ObjectChangedError
from stitchfs.gcs.bucket import Head, Piece, Target
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.opening import RESTARTS, Opening
from stitchfs.ops.read.snapshot import MiB, Snapshot
from stitchfs.ops.read.targets import DownloadTarget, MemoryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import spawn, stop

_FIRST_SLICE = 8 * MiB


class TooLarge(Exception):
    """The first reply showed more stored bytes than the caller's limit. The caller can go on from what it said."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot


async def read_bytes(
    store: Store, path: ObjectPath, start: int | None = None, end: int | None = None, *, raw: bool = False
) -> tuple[bytes, Snapshot]:
    """The bytes, and the generation that they are from. `start` and `end` mean what they do in a slice."""
    if store.blocks.enabled and not (info := await store.stat(path)).gzip:
        first, last, _ = slice(start, end).indices(info.size)
        try:
            snapshot = Snapshot.of(store, info, cached=True)
            return await snapshot.read(first, last), snapshot
        except ObjectChangedError:
            pass  # the stat was stale
    target = MemoryTarget()
    snapshot = await download(store, path, target, start, end, raw=raw)
    return target.take(), snapshot


async def download(
    store: Store,
    path: ObjectPath,
    target: DownloadTarget,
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
            return await attempt.run()
        except ObjectChangedError:
            if (changes := changes + 1) > RESTARTS:
                raise
        except ChecksumError:
            # Stored bytes have been fetched again by now. Decoded ones cannot be mended in place.
            if not attempt.decodes or (damages := damages + 1) >= CHECKSUM_ATTEMPTS:
                raise
        metrics.count(store.client.metrics, "retries")


class _Download:
    """One attempt. The other slices start as soon as the first reply's headers give the size."""

    _opening: Opening | None = None
    _rest: Task[list[Piece]] | None = None

    def __init__(
        self,
        store: Store,
        path: ObjectPath,
        target: DownloadTarget,
        start: int,
        end: int | None,
        raw: bool,
        limit: int | None,
    ) -> None:
        self._store = store
        self._path = path
        self._target = target
        self._start = start
        self._end = end
        self._raw = raw
        self._limit = limit

    @property
    def decodes(self) -> bool:
        return self._opening is not None

    async def run(self) -> Snapshot:
        try:
            pieces = [await self._store.bucket(self._path).read(self._path, *self._first_request(), self._begin)]
            pieces += await self._rest if self._rest else []
        except GeneratorExit:
            raise
        except BaseException:
            await stop([self._rest] if self._rest else [])
            raise
        if self._opening:
            return await self._decode(self._opening)
        if self._last - self._first == self._snapshot.size:
            await self._snapshot.verify(self._target, pieces)
        return self._snapshot

    def write(self, offset: int, data: Bytes) -> None:
        """As the target's, for a first request that reached too far, being made before the size was known."""
        if offset < self._last:
            self._target.write(offset, data[: self._last - offset])

    def view(self, start: int, end: int) -> None:
        return None

    def _first_request(self) -> tuple[int, int | None]:
        if self._start < 0:
            return max(self._start, -_FIRST_SLICE), None
        size = _FIRST_SLICE if self._end is None or self._end < 0 else self._end - self._start
        # An empty range still has to learn whether the object exists.
        return self._start, self._start + max(1, min(size, _FIRST_SLICE))

    def _begin(self, head: Head) -> Target:
        if head.transcoded or (head.gzip and not self._raw):
            self._opening = Opening(self._store, self._path, raw=self._raw)
            return self._opening.begin(head)
        self._snapshot = Snapshot(self._store, self._path, head)
        if self._limit and head.size > self._limit:
            raise TooLarge(self._snapshot)
        first, last, _ = slice(self._start, self._end).indices(head.size)
        self._first, self._last = first, max(first, last)
        self._target.reserve(first, self._last)
        if first < head.start or head.end < last:
            if last - first == head.size:
                self._snapshot.expect_to_verify()
            self._rest = spawn(self._snapshot.fetch([(first, min(head.start, last)), (head.end, last)], self._target))
        return self._target if head.end <= self._last else self

    async def _decode(self, opening: Opening) -> Snapshot:
        with closing(await opening.decoded()) as reader:
            start, end = self._start, 2**63 if self._end is None else self._end
            if start < 0 or end < 0:
                start, end, _ = slice(start, end).indices(await reader.size())
            self._target.reserve(start, None)
            position = start
            while position < end and (data := (await reader.block(position, 1)).data[: end - position]):
                if isinstance(self._target, MemoryTarget):
                    reader.check_held(position - start + len(data))
                self._target.write(position, data)
                position += len(data)
        return opening.snapshot
