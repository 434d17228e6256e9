"""Carrying out one step."""

from __future__ import annotations

import os
from contextlib import suppress

from stitchfs.errors import ConflictError, ObjectChangedError, failure
from stitchfs.ops.progress import Progress
from stitchfs.ops.write import copy
from stitchfs.transfer.backends.cloud import Cloud, path_of
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import compare
from stitchfs.transfer.plan.steps import NOT_A_FILE, SAME, Copy, Result, Status
from stitchfs.transfer.run import routes


def carry_out(job: Job, step: Copy, progress: Progress | None = None) -> Result:
    try:
        return _carry_out(job, step, _Tally(progress))
    except Exception as error:
        try:
            return _reconsidered(job, step, error) or step.failed(error)
        except OSError:
            return step.failed(error)


def success(job: Job) -> Status:
    return Status.MOVED if job.move else Status.APPENDED if job.append else Status.COPIED


def _carry_out(job: Job, step: Copy, tally: _Tally) -> Result:
    origin, end = step.origin, step.end
    if _is_own_destination(job, step):
        return step.result(Status.SKIPPED, reason=SAME)
    if step.rival and compare.same_contents(origin, step.item, end, step.rival):
        return step.result(Status.UNCHANGED)
    if job.dry_run:
        return _rehearsed(job, step)
    end.prepare(step.name, step.named)
    if step.item.is_folder:
        _make_folder(job, step)
        return step.result(success(job))
    if end == LOCAL and os.path.isdir(step.name):
        raise failure(IsADirectoryError, step.name, "A folder has the name that a file needs")
    if end == LOCAL and job.exclusive and os.path.lexists(step.name):
        raise failure(FileExistsError, step.name, "File exists")
    if isinstance(origin, Cloud) and (job.move or job.keep_mtime):
        step.item = origin.pinned(step.item)
    return step.result(success(job), _transfer(job, step, tally))


def _transfer(job: Job, step: Copy, tally: _Tally) -> int:
    """Returns the size. Every route verifies the copy before it returns."""
    origin, item, end = step.origin, step.item, step.end
    if isinstance(origin, Cloud) and isinstance(end, Cloud) and not job.append:
        return _between_buckets(job, end, step, tally)
    mtime = compare.mtime_to_keep(job, item)
    if isinstance(origin, Cloud) and end == LOCAL:
        routes.download(job, origin, step, mtime, tally)
    elif origin == LOCAL and isinstance(end, Cloud) and not job.append:
        tally.size = routes.upload(job, end, step, mtime, tally)
    else:
        tally.set_size(item.size)
        with end.receive(step.name, job, mtime) as write:
            origin.send(item, write, tally)
    if job.move:
        origin.remove(item)
    return tally.size


def _between_buckets(job: Job, cloud: Cloud, step: Copy, tally: _Tally) -> int:
    item, target = step.item, path_of(step.name)
    if job.move and item.info and item.generation is None:
        size = copy.move(cloud.store, item.info, target, job.write).size
    else:
        size = copy.copy(cloud.store, item.info or path_of(item), target, job.write).size
        if job.move:
            cloud.remove(item)
    tally.set_size(size)
    tally.relative_update(size)
    return size


def _make_folder(job: Job, step: Copy) -> None:
    marker = step.item.info
    if marker and marker.size and isinstance(step.end, Cloud) and path_of(step.name).key:
        _between_buckets(job, step.end, step, _Tally(None))
        return
    step.end.make_folder(step.name)


def _is_own_destination(job: Job, step: Copy) -> bool:
    if step.origin != step.end:
        return False
    if step.end == LOCAL:
        return os.path.exists(step.name) and os.path.samefile(step.item.name, step.name)
    # Copying an object onto itself is how its fields are changed, or an old generation restored.
    purposeful = not (job.move or job.append) and (job.write.changes_fields or step.item.generation)
    return step.item.name == step.name and not (purposeful and isinstance(step.end, Cloud))


def _rehearsed(job: Job, step: Copy) -> Result:
    if isinstance(step.origin, Cloud) and not step.item.is_folder:
        step.item = step.origin.pinned(step.item)
    if job.exclusive and not step.item.is_folder:
        with suppress(FileNotFoundError, PermissionError):
            if not step.end.look(step.name).is_folder:
                raise failure(FileExistsError, step.destination, "File exists")
    return step.result(success(job), step.item.size or 0)


def _reconsidered(job: Job, step: Copy, error: Exception) -> Result | None:
    """Some errors mean that there was nothing to do."""
    origin, item = step.origin, step.item
    if isinstance(error, FileExistsError) and job.keep_existing:
        return step.result(Status.SKIPPED, reason="it exists")
    assumed = isinstance(origin, Cloud) and not (item.info or item.is_folder)
    if isinstance(error, FileNotFoundError) and assumed and origin.is_folder(item.name):
        return Result(Status.SKIPPED, step.source + "/", step.destination, reason=NOT_A_FILE)
    if job.cluster_run and isinstance(error, FileExistsError | FileNotFoundError | ConflictError | ObjectChangedError):
        # A worker that was lost may have done it.
        if item.size is not None and (rival := step.end.look(step.name)).size == item.size:
            if compare.same_contents(origin, item, step.end, rival):
                if job.move:
                    origin.remove(item)
                return step.result(success(job), item.size)
    return None


class _Tally:
    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self.size = 0

    def set_size(self, size: int | None) -> None:
        if self._progress:
            self._progress.set_size(size)

    def relative_update(self, inc: int) -> None:
        self.size += inc
        if self._progress:
            self._progress.relative_update(inc)
