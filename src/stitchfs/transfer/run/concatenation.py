"""Appending several sources to one object in one commit, so that a rerun after a failure repeats none of them."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace

from stitchfs.ops.append.writer import append
from stitchfs.ops.write.spool import Spool
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer.backends.cloud import Cloud, path_of
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import LISTED, Result, Status, Step, failed
from stitchfs.transfer.run.runner import Watcher, run


def append_all(
    job: Job, plan: Iterable[Step], cloud: Cloud, name: str, watcher: Watcher | None
) -> Generator[Result, None, None]:
    read: list[Result] = []
    complete = True
    with closing(Spool()) as spool:
        for result in run(replace(job, gather=spool.write), plan, 1, watcher):
            if result.status is Status.APPENDED:
                read.append(result)
            else:
                complete &= result.status is Status.IGNORED or result.reason == LISTED
                yield result
        if read and not complete:
            why = "nothing was appended, because a source failed"
            read = [replace(result, status=Status.SKIPPED, size=0, reason=why) for result in read]
            yield Result(Status.IGNORED, None, reason=why)
        elif read and not job.dry_run:
            try:
                block_on(append(cloud.store, path_of(name), job.write, spool.payload()))
            except (OSError, ValueError) as error:
                read = [failed(error, result.source, result.destination) for result in read]
    yield from read
