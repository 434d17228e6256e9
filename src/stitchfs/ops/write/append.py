"""Adding bytes to the end of an object: whole, once, and whatever other writers do meanwhile."""

from __future__ import annotations

import errno
import logging
from contextlib import closing
from datetime import UTC, datetime

from stitchfs import metrics
from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, Refused, failure
from stitchfs.gcs.bucket import MAX_COMPOSE_SOURCES, SessionLost
from stitchfs.gcs.keyring import can_compose
from stitchfs.gcs.resources import Attempts, Destination, ObjectInfo, is_gzip
from stitchfs.http.messages import Transient
from stitchfs.http.payload import Payload
from stitchfs.http.retry import CHECKSUM_ATTEMPTS, jitter
from stitchfs.ops.progress import Meter
from stitchfs.ops.read.following import added_bytes
from stitchfs.ops.read.reader import Block, StoredReader
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.write import append_policy, commits, committing, composite, destinations
from stitchfs.ops.write.composite import Parts
from stitchfs.ops.write.streaming import Stream, wait_to_restart
from stitchfs.ops.write.temporaries import ComposeEligibility, compose_eligibility
from stitchfs.options import AppendMode, WriteOptions
from stitchfs.options.keys import Encryption
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task, shielded
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_background

logger = logging.getLogger("stitchfs")

_HINT_FROM = 32 * 2**20


def append(store: Store, path: ObjectPath, options: WriteOptions, data: Payload) -> ObjectInfo:
    with closing(Appender(store, path, options)) as appender:
        appender.look()
        with closing(Publication(appender, data)) as publication:
            return publication.publish()


class Appender:
    """What one writer's publications share: the last generation seen, and clean-up still under way."""

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions) -> None:
        self.store = store
        self.path = destinations.writable(path)
        self.options = options
        self.live: ObjectInfo | None = None
        self.own: ObjectInfo | None = None  # in mode `w`: the start of the file, which must still be there
        self.required = options.if_generation_match  # binds the first publication only
        self._eligibility: ComposeEligibility | None = None
        self._removals: list[Task[None]] = []

    def look(self) -> ObjectInfo | None:
        self.live = block_on(self.store.bucket(self.path).stat_if_exists(self.path))
        return self.live

    def check(self) -> None:
        """Refuse a generation that must not be appended to."""
        if not self._keeps_own_bytes():
            raise failure(ConflictError, self.path, "The part of the file that was already synced has been replaced")
        live, options = self.live, self.options
        if self.required not in (None, live.generation if live else 0):
            raise committing.conflict(Destination(self.path, if_generation=self.required))
        if live and live.storage_class == "RAPID":
            raise committing.zonal(self.path)
        if live:
            self.store.client.keys.require(live)
        # A writer that declares the encoding is giving stored bytes, as `raw` says.
        encoding = options.fields.get("contentEncoding")
        if live and live.size and encoding is not None and is_gzip(encoding) != live.gzip:
            cause = f"An append cannot change the encoding of the bytes that are there to {encoding!r}"
            raise failure(OSError, self.path, cause, errno.ENOTSUP)
        if live and live.gzip and not (options.raw or is_gzip(encoding)):
            cause = (
                "The object is gzip-encoded, and plain bytes at its end would make it unreadable; "
                "to append a gzip member, pass raw=True"
            )
            raise failure(OSError, self.path, cause, errno.ENOTSUP)

    def _keeps_own_bytes(self) -> bool:
        """Whether others have only appended since this writer last published. It may look again."""
        retries = self.store.client.retries(self.path)
        while (own := self.own) and (live := self.live) and live.generation != own.generation:
            if commits.only_appends_since(live, own):
                self.own = live
                break
            if not own.size:  # the CRC of no bytes proves nothing
                return len(commits.entries(live.metadata)) >= commits.MAX_ENTRIES
            try:
                if block_on(added_bytes(Snapshot.of(self.store, own), Snapshot.of(self.store, live))) is None:
                    return False
                self.own = live
            except ObjectChangedError:
                block_on(retries.wait(Transient("the object changes faster than it can be read")))
                self.look()
        return not self.own or self.live is not None

    def encryption(self, base: ObjectInfo | None) -> Encryption:
        asked = self.options.kms_key_name
        return self.store.client.keys.for_update(base, asked) if base else asked

    def strategy(self, base: ObjectInfo) -> AppendMode:
        if not can_compose(base, self.encryption(base)):  # only a rewrite can change the key
            return AppendMode.REWRITE
        mode = self.options.append_mode
        if mode is AppendMode.REWRITE and base.size >= _HINT_FROM and self.store.first_time("rewrite hint"):
            logger.warning(
                "Appending to %r uploads all its %d MiB again; append_mode='auto' would send only the new bytes",
                str(self.path),
                base.size >> 20,
            )
        if mode is not AppendMode.AUTO:
            return mode
        if not append_policy.might_compose(base):
            return AppendMode.REWRITE
        self._eligibility = self._eligibility or block_on(compose_eligibility(self.store, self.path))
        return append_policy.choose(base, *self._eligibility)

    def remove_later(self, parts: Parts) -> None:
        self._removals = [removal for removal in self._removals if not removal.done]
        self._removals.append(in_background(parts.temporaries.remove))

    def close(self) -> None:
        while self._removals:
            with shielded():
                block_on(self._removals.pop())


