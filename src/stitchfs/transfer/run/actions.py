"""Carrying out one step."""

from __future__ import annotations

import errno
import os
import time
import types
from collections.abc import Generator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, failure
from stitchfs.ops.progress import Progress
from stitchfs.ops.write import copy
from stitchfs.options.spelling import spelled
from stitchfs.runtime.tasks import Work
from stitchfs.runtime.threads import on_disk_thread
from stitchfs.transfer import preserving
from stitchfs.transfer.backends.cloud import Cloud, path_of
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.backends.streams import STDOUT
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import compare
from stitchfs.transfer.plan.steps import (
    EXISTS,
    LISTED,
    NEWER,
    NOT_A_FILE,
    NOT_LOGGED,
    SAME,
    Copy,
    Logged,
    Result,
    Status,
)
from stitchfs.transfer.run import routes

_MOST_RESTARTS = 5
_LARGEST_SMALL_FILE = 128 * 1024
_QUICK_SECONDS = 0.002  # what a quick disk takes for a small file
_SPARE_SECONDS = 0.2  # how far it may fall behind that


class Executor:
    """Chooses the thread for each step. A file that is large, or on a slow disk, is copied beside the others.

    Small files stay on the caller's thread, because more threads would only slow a quick disk down.
    """

    def __init__(self, job: Job, jobs: int) -> None:
        self._job = job
        self._jobs = jobs
        self._spare = _SPARE_SECONDS

    async def execute(self, step: Copy, progress: Progress | None = None) -> Result:
        work = partial(_result_of, self._job, step, progress)
        if self._jobs == 1 or step.one_at_a_time:
            return await work()
        if not self._job.streamed_sources:  # whose plan blocks this thread while it waits for a source
            if isinstance(step.source_backend, Cloud) and isinstance(step.destination_backend, Cloud):
                return await work()
            small = step.item.is_folder or (step.item.size is not None and step.item.size <= _LARGEST_SMALL_FILE)
            if small and self._spare > 0:
                return await self._timed(work())
        return await on_disk_thread(work)

    @types.coroutine
    def _timed(self, work: Work[Result]) -> Generator[Any, None, Result]:
        """Time what a step does between its waits, which for a small file is mostly the disk's work."""
        self._spare = min(self._spare + _QUICK_SECONDS, _SPARE_SECONDS)
        while True:
            started = time.monotonic()
            try:
                awaited = work.send(None)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            finally:
                self._spare -= time.monotonic() - started
            yield awaited


async def _result_of(job: Job, step: Copy, progress: Progress | None) -> Result:
    started = time.time()
    try:
        result = await _execute_on_live_source(job, step, _ByteCounter(progress))
    except Exception as error:
        try:
            result = await _recover(job, step, error) or step.failed(error)
        except OSError:
            result = step.failed(error)
    result.started = started
    return result


def _success(job: Job) -> Status:
    return Status.MOVED if job.move else Status.APPENDED if job.append else Status.COPIED


async def _execute_on_live_source(job: Job, step: Copy, counter: _ByteCounter) -> Result:
    """An object that has been replaced since it was listed is copied as it is now."""
    for _ in range(_MOST_RESTARTS):
        try:
            return await _execute(job, step, counter)
        except (FileNotFoundError, ObjectChangedError) as error:
            can_restart = not job.append and not (counter.size and step.destination_backend is STDOUT.backend)
            if not (can_restart and (live := await _replacement(job, step, error))):
                raise
        if job.filter and job.filter.limits and not job.filter.limits.allow(live):
            return step.result(Status.SKIPPED, reason="it was replaced by an object that the filters leave out")
        step.item = live
        counter.restart()
    return await _execute(job, step, counter)


async def _replacement(job: Job, step: Copy, error: OSError) -> Item | None:
    source, item, changed = step.source_backend, step.item, isinstance(error, ObjectChangedError)
    if not isinstance(source, Cloud) or item.generation or item.is_folder:
        return None
    # A move may have made its copy by now. And an object that was never seen is simply missing.
    if job.move if changed else not item.info:
        return None
    live = await source.store.bucket(path_of(item)).stat_if_exists(path_of(item))
    if live is None or (item.info and item.info.generation == live.generation):
        return None
    return Item(item.name, live.size, live)


