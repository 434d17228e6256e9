"""Running a plan: copies first, many at once, and only then whatever is to be removed."""

from __future__ import annotations

import pickle
import tempfile
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import IO, Any

from stitchfs.ops.namespace import delete
from stitchfs.ops.progress import Progress
from stitchfs.options.filesystem import USUAL_JOBS
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.iterators import Items, chain, for_each, take
from stitchfs.runtime.system import in_temporary_folder, most_open_files
from stitchfs.runtime.tasks import gather, let_others_run
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.cloud import Cloud, path_of
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import local_names
from stitchfs.transfer.plan.steps import (
    LISTED,
    CarryOut,
    Cleanup,
    Copy,
    Delete,
    Prune,
    Report,
    Result,
    Status,
    Step,
    failed,
)
from stitchfs.transfer.run import actions

_MAX_PLANNED_AHEAD = 50_000
_STRIDE = 1000


class Watcher:
    """Told of work before its result is known, on the thread that runs the plan. This one does nothing."""

    wants_totals = False

    def planned(self, files: int, size: int, complete: bool) -> None:
        """The totals so far."""

    def watch(self, step: Copy) -> AbstractContextManager[Progress | None]:
        """The `Progress` is called on the thread that does the step."""
        return nullcontext()

    def done_elsewhere(self, step: Copy, result: Result) -> None:
        """In place of `watch`, for a step that a cluster has done."""


async def run(
    job: Job,
    plan: AsyncIterable[Step],
    report: Report,
    jobs: int | None,
    watcher: Watcher | None = None,
    client: Any = None,
) -> None:
    """Report a result for every file, as they come."""
    watcher, jobs = watcher or Watcher(), min(jobs or USUAL_JOBS, most_open_files())
    steps, executor = plan if job.check else local_names.checked(job, plan), actions.Executor(job, jobs)
    on_cluster = client is not None and not job.dry_run
    clean, unmoved = True, set()
    emptied: list[Prune] = []
    cleanups: list[Cleanup] = []

    def record(result: Result) -> None:
        nonlocal clean
        clean &= result.status is not Status.FAILED
        if job.move and result.is_folder and result.status is not Status.MOVED:
            unmoved.add(result.source)
        report(result)

    def record_from_cluster(step: Copy, result: Result) -> None:
        watcher.done_elsewhere(step, result)
        record(result)

    async def copy(step: Copy) -> None:
        with watcher.watch(step) as progress:
            result = await executor.execute(step, progress)
        record(result)

    async def copies() -> Items[Copy]:
        async for step in _counted(steps, watcher) if watcher.wants_totals else steps:
            check_cancelled()
            if isinstance(step, Result):
                record(step)
                await let_others_run()
            elif isinstance(step, Delete):
                deletes.add(step)
            elif isinstance(step, Prune):
                emptied.append(step)
            elif isinstance(step, Cleanup):
                cleanups.append(step)
            else:
                # A marker that holds bytes goes only by being moved as an object.
                if job.move and step.item.is_folder and not (step.item.info and step.item.info.size):
                    emptied.append(Prune(step.source_backend, step.item))
                if step.one_at_a_time and not on_cluster:
                    await copy(step)
                else:
                    yield step

    with closing(_PendingDeletes()) as deletes:
        if on_cluster:
            with delaying_forks():
                from stitchfs.transfer.run import cluster

            await cluster.run(job, copies(), jobs, client, record_from_cluster)
        else:
            await for_each(copy, copies(), jobs)
        if not job.dry_run:
            moved = [step for step in emptied if step.backend.show(step.item.name) not in unmoved]
            await _prune_all(moved, jobs, report)
        if clean:
            for cleanup in cleanups:
                cleanup.action()
            await deletes.delete(job, jobs, report)
        elif deletes.backend:
            report(Result(Status.IGNORED, None, reason="nothing was deleted, because something failed"))


