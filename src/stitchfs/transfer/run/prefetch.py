"""Fetching a plan's small downloads in volleys, so that its threads only have to write them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from stitchfs.ops import small_objects
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Result
from stitchfs.transfer.run import routes

_LARGEST = 128 * 1024
_ROUNDS = 8  # steps held for a volley, in multiples of its width


def prefetched(job: Job, steps: Iterable[Copy | Result], width: int) -> Generator[Copy | Result, None, None]:
    """The same steps in another order, some with their `content`."""
    if width == 1 or job.dry_run or job.exclusive:
        yield from steps
        return
    held: list[Copy] = []
    for step in steps:
        if not (isinstance(step, Copy) and _is_small_download(step)):
            yield step
            continue
        held.append(step)
        if len(held) == min(width, small_objects.WIDTH) * _ROUNDS:
            yield from _fetched(job, held, width)
            held = []
    yield from _fetched(job, held, width)


def _is_small_download(step: Copy) -> bool:
    info = step.item.info
    plain = info is not None and info.size <= _LARGEST and not (info.gzip or step.item.is_folder or step.existing)
    return plain and isinstance(step.source_backend, Cloud) and step.destination_backend == LOCAL


def _fetched(job: Job, steps: list[Copy], width: int) -> Iterator[Copy]:
    left = dict(enumerate(steps))
    if steps and isinstance(cloud := steps[0].source_backend, Cloud):  # a run has one
        paths = [routes.source_of(job, step.item) for step in steps]
        with closing(small_objects.read_many(cloud.store, paths, width)) as results:
            for index, content in results:
                if isinstance(content, bytes):
                    yield replace(left.pop(index), content=content)
    yield from left.values()
