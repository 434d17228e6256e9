"""Copying and joining objects through this machine, since the service does neither for a zonal bucket."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from stitchfs import crc32c
from stitchfs.crc32c import Bytes
from stitchfs.errors import failure
from stitchfs.gcs.bucket import CHUNK_ALIGNMENT, Bucket, Head, SessionLost, changed
from stitchfs.gcs.json import JsonBucket
from stitchfs.gcs.resources import Destination, ObjectInfo, joined
from stitchfs.http.messages import Transient
from stitchfs.http.payload import Payload
from stitchfs.runtime.budget import Account
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import gather, spawn, stop

_LARGEST_CHUNK = 16 * 2**20
_READS_AT_ONCE = 8


class Relay:
    """Makes one object of the sources' stored bytes, in bounded memory. It commits only what matches their CRC32C."""

    def __init__(self, bucket: Bucket, to: Destination, sources: Sequence[ObjectInfo]) -> None:
        self._bucket = bucket
        self._to = to
        self._sources = list(zip(sources, accumulate((source.size for source in sources), initial=0), strict=False))
        self._size, self._expected = joined(sources)
        self._may_lag = any(source.unfinalized for source in sources)

    async def run(self) -> ObjectInfo:
        retries, account = self._bucket.client.retries(self._to.path), Account()
        # One chunk is read while another is sent.
        step = max(min(account.limit // 2, _LARGEST_CHUNK) // CHUNK_ALIGNMENT, 1) * CHUNK_ALIGNMENT
        account.add(min(2 * step, self._size))
        try:
            while True:
                try:
                    return await (self._in_one_step() if self._size <= step else self._in_session(step))
                except Transient as fault:
                    await retries.wait(fault)
        finally:
            account.add(-account.held)

    async def _in_one_step(self) -> ObjectInfo:
        payload = await self._read(0, self._size)
        self._check(payload.crc)
        return await self._bucket.insert(self._to, payload)

    async def _in_session(self, step: int) -> ObjectInfo:
        session, start, crc = await self._bucket.open_session(self._to), 0, 0
        reading: Task[Payload] = spawn(self._read(0, step))
        try:
            while True:
                payload = await reading
                crc = crc32c.combine(crc, payload.crc, payload.size)
                if start + step >= self._size:
                    self._check(crc)
                    return await session.finish(payload, start, crc)
                reading = spawn(self._read(start + step, start + 2 * step))
                await session.send(payload, start)
                start += step
        except GeneratorExit:
            raise
        except BaseException as error:
            await stop([reading])
            await session.cancel()
            if isinstance(error, SessionLost):
                raise Transient(str(error.strerror), corrupt=True) from None
            raise

    def _check(self, crc: int) -> None:
        if self._expected not in (None, crc):
            if self._may_lag:  # then the same bytes twice over are the better proof
                self._expected = crc
            raise Transient("The bytes that were read do not match their source's CRC32C", corrupt=True)

    async def _read(self, start: int, end: int) -> Payload:
        async def read(placed: tuple[ObjectInfo, int]) -> bytearray:
            source, at = placed
            part = _Part(source, max(start - at, 0), min(end - at, source.size))
            bucket = JsonBucket(self._bucket.client, source.bucket)
            try:
                await bucket.read(source.pinned, part.start, part.end, part.begin)
            except FileNotFoundError:
                raise changed(source.path) from None
            return part.data

        wanted = [(source, at) for source, at in self._sources if max(at, start) < min(at + source.size, end)]
        return Payload(await gather(read, wanted, _READS_AT_ONCE))


class _Part:
    """The target for a range of one source."""

    def __init__(self, source: ObjectInfo, start: int, end: int) -> None:
        self._source = source
        self.start, self.end, self.data = start, end, bytearray(end - start)

    def begin(self, head: Head) -> _Part:
        if head.transcoded or head.end < self.end:
            raise failure(OSError, self._source.path, "The service will not send all of the stored bytes")
        return self

    def write(self, offset: int, data: Bytes) -> None:
        self.view(offset, offset + len(data))[:] = data

    def view(self, start: int, end: int) -> memoryview:
        return memoryview(self.data)[start - self.start : end - self.start]
