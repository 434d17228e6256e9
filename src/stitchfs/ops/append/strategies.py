"""What the commit loop asks of a strategy, and the three for ordinary buckets: rewrite, compose and group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import replace

from stitchfs.errors import ChecksumError, ConflictError, failure
from stitchfs.gcs.bucket import MAX_COMPOSE_SOURCES, SessionLost
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.append import policy
from stitchfs.ops.append.appender import Appender
from stitchfs.ops.append.group.policy import can_queue
from stitchfs.ops.append.group.tail import QueuedTail
from stitchfs.ops.write import commits, committing, composite
from stitchfs.ops.write.upload import Upload, concatenate, wait_to_restart
from stitchfs.options import AppendMode

_MOST_OBJECTS_COUNTED = 1024


class Strategy(ABC):
    """One way of adding a batch of bytes to a generation."""

    counter: str  # the metric that counts its appends

    @abstractmethod
    async def attempt(self, base: ObjectInfo | None, data: Payload, *, fresh: bool) -> ObjectInfo:
        """`base` is `fresh` if it was live a moment ago. A conflict means that it no longer is."""

    @property
    @abstractmethod
    def in_doubt(self) -> bool:
        """Whether a failed attempt may have been committed, or may yet be."""

    @abstractmethod
    async def settle(self) -> ObjectInfo | None:
        """A generation that holds the bytes, or `None` if another attempt is safe. If neither is known, it raises."""

    def is_final(self, base: ObjectInfo | None, conflict: OSError) -> bool:
        """Whether an attempt's conflict is for the caller, and not a reason to try again on the new base."""
        return base is None and isinstance(conflict, FileNotFoundError)  # it is the bucket that is missing


class SignedCommit:
    """A commit that requires its base and signs the commit list. Of all its attempts, at most one can be made."""

    def __init__(self, appender: Appender) -> None:
        self.appender = appender
        self._id = commits.new_id()
        self._sent: Destination | None = None

    @property
    def in_doubt(self) -> bool:
        return bool(self._sent and self._sent.attempts.maybe_committed)

    def destination(self, base: ObjectInfo | None) -> Destination:
        appender, options = self.appender, self.appender.options
        given = {} if appender.replaces else dict(options.fields)
        if appender.replaces and base and base.acl:  # a second sync must not undo a change of the ACL since the first
            options = replace(options, acl=None)
        to = policy.destination(appender.path, options, base, given, appender.store.client.keys, self._id)
        self._sent = replace(to, attempts=self._sent.attempts) if self._sent and self.in_doubt else to
        return self._sent

    async def send(self, sending: Awaitable[ObjectInfo]) -> ObjectInfo:
        try:
            return await sending
        except OSError as error:
            # At once, before other commits push ours off the list.
            if self._sent and (ours := await committing.recover(self.appender.store, self._sent, error)):
                return ours
            raise

    async def settle(self) -> ObjectInfo | None:
        """The generation that this looks at is the next base, so a commit that lands after the look still conflicts."""
        assert self._sent is not None
        live = await self.appender.look()
        return live if committing.is_committed(self._sent, live) else None


class _Signed(Strategy):
    def __init__(self, commit: SignedCommit) -> None:
        self._commit = commit
        self._store = commit.appender.store
        self._options = commit.appender.options

    @property
    def in_doubt(self) -> bool:
        return self._commit.in_doubt

    async def settle(self) -> ObjectInfo | None:
        return await self._commit.settle()


class Rewrite(_Signed):
    """The old bytes stream down and up again, with the new ones after them."""

    counter = "appends_by_rewrite"

    async def attempt(self, base: ObjectInfo | None, data: Payload, *, fresh: bool) -> ObjectInfo:
        store, options, to = self._store, self._options, self._commit.destination(base)
        # The mode `rewrite` promises to make no temporary object.
        parallel = base is None and options.append_mode is not AppendMode.REWRITE and options.parallel_uploads
        info = await self._commit.send(concatenate(store, to, [base] if base else [], data, parallel))
        if base:
            if len(store.rewritten) >= _MOST_OBJECTS_COUNTED and to.path not in store.rewritten:
                store.rewritten.clear()
            store.rewritten[to.path] = store.rewritten.get(to.path, 0) + base.size
        return info


class Compose(_Signed):
    """The new bytes go up as temporary objects, and the service joins them to the old."""

    counter = "appends_by_compose"

    def __init__(self, commit: SignedCommit) -> None:
        super().__init__(commit)
        self._upload: Upload | None = None
        self._parts: list[ObjectInfo] = []
        self._parts_suit: object = None
        self._last_base: int | None = None

    async def attempt(self, base: ObjectInfo | None, data: Payload, *, fresh: bool) -> ObjectInfo:
        assert base is not None
        store, to = self._store, self._commit.destination(base)
        if to.fields.get("storageClass", base.storage_class) != base.storage_class:
            raise ValueError(f"{str(to.path)!r}: compose cannot change the class from {base.storage_class}")
        # The parts survive a conflict. But if it was not the object that changed, it may be they that are gone.
        suit = base.storage_class, to.encryption, to.acl, data
        if suit != self._parts_suit or base.generation == self._last_base:
            await self.close()
            self._upload = Upload(store, to, True, data.size)
            self._parts, self._parts_suit = await self._upload.as_parts(data, MAX_COMPOSE_SOURCES - 1), suit
        self._last_base = base.generation
        sources = [await committing.with_checksum(store, base), *self._parts]
        return await self._commit.send(composite.compose(store, to, sources, consume=not self._options.keep_versions))

    async def close(self) -> None:
        upload, self._upload, self._parts_suit = self._upload, None, None
        if upload:
            await upload.close()


class Group(Strategy):
    """The new bytes join the object's queue in the bucket, from which any process may commit them."""

    counter = "appends_by_compose"

    def __init__(self, appender: Appender) -> None:
        self._appender = appender
        self._tail: QueuedTail | None = None

    @property
    def in_doubt(self) -> bool:
        return bool(self._tail and self._tail.offered)

    def suits(self, base: ObjectInfo, size: int) -> bool:
        """Another writer's commit cannot change the key for us, or test a precondition of ours."""
        appender = self._appender
        same_key = bool(base.key_sha256) or appender.encryption(base) == base.kms_key_name
        plain = same_key and not appender.replaces and appender.required is None
        return plain and can_queue(base, appender.options, appender.store.options.temp_prefix, size)

    async def attempt(self, base: ObjectInfo | None, data: Payload, *, fresh: bool) -> ObjectInfo:
        assert base is not None
        store, failures = self._appender.store, 0
        while True:
            await self.close()
            self._tail = QueuedTail(store, self._appender.options, base, data, fresh=fresh and not failures)
            try:
                if merged := await self._tail.merge():
                    return merged
                raise failure(ConflictError, base.path, "The object's queue has ended")
            except (SessionLost, ChecksumError) as error:
                if self.in_doubt or (failures := failures + 1) >= CHECKSUM_ATTEMPTS:
                    raise
                await wait_to_restart(store, failures if isinstance(error, SessionLost) else 0)

    async def settle(self) -> ObjectInfo | None:
        assert self._tail is not None
        return await self._tail.merge()

    async def close(self) -> None:
        tail, self._tail = self._tail, None
        if tail:
            await tail.remove()