async def append_all(
    job: Job, plan: AsyncIterable[Step], report: Report, cloud: Cloud, name: str, watcher: Watcher | None
) -> None:
    """Append several sources to one object in one commit, so that a rerun after a failure repeats none of them."""
    with delaying_forks():
        from stitchfs.ops.append.writer import append  # other copies start faster without it
        from stitchfs.ops.write.spool import Spool

    read: list[Result] = []
    complete = True

    def hold_back(result: Result) -> None:
        nonlocal complete
        if result.status is Status.APPENDED:
            read.append(result)
        else:
            complete &= result.status is Status.IGNORED or result.reason == LISTED
            report(result)

    with closing(Spool()) as spool:
        await run(replace(job, gather=spool.write), plan, hold_back, 1, watcher)
        if read and not complete:
            why = "nothing was appended, because a source failed"
            read = [replace(result, status=Status.SKIPPED, size=0, reason=why) for result in read]
            report(Result(Status.IGNORED, None, reason=why))
        elif read and not job.dry_run:
            try:
                await append(cloud.store, path_of(name), job.write, spool.payload())
            except (OSError, ValueError) as error:
                read = [failed(error, result.source, result.destination) for result in read]
    for result in read:
        report(result)


def with_manifest(path: str | None, job: Job, carry_out: CarryOut) -> CarryOut:
    """`carry_out`, skipping what the manifest at `path` lists as done. A bad manifest raises at once."""
    if path is None:
        return carry_out
    with delaying_forks():
        from stitchfs.transfer.manifest import Manifest

    return partial(Manifest(path, job).run, carry_out)


async def _counted(plan: AsyncIterable[Step], watcher: Watcher) -> Items[Step]:
    """Plan some way ahead of the work, so that the totals are known early."""
    ahead = deque[Step]()
    files = size = 0
    complete = False
    while ahead or not complete:
        if not complete and len(ahead) < _MAX_PLANNED_AHEAD:
            more = await take(plan, _STRIDE)
            items = [step.item for step in more if isinstance(step, Copy) and not step.item.is_folder]
            files, size = files + len(items), size + sum(item.size or 0 for item in items)
            complete = len(more) < _STRIDE
            watcher.planned(files, size, complete)
            ahead += more
        if ahead:
            yield ahead.popleft()


class _PendingDeletes:
    """What `sync` is to delete. The files wait on the disk, as there may be millions."""

    def __init__(self) -> None:
        self.backend: Backend | None = None
        self._files: IO[bytes] | None = None
        self._count = 0
        self._folders: list[Prune] = []

    def add(self, step: Delete) -> None:
        self.backend = step.backend
        if step.item.is_folder:
            self._folders.append(Prune(step.backend, step.item))
            return
        with in_temporary_folder():
            self._files = self._files or tempfile.TemporaryFile()  # noqa: SIM115 - `close` does
            pickle.dump(step.item, self._files)
        self._count += 1

    async def delete(self, job: Job, jobs: int, report: Report) -> None:
        async def report_object(path: ObjectPath, error: OSError | None) -> None:
            report(failed(error, path) if error else _deleted(str(path)))

        if (backend := self.backend) is None:
            return
        if isinstance(backend, Cloud) and not job.dry_run:
            await delete.remove(backend.store, chain(item.info for item in self._items() if item.info), report_object)
        else:
            for item in self._items():
                report(
                    _deleted(backend.show(item.name)) if job.dry_run else await _attempt(backend.remove, backend, item)
                )
        if not job.dry_run:
            await _prune_all(self._folders, jobs, report)

    def close(self) -> None:
        if self._files:
            with suppress(OSError):  # nobody will read what is still buffered
                self._files.close()

    def _items(self) -> Iterator[Item]:
        if self._files:
            with in_temporary_folder():
                self._files.seek(0)
            yield from (pickle.load(self._files) for _ in range(self._count))


async def _prune_all(folders: list[Prune], jobs: int, report: Report) -> None:
    """Deepest first. Only failures are reported."""

    def height(step: Prune) -> int:
        return -step.item.name.count("/")

    async def prune(step: Prune) -> None:
        if (result := await _attempt(step.backend.prune, step.backend, step.item)).error:
            report(result)

    limit = 1 if any(step.backend.one_at_a_time for step in folders) else jobs
    for _, level in groupby(sorted(folders, key=height), height):
        await gather(prune, list(level), limit)


async def _attempt(remove: Callable[[Item], Awaitable[None]], backend: Backend, item: Item) -> Result:
    try:
        await remove(item)
    except Exception as error:
        return failed(error, backend.show(item.name))
    return _deleted(backend.show(item.name))


def _deleted(name: str) -> Result:
    return Result(Status.DELETED, None, name)
