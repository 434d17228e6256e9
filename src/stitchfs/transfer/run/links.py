"""Moving local files that links point to. A link is read through, so it has to go before its target."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import AsyncIterable
from contextlib import suppress

from stitchfs.runtime.iterators import Items, chain
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Prune, Report, Result, Status, Step
from stitchfs.transfer.run.runner import Watcher, run

_Inode = tuple[int, int]  # with its device

_MAX_HOPS = 40  # the system gives up here too


class LinkOrder:
    """Runs a move so that no file is removed while a link among the sources still needs it."""

    def __init__(self) -> None:
        self._targets: set[_Inode] = set()

    async def scan(self, source: Location | Result) -> Location | Result:
        """Note what the links in a source point to, before any of it is moved. Returns the source."""
        if isinstance(source, Location) and source.backend == LOCAL:
            with suppress(OSError, ValueError):  # the plan meets it again, and reports it
                matches = LOCAL.match(source.name) if await LOCAL.is_pattern(source.name) else None
                async for top in matches or chain([Item(source.name)]):
                    await self._scan_tree(top.name)
        return source

    async def run(
        self, job: Job, plan: AsyncIterable[Step], report: Report, jobs: int | None, watcher: Watcher | None
    ) -> None:
        held: dict[int, list[Copy | Prune]] = defaultdict(list)  # by how many links lead from the name to its bytes

        async def unlinked() -> Items[Step]:
            async for step in plan:
                if not (self._targets and isinstance(step, Copy | Prune)):
                    yield step
                elif step.item.is_folder:  # it is not empty until the end
                    held[0].append(step)
                elif _inode(step.item) in self._targets:
                    held[_hops(step.item.name)].append(step)
                else:
                    yield step

        def note_failure(result: Result) -> None:
            if result.error and (inode := inodes.get(result.source or "")):
                needed.add(inode)
            report(result)

        await run(job, unlinked(), report, jobs, watcher)
        needed: set[_Inode | None] = set()  # by links that failed, for the rerun
        for hops in sorted(held, reverse=True):
            inodes = {step.source: _inode(step.item) for step in held[hops] if isinstance(step, Copy)}
            steps = [_kept(step) if _inode(step.item) in needed else step for step in held[hops]]
            await run(job, chain(steps), note_failure, jobs)

    async def _scan_tree(self, top: str) -> None:
        with suppress(OSError):
            async for item in LOCAL.find(top):
                if (inode := _inode(item)) and item.is_link:
                    self._targets.add(inode)


def _inode(item: Item) -> _Inode | None:
    return (item.stat.st_dev, item.stat.st_ino) if item.stat else None


def _kept(step: Copy | Prune) -> Result:
    return Result(Status.IGNORED, step.item.name, reason="a link to it could not be moved")


def _hops(name: str) -> int:
    for hops in range(_MAX_HOPS):
        try:
            name = os.path.join(os.path.dirname(name), os.readlink(name))
        except OSError:
            return hops
    return _MAX_HOPS
