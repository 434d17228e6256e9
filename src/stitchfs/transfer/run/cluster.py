"""Running batches of a plan on Dask workers. Dask runs a lost worker's batch again, so every step must allow that."""

from __future__ import annotations

import errno
import os
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from stitchfs.ops.local_files import is_partial
from stitchfs.runtime.futures import Future
from stitchfs.runtime.iterators import Items, for_each
from stitchfs.runtime.tasks import block_on, gather
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Result
from stitchfs.transfer.run import actions

_BATCH_FILES = 256
_BATCH_BYTES = 256 * 2**20
_BATCHES_PER_THREAD = 2


class _Batch:
    """Opaque, or Dask would search a list for futures and keys."""

    def __init__(self, job: Job, jobs: int) -> None:
        self.job = job
        self.jobs = jobs
        self.steps: list[Copy] = []
        self.size = 0

    def run(self) -> list[Result]:
        """On a worker's thread."""
        jobs = 1 if any(step.one_at_a_time for step in self.steps) else self.jobs
        return block_on(gather(actions.Executor(self.job, jobs).execute, self.steps, jobs))


async def run(
    job: Job, steps: AsyncIterable[Copy], jobs: int, client: Any, on_done: Callable[[Copy, Result], None]
) -> None:
    if job.append:
        raise ValueError("An append cannot run on a cluster: a lost worker's batch would be appended twice")
    running: set[Any] = set()
    folders: set[str] = set()  # where a lost worker may have left partial files
    window = _BATCHES_PER_THREAD * max(sum(client.nthreads().values()), 4)

    async def batches() -> Items[_Batch]:
        batch, planned = _Batch(job, jobs), 0
        async for step in steps:
            batch.steps.append(step)
            planned += 1
            batch.size += step.item.size or 0
            if step.destination_backend == LOCAL:
                folders.add(os.path.dirname(step.name))
            # Early batches are small, so that a short plan still reaches every worker.
            if len(batch.steps) >= min(_BATCH_FILES, max(8, planned // window)) or batch.size >= _BATCH_BYTES:
                yield batch
                batch = _Batch(job, jobs)
        if batch.steps:
            yield batch

    async def submit(batch: _Batch) -> None:
        running.add(future := client.submit(_Batch.run, batch, key=f"stitchfs-{os.urandom(8).hex()}"))
        future.add_done_callback((finished := Future[Any]()).finish)
        await finished
        if future.cancelled():  # so would every later batch be
            raise ConnectionError(errno.ECONNABORTED, "The Dask scheduler was lost, or has cancelled the copy")
        running.remove(future)
        for step, result in zip(batch.steps, _results(future, batch), strict=True):
            on_done(step, result)

    try:
        await for_each(submit, batches(), window)
    finally:
        if running:
            with suppress(Exception):  # it may be the scheduler that failed
                client.cancel(list(running))
    if folders:
        client.submit(partial(_remove_partials, folders, job.cluster_run), pure=False).result()


def _results(future: Any, batch: _Batch) -> list[Result]:
    try:
        return list(future.result())
    except Exception as error:
        return [step.failed(error) for step in batch.steps]


def _remove_partials(folders: Iterable[str], tag: str) -> None:
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(f".{tag}") and is_partial(entry.name):
                    os.unlink(entry.path)
