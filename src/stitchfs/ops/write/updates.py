"""Changing an object in place: in memory or in a local file, and committed only over the generation that was read."""

from __future__ import annotations

import errno
import itertools
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace

from stitchfs.errors import ConflictError, ObjectChangedError, failure
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.payload import FileSpan, Payload
from stitchfs.http.retry import jitter
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import TemporaryTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.threads import hand_over

_LONGEST_PAUSE = 2.0


async def update(
    store: Store, path: ObjectPath, options: WriteOptions, change: Callable[[bytes | None], Awaitable[bytes]]
) -> bytes:
    """Commit `change` of the object's bytes exactly once. It is tried again for as long as other writers commit."""
    path, clock = destinations.writable(path), store.client.clock
    seen, since = None, clock.now()
    for conflicts in itertools.count():
        base = await store.bucket(path).stat_if_exists(path)
        _check_encoding(base, options)
        if (base and (base.generation, base.size)) != seen:
            seen, since = base and (base.generation, base.size), clock.now()
        elif clock.now() - since > store.client.timeout:
            break
        try:
            old = await Snapshot.of(store, base).read(0, base.size) if base else None
        except ObjectChangedError:
            pass
        else:
            new = await change(old)
            if (new == old and not options.changes_fields) or await _replace(store, path, base, options, new):
                return new
        await clock.sleep(jitter(0, min(0.05 * 2 ** min(conflicts, 8), _LONGEST_PAUSE)))
    raise failure(TimeoutError, path, f"The object took no write for {store.client.timeout:g} s")


async def _replace(store: Store, path: ObjectPath, base: ObjectInfo | None, options: WriteOptions, new: bytes) -> bool:
    """False if the write was certainly not committed, and never will be."""
    to, retries = None, store.client.retries(path)
    while True:
        try:
            # While a write waits for the name to be free, others would commit, and push ours off the commit list.
            to = to or replace(await _over(store, path, base, options, inherit=True), busy_is_conflict=True)
            await committing.commit(store, to, upload.send(store, to, Payload([new]), options.parallel_uploads))
            return True
        except (ConflictError, FileExistsError):
            if not (to and to.attempts.maybe_committed):
                return False
            live = await store.bucket(path).stat_if_exists(path)
            if live and base and live.generation == base.generation and live.metageneration != base.metageneration:
                return False  # only the fields have changed, which no request of ours would get past
        await retries.wait(Transient("the name is busy"))


async def _over(
    store: Store, path: ObjectPath, base: ObjectInfo | None, options: WriteOptions, *, inherit: bool
) -> Destination:
    if not (base and inherit):
        return destinations.plan(path, replace(options, if_generation_match=base.generation if base else 0))
    await store.bucket(path).freeze(base)
    return destinations.change(base, options, store.client.keys)


def _check_encoding(base: ObjectInfo | None, options: WriteOptions) -> None:
    if base and base.gzip and not options.raw:
        cause = "The object is gzip-encoded, so it can be updated only as stored bytes, with raw=True"
        raise failure(OSError, base.path, cause, errno.ENOTSUP)


class Staging:
    """The local copy behind a file in a mode with a `+`."""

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
        if self._inherit:
            _check_encoding(base, options)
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
        await hand_over(self._discard)  # after a finaliser's `close`, which may not have run yet

    async def _discard(self) -> None:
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
        options, descriptor = self._options, self.file.fileno()
        payload = Payload([FileSpan(descriptor, str(self._path), 0, os.fstat(descriptor).st_size)])
        to = await _over(self._store, self._path, self.info, options, inherit=self._inherit)
        try:
            return await committing.commit(
                self._store, to, upload.send(self._store, to, payload, options.parallel_uploads)
            )
        finally:
            if to.attempts.maybe_committed:
                self._unanswered.append(to)
