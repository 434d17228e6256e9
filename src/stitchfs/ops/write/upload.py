"""Uploading bytes whose size is known, by the route that suits them and the bucket."""

from __future__ import annotations

from collections.abc import Callable

from stitchfs.errors import ChecksumError
from stitchfs.gcs.bucket import SessionLost
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.journal import Journal
from stitchfs.ops.progress import Meter, Report
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations
from stitchfs.ops.write.composite import Parts
from stitchfs.ops.write.streaming import ONE_REQUEST_SIZE, Stream, goes_in_parts, wait_to_restart
from stitchfs.ops.write.sweeping import Lease
from stitchfs.options import WriteOptions
from stitchfs.options.filesystem import ParallelUploads
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Cancelled

_FIRST_CHUNK = 8 * 2**20
_LARGEST_CHUNK = 64 * 2**20


async def from_payload(
    store: Store,
    path: ObjectPath,
    options: WriteOptions,
    payload: Payload,
    report: Report | None = None,
    journal: Journal | None = None,
    check_source: Callable[[], None] = lambda: None,
) -> ObjectInfo:
    """`check_source` runs just before the commit. With a `journal`, an interrupted upload keeps its parts."""
    to, meter = destinations.plan(path, options), Meter(report)
    upload = _Upload(store, to, payload, meter, journal, check_source)
    info = await committing.commit(store, to, upload.run(options.parallel_uploads))
    meter.finish(payload.size)
    return info


async def to_destination(store: Store, to: Destination, payload: Payload, parallel: ParallelUploads) -> ObjectInfo:
    """For a caller that keeps `to`, to ask later what became of a failed upload."""
    upload = _Upload(store, to, payload, Meter(None), None, lambda: None)
    return await committing.commit(store, to, upload.run(parallel))


def from_stream(
    store: Store,
    path: ObjectPath,
    options: WriteOptions,
    read: Callable[[int], bytes],
    report: Report | None = None,
) -> ObjectInfo:
    stream = Stream(store, destinations.plan(path, options), parallel=options.parallel_uploads)
    try:
        while data := read(2**20):
            stream.write(data)
            if report:
                report(len(data))
        return stream.publish()
    finally:
        stream.close()


class _Upload:
    """One payload on its way to one destination, in one request, in parts or in a session."""

    def __init__(
        self,
        store: Store,
        to: Destination,
        payload: Payload,
        meter: Meter,
        journal: Journal | None,
        check_source: Callable[[], None],
    ) -> None:
        self._store = store
        self._to = to
        self._payload = payload
        self._meter = meter
        self._journal = journal
        self._check_source = check_source

    async def run(self, parallel: ParallelUploads) -> ObjectInfo:
        try:
            if self._payload.size <= ONE_REQUEST_SIZE:
                return await self._in_one_request()
            if await goes_in_parts(self._store, self._to, parallel):
                return await self._in_parts()
            return await self._resumably()
        except ChecksumError:
            self._check_source()  # the likelier cause, if it is so
            raise

    async def _in_one_request(self) -> ObjectInfo:
        # From here on the service guards the source: bytes that change no longer match this CRC.
        await self._payload.checksum()
        self._check_source()
        return await self._store.bucket(self._to.path).insert(self._to, self._payload, self._meter.stream())

    async def _in_parts(self) -> ObjectInfo:
        to, keep = self._to, False
        parts, lease = Parts(self._store, to), Lease(self._store, to, self._journal)
        try:
            uploaded = await parts.upload_all(self._payload, self._meter, self._journal)
            self._check_source()
            return await parts.commit(to, uploaded)
        except (KeyboardInterrupt, Cancelled, TimeoutError):
            keep = self._journal is not None
            raise
        finally:
            await lease.end(keep=keep)
            if not keep:
                await parts.temporaries.remove()

    async def _resumably(self) -> ObjectInfo:
        records = self._journal.records if self._journal else ()
        url = next((record["session"] for record in reversed(records) if "session" in record), None)
        for failures in range(1, CHECKSUM_ATTEMPTS):
            try:
                return await self._through_session(url)
            except (SessionLost, ChecksumError) as error:
                self._check_source()
                await wait_to_restart(self._store, error, failures)
                url = None
        return await self._through_session(None)

    async def _through_session(self, url: str | None) -> ObjectInfo:
        session = await self._store.bucket(self._to.path).open_session(self._to, url)
        payload, on_sent = self._payload, self._meter.stream()
        if self._journal and not url:
            self._journal.record(session=session.url)
        lease, keep = Lease(self._store, self._to, self._journal) if session.makes_temporary else None, False
        try:
            # Chunks grow: small ones lose little to an early interruption, large ones little to latency.
            start, step = 0, _FIRST_CHUNK
            while start + step < payload.size:
                await session.send(payload.slice(start, start + step), start, on_sent)
                start, step = start + step, min(start + step, _LARGEST_CHUNK)
            crc = await payload.checksum()
            self._check_source()
            return await session.finish(payload.slice(start), start, crc, on_sent)
        except BaseException as error:
            keep = self._journal is not None and isinstance(error, KeyboardInterrupt | Cancelled | TimeoutError)
            if not keep:
                await session.cancel()
            raise
        finally:
            if lease:
                await lease.end(keep=keep)
