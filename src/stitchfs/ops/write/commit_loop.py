"""Committing one run of bytes on the live generation, again and again until no other writer gets there first."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from stitchfs import metrics
from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, Refused, failure
from stitchfs.gcs.bucket import MAX_COMPOSE_SOURCES, SessionLost
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import CHECKSUM_ATTEMPTS, jitter
from stitchfs.ops.progress import Meter
from stitchfs.ops.read.reader import StoredReader
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.write import append_policy, commits, committing, composite
from stitchfs.ops.write.appender import Appender
from stitchfs.ops.write.composite import Parts
from stitchfs.ops.write.group.shared import SharedTail
from stitchfs.ops.write.group.tail import QueuedTail
from stitchfs.ops.write.native import NativeAppend
from stitchfs.ops.write.streaming import Stream, wait_to_restart
from stitchfs.options import AppendMode
from stitchfs.runtime.tasks import block_on


class CommitLoop:
    """One run of bytes. After any failure `run` can be called again, and they are still committed only once."""

    def __init__(self, appender: Appender, data: Payload) -> None:
        self.strategy: str | None = None  # of the last commit tried: an `AppendMode`, or "native"
        self._appender = appender
        self._store = appender.store
        self._path = appender.path
        self._data = data
        self._id = commits.new_id()
        self._sent: Destination | None = None  # the last commit tried
        self._inherited: Destination | None = None  # a failed batch's, which holds our bytes among others
        self._queued: SharedTail | None = None
        self._native: NativeAppend | None = None
        self._stale = False  # whether `appender.live` is older than our last attempt
        self._parts: Parts | None = None
        self._tail: list[ObjectInfo] = []
        self._tail_suits: tuple[object, ...] | None = None

    @property
    def untried(self) -> bool:
        return self.strategy is None

    def run(self) -> ObjectInfo:
        try:
            return self._run()
        except (TimeoutError, ConnectionError, PermissionError, Refused) as error:
            if ours := self._recover(error):
                return ours
            raise

    def inherit(self, batch: CommitLoop, *, refused: bool) -> None:
        """Take on the doubt that a failed batch leaves. Unless it was `refused`, its last commit may have been made."""
        if batch._sent and (batch._sent.attempts.maybe_committed or not refused):
            self._inherited = batch._sent
        if batch._queued and batch._queued.tail.offered:
            self._queued = batch._queued.share()
        if batch._native and batch._native.give_up():
            self._native = batch._native
        if self._inherited or self._queued or self._native:
            self.strategy, self._stale = batch.strategy, True

    def close(self) -> None:
        if self._native:
            self._native.close()
        self._drop_tail()
        self._leave_queue()

    def _run(self) -> ObjectInfo:
        clock, timeout = self._store.client.clock, self._store.client.timeout
        conflicts = mishaps = 0
        deadline = None
        while True:
            if self._native and not self._native.lost:
                return block_on(self._native.publish())
            if self._queued and self._queued.tail.offered and (ours := self._queued.merge()):
                return ours
            if self._stale and (ours := self._look_again()):
                return ours
            self._leave_queue()
            self._appender.check()
            base = self._appender.live
            if base and not self._data.size:
                return base
            fresh, self._stale = self._stale or self._appender.fresh, True
            try:
                if not (base and base.unfinalized):
                    return self._commit(base, fresh)
                self.strategy = "native"
                native, encryption = self._appender.native, self._appender.encryption(base)
                self._native = block_on(native.begin(base, self._data, self._given_fields, encryption))
            except (SessionLost, _Damaged) as error:
                if (mishaps := mishaps + 1) >= CHECKSUM_ATTEMPTS:
                    raise error.__cause__ or error from None
                block_on(wait_to_restart(self._store, error, mishaps))
            except (ConflictError, ObjectChangedError, FileNotFoundError) as error:
                if base is None and isinstance(error, FileNotFoundError):
                    raise  # it is the bucket that is missing
                metrics.count(self._store.client.metrics, "conflicts")
                deadline = deadline or clock.now() + timeout
                if ours := self._recover(error):  # at once, before other commits push ours off the list
                    return ours
                if clock.now() > deadline:
                    cause = f"Other writers won every attempt to append for {timeout:g} s"
                    raise failure(ConflictError, self._path, cause) from None
                # The first conflict mostly means that the base was old. The cap keeps losers from starving.
                block_on(clock.sleep(jitter(0, min(0.02 * (2**conflicts - 1), 1.0))))
                conflicts = min(conflicts + 1, 8)

    def _look_again(self) -> ObjectInfo | None:
        """The live object, if it shows that an earlier commit of these bytes was made."""
        before, live = self._appender.live, self._appender.look()
        if any(to and committing.is_committed(to, live) for to in self._commits):
            return live
        if before and live and before.generation == live.generation:
            self._drop_tail()  # if it was not the object that changed, it may be the tail that is gone
        return None

    def _recover(self, error: OSError) -> ObjectInfo | None:
        return block_on(committing.recover(self._store, self._sent, error)) if self._sent else None

    def _commit(self, base: ObjectInfo | None, fresh: bool) -> ObjectInfo:
        strategy = self._appender.strategy(base, self._data.size) if base else AppendMode.REWRITE
        # A queued tail has no precondition, so it would not exclude a commit that is still on its way.
        if strategy is AppendMode.GROUP and any(to and to.attempts.maybe_committed for to in self._commits):
            strategy = AppendMode.COMPOSE
        self.strategy = strategy
        try:
            if base and strategy is AppendMode.GROUP:
                return self._enqueue(base, fresh)
            to = self._sent = self._destination(base)
            if base and strategy is AppendMode.COMPOSE:
                return block_on(self._compose(base, to))
            info = self._rewrite(base, to)
        except ChecksumError as error:
            if strategy is AppendMode.COMPOSE or (self._queued and self._queued.tail.offered):
                raise  # it was found after the commit
            raise _Damaged from error
        if base:
            self._appender.count_rewritten(base)
        return info

    @property
    def _commits(self) -> tuple[Destination | None, ...]:
        return self._sent, self._inherited

    @property
    def _given_fields(self) -> Json:
        return {} if self._appender.own else dict(self._appender.options.fields)

    def _destination(self, base: ObjectInfo | None) -> Destination:
        options, given = self._appender.options, self._given_fields
        if self._appender.own and base and base.acl:  # a second sync must not undo a change of the ACL since the first
            options = replace(options, acl=None)
        to = append_policy.destination(self._path, options, base, given, self._store.client.keys, self._id)
        if self._sent and self._sent.attempts.maybe_committed:  # an earlier request may still be on its way
            return replace(to, attempts=self._sent.attempts)
        return to

    def _enqueue(self, base: ObjectInfo, fresh: bool) -> ObjectInfo:
        self._queued = SharedTail(QueuedTail(self._store, self._appender.options, base, self._data, fresh=fresh))
        if merged := self._queued.merge():
            return merged
        self._leave_queue()
        raise failure(ConflictError, self._path, "The object's queue has ended")

    def _leave_queue(self) -> None:
        queued, self._queued = self._queued, None
        if queued and queued.release():
            self._appender.remove_later(queued.tail.remove)

    def _drop_tail(self) -> None:
        if self._parts:
            self._appender.remove_later(self._parts.temporaries.remove)
        self._parts, self._tail, self._tail_suits = None, [], None

    def _rewrite(self, base: ObjectInfo | None, to: Destination) -> ObjectInfo:
        """The old bytes stream down and up again. A new object may go in parts, unless that is ruled out."""
        options = self._appender.options
        parallel = base is None and options.append_mode is not AppendMode.REWRITE and options.parallel_uploads
        with closing(Stream(self._store, to, parallel=parallel)) as stream:
            if base:
                with closing(StoredReader(Snapshot.of(self._store, base))) as old:
                    while stream.size < base.size:
                        stream.write(block_on(old.block(stream.size, composite.PART_SIZE)).data[:])
            for chunk in self._data.chunks():
                stream.write(chunk)
            return block_on(stream.finish())

    async def _compose(self, base: ObjectInfo, to: Destination) -> ObjectInfo:
        if to.fields.get("storageClass", base.storage_class) != base.storage_class:
            raise ValueError(f"{str(self._path)!r}: compose cannot change the class from {base.storage_class}")
        suits = (base.storage_class, to.encryption, to.acl)
        if self._tail_suits != suits:  # the tail survives a conflict, unless the class, key or ACL has changed
            self._drop_tail()
            self._parts = Parts(self._store, to)
            self._tail = await self._parts.upload_all(self._data, Meter(None))
            await self._parts.fold(self._tail, MAX_COMPOSE_SOURCES - 1)
            self._tail_suits = suits
        sources = [await committing.with_checksum(self._store, base), *self._tail]
        return await composite.compose(self._store, to, sources, consume=not self._appender.options.keep_versions)


class _Damaged(Exception):
    """An upload met a checksum failure before its commit, so it can start again."""
