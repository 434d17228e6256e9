"""The one uploader. Bytes go in one request, in parts side by side, or through a session, unseen until the end."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Sequence

from stitchfs import metrics
from stitchfs.errors import ChecksumError
from stitchfs.gcs.bucket import CHUNK_ALIGNMENT, SessionLost
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import CHECKSUM_ATTEMPTS, jitter
from stitchfs.ops.progress import Journal, Meter, Report
from stitchfs.ops.read.reader import stream
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations, routes
from stitchfs.ops.write.routes import InParts, InSession
from stitchfs.options import WriteOptions
from stitchfs.options.filesystem import ParallelUploads
from stitchfs.paths import ObjectPath
from stitchfs.runtime.budget import Account
from stitchfs.runtime.futures import Cancelled, Future, Task, shielded
from stitchfs.runtime.tasks import gather, spawn, stop

ONE_REQUEST_SIZE = 16 * 2**20
_SMALL = 2**20
_SMALL_AT_ONCE = 16
_NOTHING = Payload()


def _nothing() -> None:
    pass


class Upload:
    """One new generation. It cuts what it is given into chunks, and keeps each until it has arrived.

    So `finish` can be called again after a failure. `close` must always follow, and all calls need one scheduler.
    """

    def __init__(
        self,
        store: Store,
        to: Destination,
        parallel: ParallelUploads,
        total: int | None = None,
        meter: Meter | None = None,
        journal: Journal | None = None,
    ) -> None:
        """Without a `total`, the bytes come as they are made, and those in memory count against the budget."""
        self.to = to
        self.size = 0
        self.route: InParts | InSession | None = None  # none for as long as one request will do
        self._store = store
        self._parallel = parallel
        self._total = total
        self._meter = meter or Meter(None)
        self._journal = journal
        self._account = Account() if total is None else None
        self._unsent = Payload()
        self._sending: dict[int, tuple[Payload, Task[None]]] = {}  # by offset
        self._progress: Future[None] | None = None
        self._failed = False

    def keep(self, data: bytes | Payload) -> None:
        """Take bytes, which must not change, and send them with the next."""
        data = data if isinstance(data, Payload) else Payload([data])
        self._unsent = Payload([*self._unsent.pieces, *data.pieces]) if self._unsent.size else data
        self.size += data.size

    async def write(self, data: bytes | Payload) -> None:
        """As `keep`, and then wait until there is room for more."""
        self.keep(data)
        await self._send_chunks()

    async def finish(self, check_source: Callable[[], None] = _nothing) -> ObjectInfo:
        """Commit, just after `check_source`. A refused precondition is left to the caller."""
        await self._send_rest()
        rest, start = self._unsent, self.size - self._unsent.size
        await rest.checksum()  # from here on the service guards the source: bytes that change no longer match this
        check_source()
        if isinstance(self.route, InParts) and self._store.bucket(self.to.path).state.zonal:  # as the parts have shown
            return await concatenate(self._store, self.to, await self.route.joined(self.size))
        if self.route:
            return await self.route.commit(self.to, rest, start)
        return await self._store.bucket(self.to.path).insert(self.to, rest, self._meter.stream())

    async def as_parts(self, data: Payload, at_most: int) -> list[ObjectInfo]:
        """Instead of `write` and `finish`: send `data` as temporary objects, for the caller to compose."""
        route = self.route = InParts(self._store, self.to, data.size, self._meter, None)
        await self.write(data)
        await self._send_rest()
        return await route.joined(at_most)

    async def close(self, *, keep: bool = False) -> None:
        """With `keep`, what has arrived stays for a later run to go on from."""
        route, self._unsent = self.route, Payload()
        if route:
            with shielded():
                await stop([task for _, task in self._sending.values()])
                self._sending.clear()
                await route.close(keep=keep)
        self._count_memory()

    async def _send_chunks(self) -> None:
        self._count_memory()
        while self._unsent.size > self._chunk_size():
            if not self.route:
                self.route = await routes.choose(
                    self._store, self.to, self._parallel, self._total, self._meter, self._journal
                )
                continue
            await self._send_next(self._chunk_size())
            await self._wait_until(self._fits_in_memory)

    async def _send_rest(self) -> None:
        if self._failed:  # the caller has heard of it, and is trying again
            self._failed = False
            for offset, (chunk, task) in list(self._sending.items()):
                if task.error:
                    self._start(chunk, offset)
        await self._send_chunks()
        if isinstance(self.route, InParts) and self._unsent.size:  # a session commits with its last bytes instead
            await self._send_next(self._unsent.size)
        await self._wait_until(lambda: not self._sending)

    async def _send_next(self, size: int) -> None:
        route = self.route
        assert route is not None
        await self._wait_until(lambda: len(self._sending) < route.streams)
        unsent, self._unsent = self._unsent, self._unsent.slice(size)
        if self._account and self._unsent.size < CHUNK_ALIGNMENT:  # a view would keep all of the write it came from
            self._unsent = Payload([b"".join(self._unsent.chunks())])
        self._start(unsent.slice(0, size), self.size - unsent.size)

    def _start(self, chunk: Payload, offset: int) -> None:
        assert self.route is not None

        def on_done(task: Task[None]) -> None:
            if not task.error:
                self._sending.pop(offset, None)
                self._count_memory()
            if self._progress:
                self._progress.finish()

        self._sending[offset] = chunk, (task := spawn(self.route.send(chunk, offset)))
        task.add_done_callback(on_done)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while True:
            for _, task in self._sending.values():
                if task.error:
                    self._failed = True
                    raise task.error
            if condition():
                return
            self._progress = Future()
            await self._progress

    def _chunk_size(self) -> int:
        size = self.route.chunk_size(self.size - self._unsent.size) if self.route else ONE_REQUEST_SIZE
        if not self._account:
            return size
        # Half the share, so that one chunk can fill while another is sent.
        return max(min(size, self._account.limit // 2) // CHUNK_ALIGNMENT, 1) * CHUNK_ALIGNMENT

    def _in_flight(self) -> int:
        return sum(chunk.size for chunk, _ in self._sending.values())

    def _fits_in_memory(self) -> bool:
        return not (self._account and self._sending) or self._in_flight() + self._chunk_size() <= self._account.limit

    def _count_memory(self) -> None:
        if self._account:
            self._account.hold(self._in_flight() + min(self._unsent.size, ONE_REQUEST_SIZE))


async def send(
    store: Store,
    to: Destination,
    source: Payload | Callable[[Upload], Awaitable[object]],
    parallel: ParallelUploads,
    meter: Meter | None = None,
    journal: Journal | None = None,
    check_source: Callable[[], None] = _nothing,
) -> ObjectInfo:
    """Upload bytes that can be had again, so a session that is lost or damaged starts over.

    `source` is the bytes, or a function that writes them. With a `journal`, an interruption keeps what has arrived.
    """
    for failures in itertools.count(1):
        upload = Upload(store, to, parallel, source.size if isinstance(source, Payload) else None, meter, journal)
        keep = written = False
        try:
            await (upload.write(source) if isinstance(source, Payload) else source(upload))
            written = True
            return await upload.finish(check_source)
        except (SessionLost, ChecksumError) as error:
            check_source()  # the likelier cause, if it is so
            # A request or a part has been sent again already, and a compose is checked only after its commit.
            restarts = isinstance(upload.route, InSession) or not (upload.route or written)
            if failures >= CHECKSUM_ATTEMPTS or not restarts:
                raise
            lost = isinstance(error, SessionLost)
        except (KeyboardInterrupt, Cancelled, TimeoutError):
            keep = journal is not None
            raise
        except GeneratorExit:  # its scheduler has gone, so nothing can be awaited
            upload.route = None
            raise
        finally:
            await upload.close(keep=keep)
        journal = journal and _WithoutRecords(journal)
        await wait_to_restart(store, failures if lost else 0)
    raise AssertionError


async def wait_to_restart(store: Store, sessions_lost: int) -> None:
    """A lost session can be the limit of one write a second to a name, so the wait is of that order."""
    metrics.count(store.client.metrics, "retries")
    if sessions_lost:
        await store.client.clock.sleep(jitter(0.25, 0.5) * 2**sessions_lost)


class _WithoutRecords:
    """A journal for an upload that starts over."""

    records = ()

    def __init__(self, journal: Journal) -> None:
        self.record = journal.record


async def concatenate(
    store: Store,
    to: Destination,
    sources: Sequence[ObjectInfo],
    more: Payload = _NOTHING,
    parallel: ParallelUploads = False,
) -> ObjectInfo:
    """Stream the sources' stored bytes through this machine, and then `more`. Each is verified before the commit."""

    async def write(out: Upload) -> None:
        for small, run in itertools.groupby(
            (Snapshot.of(store, info) for info in sources), lambda each: each.size <= _SMALL
        ):
            some, step = list(run), _SMALL_AT_ONCE if small else 1
            for at in range(0, len(some), step):
                if small:
                    pieces = await gather(lambda each: each.read(0, each.size), some[at : at + step], step)
                    await out.write(b"".join(pieces))
                else:
                    await stream(some[at], out.write)
        await out.write(more)

    return await send(store, to, write if sources else more, parallel)


async def from_payload(
    store: Store,
    path: ObjectPath,
    options: WriteOptions,
    payload: Payload,
    report: Report | None = None,
    journal: Journal | None = None,
    check_source: Callable[[], None] = _nothing,
) -> ObjectInfo:
    to, meter = destinations.plan(path, options), Meter(report)
    sending = send(store, to, payload, options.parallel_uploads, meter, journal, check_source)
    info = await committing.commit(store, to, sending)
    meter.finish(payload.size)
    return info


async def from_stream(
    store: Store, path: ObjectPath, options: WriteOptions, source: Callable[[Upload], Awaitable[object]]
) -> ObjectInfo:
    """For bytes that can be had only once."""
    upload = Upload(store, destinations.plan(path, options), options.parallel_uploads)
    try:
        await source(upload)
        return await committing.commit(store, upload.to, upload.finish())
    finally:
        await upload.close()
