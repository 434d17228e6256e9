"""Moving the bytes of a plan's small files in volleys, so that their steps need no thread each."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress

from stitchfs.ops import local_files, small_objects
from stitchfs.ops.small_objects import SmallWrite
from stitchfs.service.payload import Payload
from stitchfs.transfer import compare, routes
from stitchfs.transfer.cloud import Cloud, path_of, with_mtime
from stitchfs.transfer.job import Job
from stitchfs.transfer.local import LOCAL
from stitchfs.transfer.pace import Pace
from stitchfs.transfer.steps import Copy, Result

_LARGEST = 128 * 1024
_ROUNDS = 8  # steps held for a volley, in multiples of its width


def attempted(job: Job, steps: Iterable[Copy | Result], width: int) -> Generator[Copy | Result, None, None]:
    """The same steps in another order, some with their `content` or their `upload`. All are still to be carried out."""
    if width == 1 or job.dry_run:
        yield from steps
        return
    held, reading = list[Copy](), Pace()
    for step in steps:
        if not (isinstance(step, Copy) and (_is_small_download(job, step) or _is_small_upload(job, step))):
            yield step
            continue
        held.append(step)
        if len(held) == min(width, small_objects.WIDTH) * _ROUNDS:
            yield from _volley(job, held, width, reading)
            held = []
    yield from _volley(job, held, width, reading)


def _is_small_download(job: Job, step: Copy) -> bool:
    info = step.item.info
    plain = info is not None and info.size <= _LARGEST and not (info.gzip or step.item.is_folder or step.rival)
    return plain and not job.exclusive and isinstance(step.origin, Cloud) and step.end == LOCAL


def _is_small_upload(job: Job, step: Copy) -> bool:
    size = step.item.size
    plain = size is not None and size <= _LARGEST and not (step.rival or job.append or job.trickles)
    return plain and isinstance(step.end, Cloud) and step.origin == LOCAL


def _volley(job: Job, steps: list[Copy], width: int, reading: Pace) -> Iterator[Copy]:
    """A run has one bucket end, and goes one way."""
    if len(steps) < small_objects.FEWEST:
        yield from steps
    elif isinstance(cloud := steps[0].origin, Cloud):
        yield from _fetched(job, cloud, steps, width)
    elif isinstance(cloud := steps[0].end, Cloud):
        yield from _sent(job, cloud, steps, width, reading)


def _fetched(job: Job, cloud: Cloud, steps: list[Copy], width: int) -> Iterator[Copy]:
    left = dict(enumerate(steps))
    paths = [routes.source_of(job, step.item) for step in steps]
    steps.clear()  # or every file's bytes would stay until the last had come
    with closing(small_objects.read_many(cloud.store, paths, width)) as results:
        for index, content in results:
            if isinstance(content, bytes):
                left[index].content = content
                yield left.pop(index)
    yield from left.values()


def _sent(job: Job, cloud: Cloud, steps: list[Copy], width: int, reading: Pace) -> Iterator[Copy]:
    left, begun = dict(enumerate(steps)), list[int]()
    steps.clear()

    def uploads() -> Iterator[SmallWrite]:
        for index in range(len(left)):
            if not reading:
                return
            with reading:
                left[index].upload = upload = _upload(job, cloud, left[index])
            if upload:
                begun.append(index)
                yield upload

    # Whatever is wrong, each file's own step meets it again, and reports it.
    with suppress(OSError, ValueError), closing(small_objects.try_many(cloud.store, uploads(), width)) as settled:
        for position in settled:
            yield left.pop(begun[position])
    yield from left.values()


def _upload(job: Job, cloud: Cloud, step: Copy) -> SmallWrite | None:
    with suppress(OSError, ValueError):
        if (content := local_files.read_if_small(step.item.name, _LARGEST)) is not None:
            options = with_mtime(job.write, compare.mtime_of(step.item) if job.keep_mtime else None)
            return SmallWrite(cloud.store, path_of(step.name), Payload([content]), options)
    return None
