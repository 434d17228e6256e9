"""One tail's way through the queue: it is uploaded, waits, perhaps leads, and is removed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

from stitchfs.errors import ChecksumError, ConflictError, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import SessionLost, UploadSession
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import jitter
from stitchfs.ops.append.group import policy, queue
from stitchfs.ops.append.group.leader import Leader
from stitchfs.ops.append.group.policy import Fate
from stitchfs.ops.append.group.record import Record, tail_id
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits
from stitchfs.ops.write.temporaries import Temporaries
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather


class QueuedTail:
    """Bytes that any writer of the object may commit. They are merged at most once, however often `merge` is called."""

    def __init__(self, store: Store, options: WriteOptions, base: ObjectInfo, data: Payload, *, fresh: bool) -> None:
        """`base` passes `policy.can_queue`. It is `fresh` if it was live a moment ago."""
        self.offered = False  # whether other writers may merge it, or may have
        self._store, self._options, self._data = store, options, data
        self._base, self._fresh, self._path = base, fresh, base.path
        self._bucket, self._clock = store.bucket(base.path), store.client.clock
        record = self._record(base)
        assert record is not None
        self._queue, self._id = record.queue, commits.new_id()
        self._prefix = ObjectPath(base.bucket, self._queue.key_prefix(store.options.temp_prefix, base.key))
        self._temporaries = Temporaries(store, self._path)
        path = ObjectPath(base.bucket, self._prefix.key + self._id, stands_for=self._path)
        self._to = queue.beside(store, base, path)
        self._session: UploadSession | None = None
        self._tail: ObjectInfo | None = None
        self._queued_at: float | None = None
        self._leader = Leader(store, options)

    async def merge(self) -> ObjectInfo | None:
        """A generation that holds the bytes, or `None` if none ever will."""
        try:
            if (self._queued_at is not None or await self._enqueue()) and (merged := await self._wait()):
                return merged
        except OSError as error:
            if not self.offered or isinstance(error, UnknownOutcomeError | ChecksumError):
                raise
            raise self._unknown(f"they may still be appended. Last error: {error.strerror}") from error
        self.offered = False
        await self._leader.begin_record(self._path)
        return None

    async def remove(self) -> None:
        """Once it is merged, this frees its place in the record. Before that, it withdraws it from later batches."""
        if self._session and self._queued_at is None:
            await self._session.cancel()
        await self._temporaries.remove()

    async def _enqueue(self) -> bool:
        """A session makes its object once. A plain upload, sent twice, could bring back a tail that was merged."""
        to = self._to
        if self._session is None and not await self._open(to):
            return False
        assert self._session is not None
        self._temporaries.adopt(to.path.key)
        offered_before, self.offered = self.offered, True
        try:
            tail = await self._session.finish(self._data, 0, await self._data.checksum())
            self._tail = self._temporaries.created(tail)
        except OSError as error:
            self.offered = not isinstance(error, ChecksumError) and (offered_before or to.attempts.maybe_committed)
            if not (self.offered and isinstance(error, SessionLost)):  # in which case the queue will show
                raise
        self._queued_at = self._clock.now()
        return True

    async def _open(self, to: Destination) -> bool:
        """Whether the queue is still the object's. In one that has ended, a tail's fate could not be known."""
        live: ObjectInfo | None = self._base

        async def open_session() -> None:
            self._session = await self._bucket.open_session(to)

        async def look() -> None:
            nonlocal live
            live = await self._bucket.stat_if_exists(self._path)

        calls: list[Callable[[], Awaitable[None]]] = [open_session] if self._fresh else [open_session, look]
        await gather(lambda call: call(), calls, 2)
        if not live or self._fate(live) is not Fate.PENDING or not policy.is_alike(live, self._base):
            return False
        self._base = live
        return True

    async def _wait(self) -> ObjectInfo | None:
        live: ObjectInfo | None = self._base
        seen, since, looks, missed = None, 0.0, 0, False
        while live and (fate := self._fate(live)) is Fate.PENDING:
            record = self._record(live)
            assert record is not None
            if record != seen:
                seen, since = record, self._clock.now()
            waited = self._clock.now() - since
            rank, listed = await self._survey(live, record, waited)
            if rank is None:
                if missed:  # and not merged since, as the look in between has shown
                    raise self._unknown("they were deleted from it, or the object's class or key has changed")
                missed = True
            elif waited > (timeout := self._store.client.timeout):
                raise self._unknown(f"nothing has been appended from it for {timeout:g} s")
            elif waited >= policy.takeover_delay(rank, timeout) and (led := await self._lead(live, record, listed)):
                live = led
                continue
            else:
                await self._clock.sleep(min(policy.pause(rank, looks), timeout / 4) * jitter(0.85, 1.15))
                looks += 1
            live = await self._bucket.stat_if_exists(self._path)
        if not live or fate is Fate.UNKNOWN:
            raise self._unknown("the object was replaced or deleted, before or after they were appended")
        return live if fate is Fate.MERGED else None

    async def _survey(self, live: ObjectInfo, record: Record, waited: float) -> tuple[int | None, list[ObjectInfo]]:
        """How many are ahead of us, or `None` if we are not pending; and the whole queue, if it may be our turn."""
        page = await queue.sample_queue(self._store, self._prefix)
        if page.token and self._tail:
            rank = policy.estimated_rank(self._tail, live, record, page.items)
            if waited < policy.takeover_delay(rank, self._store.client.timeout):
                return rank, []
        listed = await queue.list_queue(self._store, self._prefix, page)
        waiting = map(tail_id, policy.pending(live, record, listed))
        return next((rank for rank, tail in enumerate(waiting) if tail == self._id), None), listed

    async def _lead(self, live: ObjectInfo, record: Record, listed: list[ObjectInfo]) -> ObjectInfo | None:
        """The generation that our commit made. Whatever else came of it, the next look will show."""
        store, queued_at = self._store, self._queued_at or 0.0
        own = next(tail for tail in listed if tail_id(tail) == self._id)
        now = own.created.timestamp() + self._clock.now() - queued_at  # by the service's clock
        early = live.updated.timestamp() + policy.WRITE_INTERVAL - now
        if len(listed) > 1 and early > 0:
            await self._clock.sleep(min(early, policy.WRITE_INTERVAL))  # it would be refused, and more may come
            listed = await queue.list_queue(store, self._prefix)
        batch = policy.batch(live, record, listed, now)
        await queue.remove(store, batch.abandoned)
        if not batch.tails:
            return None
        with suppress(ConflictError, FileNotFoundError):  # a tail is gone, or a reply was lost
            if [*map(tail_id, batch.tails)] == [self._id]:
                return await self._leader.commit(live, record, batch.record, batch.tails)
            copies = await queue.copies(store, live, batch.tails, self._temporaries)
            return await self._leader.commit(live, record, batch.record, copies, stale=True)
        return None

    def _record(self, live: ObjectInfo) -> Record | None:
        return Record.of(live, self._store.options.temp_prefix)

    def _fate(self, live: ObjectInfo) -> Fate:
        # A commit of ours may have consumed the tail, which then does not stay in the record.
        if self._leader.has_merged(self._id, live):
            return Fate.MERGED
        return policy.fate(self._id, self._queue, self._record(live), live)

    def _unknown(self, why: str) -> OSError:
        return failure(UnknownOutcomeError, self._path, f"The bytes were put in the object's queue, and {why}")
