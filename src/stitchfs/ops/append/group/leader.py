"""The commits that write the record."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from stitchfs import metrics
from stitchfs.errors import ConflictError
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.append.group import policy
from stitchfs.ops.append.group.record import Record
from stitchfs.ops.append.policy import destination
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, composite
from stitchfs.options import WriteOptions
from stitchfs.options.writing import QUEUE_KEY
from stitchfs.paths import ObjectPath

_TRIES = 8


class Leader:
    """One writer's commits. Any number may lead at once: the precondition lets one through."""

    def __init__(self, store: Store, options: WriteOptions) -> None:
        self._store = store
        self._options = options
        self._sent: list[tuple[int, str, Record]] = []  # the base, ID and record of each

    def has_merged(self, tail: str, live: ObjectInfo) -> bool:
        return any(tail in new.merged and commits.successor(live, base) == commit for base, commit, new in self._sent)

    async def commit(
        self, base: ObjectInfo, old: Record, new: Record, tails: list[ObjectInfo], *, stale: bool = False
    ) -> ObjectInfo | None:
        """Add `tails`, and replace the `old` record. Writers in other modes leave that as it is, and so the batch."""
        for _ in range(_TRIES):
            live = await self._store.bucket(base.path).stat_if_exists(base.path) if stale else base
            if not (live and policy.is_alike(live, base) and self._record(live) == old):
                break
            if merged := await self._compose(live, new, tails):
                return merged
            stale = True
        return None

    async def begin_record(self, path: ObjectPath) -> None:
        """Add no bytes. Until an object has a record, every append in another mode ends its queue."""
        for _ in range(_TRIES):
            live = await self._store.bucket(path).stat_if_exists(path)
            record = live and self._record(live)
            if not (live and record and record.queue.origin == live.generation and policy.has_room(live, record)):
                return
            if await self._compose(live, record, []):
                return

    async def _compose(self, base: ObjectInfo, record: Record, tails: list[ObjectInfo]) -> ObjectInfo | None:
        store, commit, fields = self._store, commits.new_group_id(), {"metadata": {QUEUE_KEY: str(record)}}
        to = destination(base.path, self._options, base, fields, store.client.keys, commit)
        to = replace(to, encryption=store.client.keys.require(base) or base.kms_key_name)  # as the tails have
        sources = [await committing.with_checksum(store, source) for source in (base, *tails)]
        self._sent.append((base.generation, commit, record))
        with suppress(ConflictError, FileNotFoundError):
            return await composite.compose(store, to, sources, consume=not self._options.keep_versions)
        metrics.count(store.client.metrics, "conflicts")
        return None

    def _record(self, live: ObjectInfo) -> Record | None:
        return Record.of(live, self._store.options.temp_prefix)
