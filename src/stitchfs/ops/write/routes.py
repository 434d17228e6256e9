"""The two ways for an upload that is too large for one request: parts that compose joins, or a resumable session."""

from __future__ import annotations

import logging

from stitchfs import crc32c
from stitchfs.gcs.bucket import MAX_COMPOSE_SOURCES, UploadSession
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.progress import Journal, Meter
from stitchfs.ops.store import Store
from stitchfs.ops.write import temporaries
from stitchfs.ops.write.composite import Parts
from stitchfs.ops.write.sweeping import Lease
from stitchfs.options.filesystem import ParallelUploads
from stitchfs.options.spelling import spelled

logger = logging.getLogger("stitchfs")

_SMALLEST_CHUNK = 8 * 2**20
_LARGEST_CHUNK = 64 * 2**20


async def choose(
    store: Store, to: Destination, parallel: ParallelUploads, total: int | None, meter: Meter, journal: Journal | None
) -> InParts | InSession:
    route: InParts | InSession
    if makes_temporaries := await _goes_in_parts(store, to, parallel):
        route = InParts(store, to, total, meter, journal)
    else:
        records = journal.records if journal else ()
        url = next((record["session"] for record in reversed(records) if "session" in record), None)
        session = await store.bucket(to.path).open_session(to, url)
        if journal and not url:
            journal.record(session=session.url)
        route, makes_temporaries = InSession(session, meter), session.makes_temporary
    if makes_temporaries:
        route.lease = Lease(store, to, journal)
    return route


async def _goes_in_parts(store: Store, to: Destination, parallel: ParallelUploads) -> bool:
    standard = to.fields.get("storageClass", "STANDARD") in temporaries.STANDARD_CLASSES
    if not (parallel and standard) or store.bucket(to.path).state.zonal:
        return False
    bucket, permitted = await temporaries.compose_eligibility(store, to.path)
    if bucket is not None:
        return permitted and temporaries.suits_parallel_uploads(bucket)
    if permitted and parallel != "always" and store.first_time("parallel hint"):
        logger.warning(
            "Uploading %r on one stream, because the bucket's settings cannot be read. If it is Standard, with no "
            "retention policy or default hold, %s sends parts side by side",
            str(to.path),
            spelled("parallel_uploads", "always"),
        )
    return permitted and parallel == "always"


class InParts:
    """Each chunk is a temporary object, and several are sent at once."""

    lease: Lease | None = None

    def __init__(self, store: Store, to: Destination, total: int | None, meter: Meter, journal: Journal | None) -> None:
        # A writer of unknown size waits whenever every stream is busy, so it gets more of them.
        self.streams = store.options.concurrency * (2 if total is None else 1)
        # Few enough parts for one compose, as long as a failed one is cheap to send again.
        self._size = max(_SMALLEST_CHUNK, min(-(-(total or 0) // MAX_COMPOSE_SOURCES), _LARGEST_CHUNK))
        self._bucket = store.bucket(to.path)
        self._parts = Parts(store, to)
        self._meter = meter
        self._journal = journal
        self._earlier = {
            record["start"]: record["part"]
            for record in (journal.records if journal else ())
            if record.get("size") == self._size and temporaries.is_reserved(record.get("part", ""))
        }
        self._arrived: dict[int, ObjectInfo] = {}
        self._in_order: list[ObjectInfo] = []

    def chunk_size(self, offset: int) -> int:
        return self._size

    async def send(self, chunk: Payload, offset: int) -> None:
        names, on_sent = self._parts.temporaries, self._meter.stream(offset)
        if offset in self._earlier:
            found = await self._bucket.stat_if_exists(names.adopt(self._earlier[offset]))
            if found and found.holds(chunk.size, await chunk.checksum()):
                if on_sent:
                    on_sent(chunk.size)
                self._arrived[offset] = names.created(found)
                return
        path = names.new()  # never one that was used before, whose upload may still be on its way
        if self._journal:
            self._journal.record(start=offset, size=self._size, part=path.key)
        self._arrived[offset] = await self._parts.upload(chunk, path, on_sent)

    async def joined(self, at_most: int) -> list[ObjectInfo]:
        self._in_order = self._in_order or [self._arrived[offset] for offset in sorted(self._arrived)]
        await self._parts.fold(self._in_order, at_most)
        return self._in_order

    async def commit(self, to: Destination, rest: Payload, offset: int) -> ObjectInfo:
        return await self._parts.commit(to, await self.joined(MAX_COMPOSE_SOURCES))

    async def close(self, *, keep: bool) -> None:
        if self.lease:
            await self.lease.end(keep=keep)
        if not keep:
            await self._parts.temporaries.remove()


class InSession:
    """One resumable stream. The next chunk fills while the last one is sent."""

    streams = 1
    lease: Lease | None = None

    def __init__(self, session: UploadSession, meter: Meter) -> None:
        self._session: UploadSession | None = session
        self._send, self._finish = session.send, session.finish
        self._on_sent = meter.stream()
        self._crc = 0

    def chunk_size(self, offset: int) -> int:
        """Chunks grow: small ones lose little to an early interruption, and large ones little to latency."""
        return max(_SMALLEST_CHUNK, min(offset, _LARGEST_CHUNK))

    async def send(self, chunk: Payload, offset: int) -> None:
        await self._send(chunk, offset, self._on_sent)
        self._crc = crc32c.combine(self._crc, await chunk.checksum(), chunk.size)

    async def commit(self, to: Destination, rest: Payload, offset: int) -> ObjectInfo:
        info = await self._finish(rest, offset, crc32c.combine(self._crc, rest.crc, rest.size), self._on_sent)
        self._session = None
        return info

    async def close(self, *, keep: bool) -> None:
        if self.lease:
            await self.lease.end(keep=keep)
        session, self._session = self._session, None
        if session and not keep:
            await session.cancel()
