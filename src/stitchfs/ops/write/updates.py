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
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.threads import hand_over


class Staging:
    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, mode: str) -> None:
        """`mode` is `r`, `w`, `a` or `x`, as in front of the `+`."""
        self._store = store
        self._path = destinations.writable(path)
        self._options = options
        self._inherit = mode in "ra"
        self._unanswered: list[Destination] = []  # failed syncs over `info` that may have been committed, or may yet

    @classmethod
    async def open(cls, store: Store, path: ObjectPath, options: WriteOptions, mode: str) -> Staging:
        staging, retries = cls(store, path, options, mode), store.client.retries(path)
        while True:
            try:
                await staging._download(mode)
                return staging
            except ObjectChangedError:  # nothing has been read yet, so the newer object will do
                try:
                    await retries.wait(Transient("the object changes faster than it can be read"))
                except TimeoutError as error:
                    raise failure(ConflictError, path, str(error.strerror)) from None

    async def _download(self, mode: str) -> None:
        store, path, options = self._store, self._path, self._options
        self.info = base = await store.bucket(path).stat_if_exists(path)
        if base is None and mode == "r":
            raise failure(FileNotFoundError, path, "No such file or directory")
        if options.if_generation_match not in (None, base.generation if base else 0):
            raise committing.conflict(Destination(path, if_generation=options.if_generation_match))
        if base and self._inherit and base.gzip and not options.raw:
            cause = "The object is gzip-encoded, so it can be updated only as stored bytes, with raw=True"
            raise failure(OSError, path, cause, errno.ENOTSUP)
        self.target = TemporaryTarget()
        self.file = self.target.file
        try:
            if base and self._inherit:
                await Snapshot.of(store, base).fill(self.target)
        except BaseException:
            self.file.close()
            raise
        self.changed = not (base and self._inherit)

    async def sync(self) -> None:
        await hand_over(self._sync)  # where no interrupt can come between a commit and our note of it

    async def close(self) -> None:
        await hand_over(self._close)

    async def discard(self) -> None:
        self.file.close()

    async def _close(self) -> None:
        try:
            await self._sync()
        except Exception:
            self.file.close()
            raise
        self.file.close()

    async def _sync(self) -> None:
        if not self.changed:
            return
        await self._adopt_earlier_sync()
        try:
            self.info = await self._upload()
        except (ConflictError, FileExistsError) as error:
            if await self._adopt_earlier_sync():  # it was committed late
                await self._sync()
                return
            if isinstance(error, ConflictError) or self._options.if_generation_match == 0:
                raise
            raise failure(ConflictError, self._path, "Another writer created the object meanwhile") from None
        self.changed, self._inherit, self._unanswered = False, True, []

    async def _adopt_earlier_sync(self) -> bool:
        """Build on a sync that failed but was committed, rather than take it for another writer's change."""
        for to in self._unanswered:
            if live := await committing.recover(self._store, to):
                self.info, self._inherit, self._unanswered = commits.as_committed(live, to), True, []
                return True
        return False

    async def _upload(self) -> ObjectInfo:
        base, options = self.info, self._options
        if base and self._inherit:
            await self._store.bucket(self._path).freeze(base)
            options = replace(
                options,
                fields=destinations.carried_over(base, dict(options.fields), datetime.now(UTC)),
                if_metageneration_match=base.metageneration,
            )
        options = replace(options, if_generation_match=base.generation if base else 0)
        descriptor = self.file.fileno()
        payload = Payload([FileSpan(descriptor, str(self._path), 0, os.fstat(descriptor).st_size)])
        to = destinations.plan(self._path, options)
        if base and self._inherit:
            to = destinations.inheriting(to, base, self._store.client.keys)
        try:
            return await committing.commit(
                self._store, to, upload.send(self._store, to, payload, options.parallel_uploads)
            )
        finally:
            if to.attempts.maybe_committed:
                self._unanswered.append(to)