async def _execute(job: Job, step: Copy, counter: _ByteCounter) -> Result:
    source, destination = step.source_backend, step.destination_backend
    if job.check:
        assert step.existing
        why = await compare.difference(step, step.existing, counter)
        return step.result(Status.DIFFERENT, reason=why) if why else step.result(Status.MATCHED, step.item.size or 0)
    if _is_own_destination(job, step):
        return step.result(Status.SKIPPED, reason=SAME)
    if step.logged is not None and await _is_logged(job, step, step.logged):
        return step.result(Status.SKIPPED, reason=LISTED)
    if step.existing and await compare.same_contents(source, step.item, destination, step.existing):
        return step.result(Status.UNCHANGED)
    if job.keep_newer and await _has_newer_destination(step):
        return step.result(Status.SKIPPED, reason=NEWER)
    if not step.item.is_folder:
        await _check_possible(job, step)
    if job.dry_run:
        return await _dry_run(job, step)
    if source == destination == LOCAL:
        await LOCAL.prepare(step.name, step.named, LOCAL.folder_modes(step.item.name, step.levels))
    else:
        await destination.prepare(step.name, step.named)
    if step.item.is_folder:
        await _make_folder(job, step)
        return step.result(_success(job))
    if isinstance(source, Cloud) and job.move:
        step.item = await source.with_checksum(step.item)
    elif isinstance(source, Cloud) and job.keeps_attributes:
        step.item = await source.pinned(step.item)
    return step.result(_success(job), await _transfer(job, step, counter))


async def _transfer(job: Job, step: Copy, counter: _ByteCounter) -> int:
    """Returns the size. Every route verifies the copy before it returns."""
    source, item, destination = step.source_backend, step.item, step.destination_backend
    if isinstance(source, Cloud) and isinstance(destination, Cloud) and not job.append:
        return await _between_buckets(job, destination, step, counter)
    attributes = preserving.to_keep(job, item, on_disk=destination == LOCAL)
    if isinstance(source, Cloud) and destination == LOCAL:
        await routes.download(job, source, step, attributes, counter)
    elif job.compresses(item.name):
        await routes.upload_compressed(job, step, attributes, counter)
    elif source == LOCAL and isinstance(destination, Cloud) and not job.append:
        counter.size = await routes.upload(job, destination, step, attributes, counter)
    else:
        counter.set_size(item.size)
        async with aclosing(source.read(item, counter)) as chunks:
            await destination.write(step.name, chunks, job, attributes)
    if job.move:
        if item.info and item.info.crc is None:
            raise failure(
                ChecksumError,
                step.source,
                "It was copied but not removed, because it has no CRC32C with which to verify the copy",
            )
        await source.remove(item)
    return counter.size


async def _check_possible(job: Job, step: Copy) -> None:
    source, destination = step.source_backend, step.destination_backend
    if destination == LOCAL and os.path.isdir(step.name):
        raise failure(IsADirectoryError, step.name, "A folder of this name is in the way")
    if destination == LOCAL and job.exclusive and os.path.lexists(step.name):
        raise failure(FileExistsError, step.name, "File exists")
    if isinstance(source, Cloud) and isinstance(destination, Cloud):
        if job.compresses(step.item.name):
            raise failure(
                OSError, step.source, "Only uploads can be compressed, not copies between buckets", errno.EINVAL
            )
        if job.append:
            await _check_stays_encrypted(job, source, step)


async def _check_stays_encrypted(job: Job, cloud: Cloud, step: Copy) -> None:
    """Appended bytes get their destination's encryption, which may be none."""
    keys = cloud.store.client.keys
    if keys.held and not (keys.default or job.write.kms_key_name):
        if (info := (await cloud.with_checksum(step.item)).info) and info.key_sha256:
            cause = (
                f"It has a customer-supplied key. To append it and keep it encrypted, pass {spelled('encryption_key')}"
            )
            raise failure(PermissionError, step.source, cause)


async def _between_buckets(job: Job, cloud: Cloud, step: Copy, counter: _ByteCounter) -> int:
    item, target = step.item, path_of(step.name)
    if job.move and item.info and item.generation is None:
        size = (await copy.move(cloud.store, item.info, target, job.write)).size
    else:
        size = (await copy.copy(cloud.store, item.info or path_of(item), target, job.write, moving=job.move)).size
        if job.move:
            await cloud.remove(item)
    counter.set_size(size)
    counter.relative_update(size)
    return size


