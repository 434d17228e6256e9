"""Uploading bytes as they are written: in bounded memory, with no local copy, and unseen until the end."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from stitchfs import crc32c, metrics
from stitchfs.crc32c import Bytes
from stitchfs.errors import failure
from stitchfs.gcs.bucket import CHUNK_ALIGNMENT, SessionLost
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import jitter
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing
from stitchfs.ops.write.composite import PART_SIZE, Parts
from stitchfs.ops.write.sweeping import Lease
from stitchfs.ops.write.temporaries import STANDARD_CLASSES, compose_eligibility, suits_parallel_uploads
from stitchfs.options.filesystem import ParallelUploads
from stitchfs.runtime.budget import Account
from stitchfs.runtime.futures import Task, shielded
from stitchfs.runtime.tasks import Work, block_on, stop
from stitchfs.runtime.threads import in_background

logger = logging.getLogger("stitchfs")

_Result = TypeVar("_Result")

ONE_REQUEST_SIZE = 16 * 2**20
_LARGEST_CHUNK = 64 * 2**20
_WORTH_KEEPING = 64 * 1024


async def goes_in_parts(store: Store, to: Destination, parallel: ParallelUploads) -> bool:
    if (
        not parallel
        or store.bucket(to.path).state.zonal
        or to.fields.get("storageClass", "STANDARD") not in STANDARD_CLASSES
    ):
        return False
    bucket, permitted = await compose_eligibility(store, to.path)
    if bucket is not None:
        return permitted and suits_parallel_uploads(bucket)
    if permitted and parallel != "always" and store.first_time("parallel hint"):
        logger.warning(
            "Uploading %r on one stream, because the bucket's settings cannot be read. If it is Standard, with no "
            "retention policy or default hold, parallel_uploads='always' sends parts side by side",
            str(to.path),
        )
    return permitted and parallel == "always"


async def wait_to_restart(store: Store, error: Exception, failures: int) -> None:
    """A lost session can be the limit of one write a second to a name, so the wait is of that order."""
    metrics.count(store.client.metrics, "retries")
    if isinstance(error, SessionLost):
        await store.client.clock.sleep(jitter(0.25, 0.5) * 2**failures)


class Stream:
    """One new generation. `publish` can be tried again after a failure; `close` must always follow."""

    def __init__(self, store: Store, to: Destination, *, parallel: ParallelUploads) -> None:
        self.size = 0
        self._store = store
        self._to = to
        self._parallel = parallel
        self._account = Account()
        self._pieces: list[Bytes] = []
        self._buffered = 0  # in `_pieces`, and charged to the account
        self._small = bytearray()
        self._route: _InParts | _InSession | None = None
        self._lease: Lease | None = None
        self._broken = False

    def write(self, data: Bytes) -> None:
        self.size += len(data)
        if len(data) < _WORTH_KEEPING:
            self._small += data
            if len(self._small) < CHUNK_ALIGNMENT:
                return
            data = b""
        try:
            self._keep_small()
            view = memoryview(data)
            for at in range(0, len(view), PART_SIZE):
                piece = view[at : at + PART_SIZE]
                # Only `bytes` is sure not to change after we return.
                self._keep(piece if type(data) is bytes else bytes(piece))
        except BaseException:
            self._broken = True
            raise

    def redirect(self, to: Destination) -> bool:
        """Take another destination, unless the service has been told of this one."""
        if self._route is None:
            self._to = to
        return self._route is None

    def publish(self) -> ObjectInfo:
        return block_on(committing.commit(self._store, self._to, self.finish()))

    async def finish(self) -> ObjectInfo:
        """Commit, leaving a refused precondition to the caller."""
        if self._broken:
            raise failure(OSError, self._to.path, "An earlier write failed, so the file is not published")
        rest = Payload([*self._pieces, bytes(self._small)])
        return await (
            self._route.finish(rest) if self._route else self._store.bucket(self._to.path).insert(self._to, rest)
        )

    def close(self) -> None:
        if self._route:
            with shielded():
                if self._lease:
                    block_on(self._lease.end())
                block_on(self._route.close())
        self._route, self._pieces, self._broken = None, [], True
        self._account.add(-self._account.held)

    def _keep_small(self) -> None:
        if self._small:
            small, self._small = self._small, bytearray()
            self._keep(small)

    def _keep(self, piece: Bytes) -> None:
        self._pieces.append(piece)
        self._buffered += len(piece)
        self._account.add(len(piece))
        # Half the share, so that one chunk can fill while another is sent.
        most = max(CHUNK_ALIGNMENT, self._account.limit // 2)
        while self._buffered > min(most, self._route.chunk_size if self._route else ONE_REQUEST_SIZE):
            self._route = self._route or self._choose_route()
            size = min(most, self._route.chunk_size) // CHUNK_ALIGNMENT * CHUNK_ALIGNMENT
            buffered = Payload(self._pieces)
            self._pieces = list(buffered.slice(size).chunks())
            self._buffered -= size
            if self._buffered < CHUNK_ALIGNMENT:  # a view would keep all of the write that it came from
                self._pieces = [b"".join(self._pieces)]
            self._route.send(buffered.slice(0, size))

    def _choose_route(self) -> _InParts | _InSession:
        store, to = self._store, self._to
        if block_on(goes_in_parts(store, to, self._parallel)):
            self._lease = Lease(store, to)
            return _InParts(store, to, self._account)
        session = _InSession(store, to, self._account)
        self._lease = Lease(store, to) if session.makes_temporary else None
        return session


class _Chunk(Generic[_Result]):
    """Bytes on their way. They are held until they have arrived, so that a failure can be tried again."""

    def __init__(self, send: Callable[[], Work[_Result]], size: int, account: Account) -> None:
        self._send: Callable[[], Work[_Result]] | None = send
        self._size = size
        self._account = account
        self._start()

    def _start(self) -> None:
        self.task: Task[_Result] = in_background(self._run)

    async def _run(self) -> _Result:
        assert self._send is not None
        result, self._send = await self._send(), None
        self._account.add(-self._size)
        return result

    def resume(self) -> None:
        """Send it again now if it has failed."""
        if self.task.done and self._send is not None:
            self._start()


class _InParts:
    """Each chunk is a temporary object, and several are sent at once."""

    chunk_size = PART_SIZE

    def __init__(self, store: Store, to: Destination, account: Account) -> None:
        self._to = to
        self._account = account
        self._streams = 2 * store.options.concurrency
        self._parts = Parts(store, to)
        self._arrived: list[ObjectInfo] = []
        self._sending: deque[_Chunk[ObjectInfo]] = deque()
        self._ended = False

    def send(self, payload: Payload) -> None:
        self._start(payload)
        sending, account = self._sending, self._account
        while sending and (sending[0].task.done or len(sending) >= self._streams or account.held > account.limit):
            block_on(self._collect())

    async def finish(self, rest: Payload) -> ObjectInfo:
        if self._ended:
            for chunk in self._sending:
                chunk.resume()
        elif rest.size:
            self._start(rest)
        self._ended = True
        while self._sending:
            await self._collect()
        return await self._parts.commit(self._to, self._arrived)

    async def close(self) -> None:
        await stop(chunk.task for chunk in self._sending)
        await self._parts.temporaries.remove()

    def _start(self, payload: Payload) -> None:
        upload = partial(self._parts.upload, payload, self._parts.temporaries.new())
        self._sending.append(_Chunk(upload, payload.size, self._account))

    async def _collect(self) -> None:
        self._arrived.append(await self._sending[0].task)
        self._sending.popleft()


class _InSession:
    """One resumable stream. The next chunk fills while the last one is sent."""

    def __init__(self, store: Store, to: Destination, account: Account) -> None:
        self.chunk_size = PART_SIZE
        self._account = account
        self._session = block_on(store.bucket(to.path).open_session(to))
        self.makes_temporary = self._session.makes_temporary
        self._sending: _Chunk[None] | None = None
        self._offset = 0
        self._crc = 0
        self._committed = False

    def send(self, payload: Payload) -> None:
        self._crc = crc32c.combine(self._crc, payload.crc, payload.size)
        if self._sending:
            block_on(self._sending.task)
        send = partial(self._session.send, payload, self._offset)
        self._sending = _Chunk(send, payload.size, self._account)
        self._offset += payload.size
        self.chunk_size = max(PART_SIZE, min(self._offset, _LARGEST_CHUNK))
        if self._account.held > self._account.limit:
            block_on(self._sending.task)

    async def finish(self, rest: Payload) -> ObjectInfo:
        if self._sending:
            self._sending.resume()
            await self._sending.task
        info = await self._session.finish(rest, self._offset, crc32c.combine(self._crc, rest.crc, rest.size))
        self._committed = True
        return info

    async def close(self) -> None:
        await stop([self._sending.task] if self._sending else [])
        if not self._committed:
            await self._session.cancel()
