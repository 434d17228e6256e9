"""Running a plan: copies first, many at once, and only then whatever is to be removed."""

from __future__ import annotations

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from itertools import groupby, islice
from typing import IO, Any

from stitchfs.ops.namespace import delete
from stitchfs.ops.progress import Progress
from stitchfs.options.filesystem import USUAL_JOBS
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.scratch import in_temporary_folder
from stitchfs.runtime.system import most_open_files
from stitchfs.runtime.tasks import as_completed, block_on
from stitchfs.runtime.threads import in_thread
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import local_names
from stitchfs.transfer.plan.steps import Cleanup, Copy, Delete, Prune, Result, Status, Step, failed
from stitchfs.transfer.run import actions
from stitchfs.transfer.run.disk_timer import DiskTimer

_MAX_PLANNED_AHEAD = 50_000
_STRIDE = 1000


class Watcher:
    """Hears of work before its result is known. This one does not listen."""

    wants_totals = False

    def planned(self, files: int, size: int, complete: bool) -> None:
        """The totals so far."""

    def watch(self, step: Copy) -> AbstractContextManager[Progress | None]:
        """Called on the thread that does the step."""
        return nullcontext()

    def done_elsewhere(self, step: Copy, result: Result) -> None:
        """In place of `watch`, for a step that a cluster has done."""


def run(
    job: Job, plan: Iterable[Step], jobs: int | None, watcher: Watcher | None = None, client: Any = None
) -> Generator[Result, None, None]:
    """A result for every file, as they come. Closing the generator stops the work."""
    watcher, jobs = watcher or Watcher(), min(jobs or USUAL_JOBS, most_open_files())
    plan = local_names.checked(job, plan)
    clean, emptied, unmoved = True, [], set()
    cleanups: list[Cleanup] = []
    with closing(_PendingDeletes()) as deletes:

        def copies() -> Generator[Copy | Result, None, None]:
            for step in _counted(plan, watcher) if watcher.wants_totals else plan:
                check_cancelled()
                if isinstance(step, Delete):
                    deletes.add(step)
                elif isinstance(step, Prune):
                    emptied.append(step)
                elif isinstance(step, Cleanup):
                    cleanups.append(step)
                else:
                    # A marker that holds bytes goes only by being moved as an object.
                    if job.move and isinstance(step, Copy) and step.item.is_folder:
                        if not (step.item.info and step.item.info.size):
                            emptied.append(Prune(step.source_backend, step.item))
                    yield step

        with closing(copies()) as steps, closing(_copy_all(job, steps, jobs, watcher, client)) as results:
            for result in results:
                clean &= result.status is not Status.FAILED
                if job.move and result.is_folder and result.status is not Status.MOVED:
                    unmoved.add(result.source)
                yield result
        if not job.dry_run:
            moved = [step for step in emptied if step.backend.show(step.item.name) not in unmoved]
            yield from _prune_all(moved, jobs)
        if clean:
            for cleanup in cleanups:
                cleanup.action()
            yield from deletes.delete(job, jobs)
        elif deletes.backend:
            yield Result(Status.IGNORED, None, reason="nothing was deleted, because something failed")


def with_manifest(
    path: str | None,
    job: Job,
    plan: Iterable[Step],
    carry_out: Callable[[Iterable[Step]], Generator[Result, None, None]],
) -> Generator[Result, None, None]:
    """`carry_out(plan)`, less what the manifest at `path` lists as done. A bad manifest raises at once."""
    if path is None:
        return carry_out(plan)
    with delaying_forks():
        from stitchfs.transfer.manifest import Manifest

    return Manifest(path, job).run(carry_out, plan)


def _copy_all(
    job: Job, steps: Iterable[Copy | Result], jobs: int, watcher: Watcher, client: Any
) -> Generator[Result, None, None]:
    disk = DiskTimer()

    async def execute(step: Copy) -> Result:
        with watcher.watch(step) as progress:
            return await actions.execute(job, step, progress)

    async def work(step: Copy | Result) -> Result:
        if isinstance(step, Result):
            return step
        if jobs == 1 or step.one_at_a_time:
            return block_on(execute(step))
        # Threads cost more than a small file does. But this one stands still while its plan waits for a source.
        if disk.keeps_up and not job.streamed_sources and actions.is_light(job, step):
            return await disk.timed(execute(step))
        return await in_thread(lambda: block_on(execute(step)))

    if client is not None and not job.dry_run:
        with delaying_forks():
            from stitchfs.transfer.run import cluster

        yield from cluster.run(job, steps, jobs, client, watcher.done_elsewhere)
    else:
        yield from as_completed(work, steps, jobs)


def _counted(plan: Iterable[Step], watcher: Watcher) -> Iterator[Step]:
    """Plan some way ahead of the work, so that the totals are known early."""
    rest, ahead = iter(plan), deque[Step]()
    files = size = 0
    complete = False
    while ahead or not complete:
        if not complete and len(ahead) < _MAX_PLANNED_AHEAD:
            more = list(islice(rest, _STRIDE))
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

    def delete(self, job: Job, jobs: int) -> Iterator[Result]:
        if (backend := self.backend) is None:
            return
        if job.dry_run:
            yield from (_deleted(backend.show(item.name)) for item in self._items())
            return
        if isinstance(backend, Cloud):
            outcomes = delete.remove(backend.store, (item.info for item in self._items() if item.info))
            yield from (failed(error, path) if error else _deleted(str(path)) for path, error in outcomes)
        else:
            yield from (_attempt(backend.remove, backend, item) for item in self._items())
        yield from _prune_all(self._folders, jobs)

    def close(self) -> None:
        if self._files:
            with suppress(OSError):  # nobody will read what is still buffered
                self._files.close()

    def _items(self) -> Iterator[Item]:
        if self._files:
            with in_temporary_folder():
                self._files.seek(0)
            yield from (pickle.load(self._files) for _ in range(self._count))


def _prune_all(folders: list[Prune], jobs: int) -> Iterator[Result]:
    """Deepest first. Only failures are reported."""

    def height(step: Prune) -> int:
        return -step.item.name.count("/")

    async def prune(step: Prune) -> Result:
        return await in_thread(_attempt, step.backend.prune, step.backend, step.item)

    limit = 1 if any(step.backend.one_at_a_time for step in folders) else jobs
    for _, level in groupby(sorted(folders, key=height), height):
        yield from (result for result in as_completed(prune, level, limit) if result.error)


def _attempt(remove: Callable[[Item], None], backend: Backend, item: Item) -> Result:
    try:
        remove(item)
    except Exception as error:
        return failed(error, backend.show(item.name))
    return _deleted(backend.show(item.name))


def _deleted(name: str) -> Result:
    return Result(Status.DELETED, None, name)
