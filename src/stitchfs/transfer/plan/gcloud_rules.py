"""Where `gcloud storage cp` would put each file: the command's conventions."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Sequence

from stitchfs.errors import failure
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.runtime.futures import Task, shield
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.runtime.tasks import spawn
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import Item, last_part, stem
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.backends.streams import STDIN, STDOUT
from stitchfs.transfer.filters import relative_name
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import planning
from stitchfs.transfer.plan.steps import NOT_RECURSIVE, Copy, Result, Status, Step


def no_matches(pattern: object) -> OSError:
    return failure(FileNotFoundError, pattern, "Nothing matches this pattern")


class Plan:
    """The steps of one `cp` or `mv`, made as its sources are listed."""

    def __init__(self, job: Job, sources: Iterable[Location | Result], destination: Location, *, exact: bool) -> None:
        """`sources` that are not a sequence are read as they are needed. `exact` is `-T`."""
        self._job = job
        self._sources = sources
        self._destination = destination
        self._exact = exact
        self._known = sources if isinstance(sources, Sequence) else None
        self._many = self._known is None or len(self._known) > 1
        self.rerun_would_nest = False
        self._destination_check: Task[bool] | None = None

    async def __aiter__(self) -> Items[Step]:
        plans = chain(
            chain([source]) if isinstance(source, Result) else planning.reporting_errors(source, self._steps(source))
            for source in self._sources
        )
        listed = self._job.recursive and self._many
        if listed and self._known:
            listed = any(isinstance(source, Location) and isinstance(source.backend, Cloud) for source in self._known)
        steps = planning.chained(plans, slow_to_start=listed)
        async for step in planning.without_collisions(steps) if await self._may_collide() else steps:
            yield step

    async def concatenates(self) -> bool:
        """Whether every file goes to the one destination, so that their order matters."""
        job = self._job
        return self._destination == STDOUT or (job.append and not job.recursive and not await self._into_folder())

    async def _into_folder(self) -> bool:
        """It is asked once, since our own copies may turn the destination into a folder."""
        backend, name = self._destination
        if self._exact or name.endswith("/"):
            return not self._exact
        self._destination_check = self._destination_check or spawn(backend.is_folder(name))
        return await shield(self._destination_check)

    async def _may_collide(self) -> bool:
        """Watching for that takes memory for every file, so it is done only where it can happen."""
        if self._known is not None and not self._many:
            name = next((source.name for source in self._known if isinstance(source, Location)), "")
            if not ("**" in name or WILDCARD.search(stem(name).rpartition("/")[0])):
                return False
        elif self._known is not None:
            names = [source.name for source in self._known if isinstance(source, Location)]
            tops = {last_part(name) for name in names} - {"", ".", ".."}
            if len(tops) == len(names) and not any(WILDCARD.search(name) for name in names):
                return False
        return not await self.concatenates()

    async def _steps(self, source: Location) -> Items[Step]:
        backend, name = source.for_removal() if self._job.move else source
        if not await backend.is_pattern(name):
            named = backend.look if self._job.filter and self._job.filter.limits else backend.assume
            items = backend.find(name) if self._job.recursive else chain([await named(name)])
            async for step in self._tree(backend, items, self._many):
                yield step
            return
        matches = backend.match(name)
        if name.endswith("**"):  # every file, and no folder
            matches = (item async for item in matches if item.problem or not item.is_folder)
        elif backend == LOCAL and "**" not in name:
            matches = (
                item async for item in matches if (item.problem and item.is_folder) or not _is_hidden(item, name)
            )
        if not (head := await take(matches, 2)):
            raise no_matches(source)
        several = self._many or len(head) > 1
        if several and self._exact and not await self.concatenates():
            raise ValueError(f"-T needs exactly one source, but several match {source}")
        scope = Location(backend, await backend.literal_folder(name) or "./")
        plans = (self._matched(scope, item, several) async for item in self._outermost(chain(head, matches)))
        steps = planning.chained(plans, slow_to_start=self._job.recursive and name.endswith(("*", "/")))
        if scope.holds(self._destination) or self._above(scope):
            steps = planning.sparing_sources(steps)
        async for step in steps:
            yield step

    def _above(self, scope: Location) -> bool:
        """Whether the copy of one matched folder could land in another."""
        return self._job.recursive and self._destination.holds(scope)

    async def _outermost(self, items: AsyncIterable[Item]) -> Items[Item]:
        covered = None
        async for item in items:
            if not (covered and item.name.startswith(covered)):
                covered = item.name if item.is_folder and self._job.recursive else None
                yield item

    def _matched(self, scope: Location, item: Item, several: bool) -> Items[Step]:
        backend, relative = scope.backend, relative_name(item.name, scope.name)
        is_folder = item.is_folder and not item.problem
        if is_folder and self._job.filter and self._job.filter.excludes(relative):
            return chain([])
        if is_folder and not self._job.recursive:
            return chain([Result(Status.IGNORED, backend.show(item.name), reason=NOT_RECURSIVE)])
        items = backend.find(item.name) if is_folder else chain([item])
        return planning.reporting_errors(backend.show(item.name), self._tree(backend, items, several, relative))

    async def _tree(self, backend: Backend, items: Items[Item], several: bool, matched_as: str = "") -> Items[Step]:
        job, destination, top = self._job, self._destination, await anext(items)
        if top.is_folder and not (job.recursive or top.problem):
            raise needs_recursion(backend.show(top.name))
        if self._exact and destination.name.endswith("/") and not top.is_folder:
            raise failure(IsADirectoryError, destination, "With -T, the destination of a file cannot end in a slash")
        nest = not await self.concatenates() and (several or await self._into_folder())
        self.rerun_would_nest |= top.is_folder and not (nest or self._exact)
        if nest and backend is STDIN.backend:
            raise failure(IsADirectoryError, destination, "To copy standard input, name a file and not a folder")
        async for step in planning.tree(job, backend, top, items, destination, nest=nest, matched_as=matched_as):
            if not (destination == STDOUT and isinstance(step, Copy) and step.item.is_folder):
                yield step


def needs_recursion(folder: str) -> OSError:
    return failure(IsADirectoryError, folder, "Is a directory. Use -r to include what is in it")


def _is_hidden(match: Item, pattern: str) -> bool:
    """As in a shell, a wildcard does not stand for the dot at the start of a name."""
    parts = zip(reversed(stem(match.name).split("/")), reversed(stem(pattern).split("/")), strict=False)
    return any(name.startswith(".") and not part.startswith(".") for name, part in parts)
