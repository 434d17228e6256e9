"""A whole object or one range of it, fetched in parallel straight into its destination."""

from __future__ import annotations

from contextlib import closing, suppress

from stitchfs import metrics
from stitchfs.crc32c import Bytes
from stitchfs.errors import ChecksumError
from stitchfs.gcs.bucket import Head, Piece, Target
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.decoding import DecodedReader
from stitchfs.ops.read.growth import PrefixSnapshot
from stitchfs.ops.read.opening import Opening, look_up, restarting
from stitchfs.ops.read.readahead import MiB
from stitchfs.ops.read.reader import StoredReader
from stitchfs.ops.read.snapshot import AlwaysDecoded, Snapshot
from stitchfs.ops.read.targets import DownloadTarget, MemoryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import spawn, stop

_FIRST_SLICE = 8 * MiB


class TooLarge(Exception):
    """The object has more stored bytes than the caller's limit. The caller can go on from the snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot


async def read_bytes(
    store: Store, path: ObjectPath, start: int | None = None, end: int | None = None, *, raw: bool = False
) -> tuple[bytes, Snapshot]:
    """The bytes, and the generation that they are from. `start` and `end` mean what they do in a slice."""
    target = MemoryTarget()
    snapshot = await restarting(store, _Download(store, path, target, start or 0, end, raw, None).run)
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
    return await restarting(store, _Download(store, path, target, start or 0, end, raw, limit).run)


async def download_from(snapshot: Snapshot, target: DownloadTarget, start: int, end: int | None, *, raw: bool) -> None:
    """As `download`, from a generation that is already chosen."""
    if snapshot.gzip and not raw:
        try:
            await _decode(DecodedReader(snapshot, StoredReader(snapshot)), target, start, end)
        except AlwaysDecoded:
            await download(snapshot.store.without_caches(), snapshot.path, target, start, end)
        return
    first, last, _ = slice(start, end).indices(snapshot.size)
    target.reserve(first, max(first, last))
    await (snapshot.fill(target) if last - first == snapshot.size else snapshot.fetch([(first, last)], target))


class _Download:
    """Without a cache, the other slices start as soon as the first reply's headers give the size."""

    _opening: Opening | None
    _lookup: Task[None] | None
    _rest: Task[list[Piece]] | None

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

    async def run(self) -> Snapshot:
        if self._store.caches_blocks:
            snapshot = self._within_limit(await look_up(self._store, self._path))
            await download_from(snapshot, self._target, self._start, self._end, raw=self._raw)
            return snapshot
        self._forget_attempt()
        try:
            pieces = [await self._store.bucket(self._path).read(self._path, *self._first_request(), self._begin)]
            if self._lookup:
                await self._lookup
            pieces += await self._rest if self._rest else []
        except GeneratorExit:
            raise
        except BaseException:
            await stop([task for task in (self._rest, self._lookup) if task])
            raise
        if self._opening:
            await _decode(await self._opening.decoded(), self._target, self._start, self._end)
            return self._opening.snapshot
        if self._last - self._first == self._snapshot.size:
            await self._snapshot.verify(self._target, pieces)
        return self._snapshot

    def write(self, offset: int, data: Bytes) -> None:
        """The first request is made before the size is known, so it can reach past the range. This drops the excess."""
        if offset < self._last:
            self._target.write(offset, data[: self._last - offset])

    def view(self, start: int, end: int) -> None:
        return None

    def _forget_attempt(self) -> None:
        self._opening = self._lookup = self._rest = None

    def _first_request(self) -> tuple[int, int | None]:
        if self._start < 0:
            return max(self._start, -_FIRST_SLICE), None
        size = _FIRST_SLICE if self._end is None or self._end < 0 else self._end - self._start
        # An empty range still has to learn whether the object exists.
        return self._start, self._start + max(1, min(size, _FIRST_SLICE))

    def _begin(self, head: Head) -> Target:
        if head.transcoded or (head.gzip and not self._raw):
            self._opening = Opening(self._store, self._path, raw=self._raw)
            target = self._opening.begin(head)
            if not head.transcoded:
                self._ask_for_crc(self._opening.snapshot)
            return target
        snapshot = self._snapshot = PrefixSnapshot(self._store, self._path, head)
        if self._limit:
            self._within_limit(snapshot)
        first, last, _ = slice(self._start, self._end).indices(head.size)
        self._first, self._last = first, max(first, last)
        self._target.reserve(first, self._last)
        if first < last and (first < head.start or head.end < last):
            self._ask_for_crc(snapshot)
            self._rest = spawn(snapshot.fetch([(first, min(head.start, last)), (head.end, last)], self._target))
        return self._target if head.end <= self._last else self

    def _ask_for_crc(self, snapshot: Snapshot) -> None:
        """On this thread, so that it goes out ahead of the slices."""
        self._lookup = snapshot.ask_for_crc(lambda job: spawn(job()))

    def _within_limit(self, snapshot: Snapshot) -> Snapshot:
        if self._limit and snapshot.size > self._limit:
            raise TooLarge(snapshot)
        return snapshot


async def _decode(reader: DecodedReader, target: DownloadTarget, start: int, end: int | None) -> None:
    """Decoded bytes cannot be mended in place, so after damage they are all decoded again."""
    snapshot = reader.snapshot
    for _ in range(CHECKSUM_ATTEMPTS - 1):
        with suppress(ChecksumError):
            return await _decode_once(reader, target, start, end)
        metrics.count(snapshot.store.client.metrics, "retries")
        await snapshot.discard_copies()
        reader = DecodedReader(snapshot, StoredReader(snapshot))
    return await _decode_once(reader, target, start, end)


async def _decode_once(reader: DecodedReader, target: DownloadTarget, start: int, stop: int | None) -> None:
    with closing(reader):
        end = 2**63 if stop is None else stop
        if start < 0 or end < 0:
            start, end, _ = slice(start, end).indices(await reader.size())
        target.reserve(start, None)
        position = start
        while position < end and (data := (await reader.block(position, 1)).data[: end - position]):
            if isinstance(target, MemoryTarget):
                reader.check_held(position - start + len(data))
            target.write(position, data)
            position += len(data)
