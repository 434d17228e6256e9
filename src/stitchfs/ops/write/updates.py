"""Changing an object in place: staged in a local file, and committed only over the generation it began as."""

from __future__ import annotations

import errno
import os
from dataclasses import replace
from datetime import UTC, datetime

from stitchfs.errors import ConflictError, ObjectChangedError, failure
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.payload import FileSpan, Payload
from stitchfs.ops.namespace import tree
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import append_policy, commits, committing, destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on


class Staging:
    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, mode: str) -> None:
        """`mode` is `r`, `w`, `a` or `x`, as in front of the `+`."""
        self._store = store
        self._path = destinations.writable(path)
        self._options = options
        self._inherit = mode in "ra"
        self._unanswered: list[Destination] = []  # failed syncs over `info` that may have been committed, or may yet
        retries = store.client.retries(path)
        while True:
            try:
                self._open(mode)
                return
            except ObjectChangedError:  # nothing has been read yet, so the newer object will do
                try:
                    block_on(retries.wait(Transient("the object changes faster than it can be read")))
                except TimeoutError as error:
                    raise failure(ConflictError, path, str(error.strerror)) from None

    def _open(self, mode: str) -> None:
        store, path, options = self._store, self._path, self._options
        self.info = base = block_on(store.bucket(path).stat_if_exists(path))
        if base is None and mode == "r":
            raise tree.not_found(path)
        if options.if_generation_match not in (None, base.generation if base else 0):
            raise committing.conflict(Destination(path, if_generation=options.if_generation_match))
        if base and self._inherit and base.gzip and not options.raw:
            cause = "The object is gzip-encoded, so it can be updated only as stored bytes, with raw=True"
            raise failure(OSError, path, cause, errno.ENOTSUP)
        self.target = TemporaryTarget()
        self.file = self.target.file
        try:
            if base and self._inherit:
                block_on(Snapshot.of(store, base).fill(self.target))
        except BaseException:
            self.file.close()
            raise
        self.changed = not (base and self._inherit)

    def sync(self) -> None:
        if not self.changed:
            return
        self._adopt_earlier_sync()
        try:
            self.info = self._upload()
        except (ConflictError, FileExistsError) as error:
            if self._adopt_earlier_sync():  # it was committed late
                self.sync()
                return
            if isinstance(error, ConflictError) or self._options.if_generation_match == 0:
                raise
            raise failure(ConflictError, self._path, "Another writer created the object meanwhile") from None
        self.changed, self._inherit, self._unanswered = False, True, []

    def _adopt_earlier_sync(self) -> bool:
        """Build on a sync that failed but was committed, rather than take it for another writer's change."""
        for to in self._unanswered:
            if live := block_on(committing.recover(self._store, to)):
                self.info, self._inherit, self._unanswered = commits.as_committed(live, to), True, []
                return True
        return False

    def _upload(self) -> ObjectInfo:
        base, options = self.info, self._options
        if base and self._inherit:
            block_on(self._store.bucket(self._path).freeze(base))
            options = replace(
                options,
                fields=append_policy.carried_over(base, dict(options.fields), datetime.now(UTC)),
                if_metageneration_match=base.metageneration,
            )
        options = replace(options, if_generation_match=base.generation if base else 0)
        descriptor = self.file.fileno()
        payload = Payload([FileSpan(descriptor, str(self._path), 0, os.fstat(descriptor).st_size)])
        to = destinations.plan(self._path, options)
        if base and self._inherit:
            to = destinations.inheriting(to, base, self._store.client.keys)
        try:
            return block_on(upload.to_destination(self._store, to, payload, options.parallel_uploads))
        finally:
            if to.attempts.maybe_committed:
                self._unanswered.append(to)

    def close(self) -> None:
        with self.file:
            self.sync()

    def discard(self) -> None:
        self.file.close()