class Publication:
    """One run of bytes. After any failure `publish` can be called again, and it is still committed only once."""

    def __init__(self, appender: Appender, data: Payload) -> None:
        self._appender = appender
        self._store = appender.store
        self._path = appender.path
        self._data = data
        self._id = commits.new_id()
        self._sent: Destination | None = None  # the last commit tried
        self._strategy = AppendMode.REWRITE
        self._stale = False  # whether `appender.live` is older than our last attempt
        self._parts: Parts | None = None
        self._tail: list[ObjectInfo] = []
        self._tail_suits: tuple[str, Encryption] | None = None

    def publish(self) -> ObjectInfo:
        appender = self._appender
        try:
            info = self._publish()
        except (TimeoutError, ConnectionError, PermissionError) as error:
            if not (ours := self._recover(error)):
                raise
            info = ours
        finally:
            self._store.forget(self._path)
        appender.live, appender.own, appender.required = info, appender.own and info, None
        if self._sent:
            metrics.count(self._store.client.metrics, f"appends_by_{self._strategy}")
        return info

    def close(self) -> None:
        if self._parts:
            self._appender.remove_later(self._parts)
        self._parts, self._tail, self._tail_suits = None, [], None

    def _publish(self) -> ObjectInfo:
        clock, timeout = self._store.client.clock, self._store.client.timeout
        conflicts = mishaps = 0
        deadline = None
        while True:
            if self._stale:
                before = self._appender.live
                live = self._appender.look()
                if self._sent and committing.is_committed(self._sent, live) and live:
                    return live
                if before and live and before.generation == live.generation:
                    self.close()  # if it was not the object that changed, it may be the tail that is gone
            self._appender.check()
            base = self._appender.live
            if base and not self._data.size:
                return base
            self._stale = True
            try:
                return self._commit(base)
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

    def _recover(self, error: OSError) -> ObjectInfo | None:
        return block_on(committing.recover(self._store, self._sent, error)) if self._sent else None

    def _commit(self, base: ObjectInfo | None) -> ObjectInfo:
        to = self._sent = self._destination(base)
        self._strategy = self._appender.strategy(base) if base else AppendMode.REWRITE
        if base and self._strategy is AppendMode.COMPOSE:
            return block_on(self._compose(base, to))
        try:
            return self._rewrite(base, to)
        except ChecksumError as error:
            raise _Damaged from error
        except Refused as error:
            raise block_on(committing.explained(self._store, self._path, error)) from None

    def _destination(self, base: ObjectInfo | None) -> Destination:
        options = self._appender.options
        if base:
            given = {} if self._appender.own else dict(options.fields)
            fields = append_policy.carried_over(base, given, datetime.now(UTC))
        else:
            fields = destinations.new_fields(self._path, options)
        generation = base.generation if base else 0
        fields["metadata"] = commits.recorded(fields.get("metadata", {}), generation, self._id)
        return Destination(
            self._path,
            fields,
            self._appender.encryption(base),
            options.acl,
            generation,
            base.metageneration if base else None,
            # An earlier request on this base may still be on its way.
            self._sent.attempts if self._sent and self._sent.attempts.maybe_committed else Attempts(),
        )

    def _rewrite(self, base: ObjectInfo | None, to: Destination) -> ObjectInfo:
        """The old bytes stream down and up again. A new object may go in parts, unless that is ruled out."""
        options = self._appender.options
        parallel = base is None and options.append_mode is not AppendMode.REWRITE and options.parallel_uploads
        with closing(Stream(self._store, to, parallel=parallel)) as stream:
            if base:
                with closing(StoredReader(Snapshot.of(self._store, base), Block())) as old:
                    while stream.size < base.size:
                        stream.write(old.block(stream.size, composite.PART_SIZE).data[:])
            for chunk in self._data.chunks():
                stream.write(chunk)
            return block_on(stream.finish())

    async def _compose(self, base: ObjectInfo, to: Destination) -> ObjectInfo:
        if to.fields.get("storageClass", base.storage_class) != base.storage_class:
            raise ValueError(f"{str(self._path)!r}: compose cannot change the class from {base.storage_class}")
        suits = (base.storage_class, to.encryption)
        if self._tail_suits != suits:  # the tail survives a conflict, unless the class or key has changed
            self.close()
            self._parts = Parts(self._store, self._path, *suits)
            self._tail = await self._parts.upload_all(self._data, Meter(None))
            await self._parts.fold(self._tail, MAX_COMPOSE_SOURCES - 1)
            self._tail_suits = suits
        sources = [await committing.with_checksum(self._store, base), *self._tail]
        return await composite.compose(self._store, to, sources, consume=not self._appender.options.keep_versions)


class _Damaged(Exception):
    """A rewrite met a checksum failure before its commit, so it can start again."""