async def _make_folder(job: Job, step: Copy) -> None:
    marker = step.item.info
    if marker and marker.size and isinstance(step.destination_backend, Cloud) and path_of(step.name).key:
        await _between_buckets(job, step.destination_backend, step, _ByteCounter(None))
        return
    await step.destination_backend.make_folder(step.name)


def _is_own_destination(job: Job, step: Copy) -> bool:
    if step.source_backend != step.destination_backend:
        return False
    if step.destination_backend == LOCAL:
        return os.path.exists(step.name) and os.path.samefile(step.item.name, step.name)
    # Copying an object onto itself is how its fields or key are changed, or an old generation restored.
    cloud = step.destination_backend
    changes = isinstance(cloud, Cloud) and (
        job.write.changes_fields or step.item.generation or cloud.store.client.keys.default
    )
    return step.item.name == step.name and not (changes and not (job.move or job.append))


async def _is_logged(job: Job, step: Copy, logged: Logged) -> bool:
    """Also takes the fingerprint, before the source is read, so that a change during the copy shows next time."""
    try:
        if isinstance(step.source_backend, Cloud):
            step.item = await step.source_backend.pinned(step.item)
    except FileNotFoundError:
        if logged == NOT_LOGGED:
            raise
        return True  # it has gone since, as after a move
    step.fingerprint = await compare.fingerprint(job, step)
    return not job.move and compare.is_logged(step, logged)


async def _has_newer_destination(step: Copy) -> bool:
    if step.item.is_folder:
        return False
    if isinstance(step.source_backend, Cloud):
        step.item = await step.source_backend.pinned(step.item)
    try:
        existing = await step.destination_backend.look(step.name)
    except FileNotFoundError:
        return False
    return not existing.is_folder and compare.is_newer(existing, step.item)


async def _dry_run(job: Job, step: Copy) -> Result:
    """Fails as the real step would, as far as that shows without a write."""
    source, destination = step.source_backend, step.destination_backend
    await destination.check_destination(step.name, step.named)
    if step.item.is_folder:
        return step.result(_success(job))
    if isinstance(source, Cloud):
        step.item = await source.pinned(step.item)
    if job.write.if_generation_match is not None:
        with suppress(PermissionError):
            await _check_precondition(step, job.write.if_generation_match)
    await source.check_source(step.item, job)
    return step.result(_success(job), step.item.size or 0)


async def _check_precondition(step: Copy, generation: int) -> None:
    try:
        existing = await step.destination_backend.look(step.name)
    except FileNotFoundError:
        existing = None
    if not generation and existing and not existing.is_folder:
        raise failure(FileExistsError, step.destination, "File exists")
    if generation and not (existing and existing.info and existing.info.generation == generation):
        raise failure(ConflictError, step.destination, f"Its live generation is not {generation}")


async def _recover(job: Job, step: Copy, error: Exception) -> Result | None:
    """Some errors mean that there was nothing to do."""
    source, item = step.source_backend, step.item
    if isinstance(error, FileExistsError) and job.keep_existing:
        return step.result(Status.SKIPPED, reason=EXISTS)
    assumed = isinstance(source, Cloud) and not (item.info or item.is_folder)
    if isinstance(error, FileNotFoundError) and assumed and await source.is_folder(item.name):
        return Result(Status.SKIPPED, step.source + "/", step.destination, reason=NOT_A_FILE)
    if job.cluster_run and isinstance(error, FileExistsError | FileNotFoundError | ConflictError | ObjectChangedError):
        # A worker that was lost may have done it.
        if item.size is not None and (existing := await step.destination_backend.look(step.name)).size == item.size:
            if await compare.same_contents(source, item, step.destination_backend, existing):
                if job.move:
                    await source.remove(item)
                return step.result(_success(job), item.size)
    return None


class _ByteCounter:
    """A `Progress` that adds up one file's bytes, and passes each on once."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._reported = 0
        self.size = 0

    def restart(self) -> None:
        self.size = 0

    def set_size(self, size: int | None) -> None:
        if self._progress:
            self._progress.set_size(size)

    def relative_update(self, inc: int) -> None:
        self.size += inc
        if self._progress and (more := self.size - self._reported) > 0:
            self._reported = self.size
            self._progress.relative_update(more)
