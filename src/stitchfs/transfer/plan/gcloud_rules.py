"""Where `gcloud storage cp` would put each file: the command's conventions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from stitchfs.errors import failure
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import Item, last_part, stem
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.backends.streams import STDIN, STDOUT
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

    def __iter__(self) -> Iterator[Step]:
        plans = (
            iter([source]) if isinstance(source, Result) else planning.reporting_errors(source, self._steps(source))
            for source in self._sources
        )
        listed = self._job.recursive and self._many
        if listed and self._known:
            listed = any(isinstance(source, Location) and isinstance(source.backend, Cloud) for source in self._known)
        steps = planning.chained(plans, slow_to_start=listed)
        return planning.without_collisions(steps) if self._may_collide() else steps

    @cached_property
    def concatenates(self) -> bool:
        """Whether every file goes to the one destination, so that their order matters."""
        job = self._job
        return self._destination == STDOUT or (job.append and not job.recursive and not self._into_folder)

    @cached_property
    def _into_folder(self) -> bool:
        backend, name = self._destination
        return not self._exact and (name.endswith("/") or backend.is_folder(name))

    def _may_collide(self) -> bool:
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
        return not self.concatenates

    def _steps(self, source: Location) -> Iterator[Step]:
        backend, name = source.for_removal() if self._job.move else source
        if not backend.is_pattern(name):
            items = backend.find(name) if self._job.recursive else iter([backend.assume(name)])
            yield from self._tree(backend, items, several=self._many)
            return
        matches = backend.match(name)
        if name.endswith("**"):  # every file, and no folder
            matches = (item for item in matches if item.problem or not item.is_folder)
        elif backend == LOCAL and "**" not in name:
            matches = (item for item in matches if (item.problem and item.is_folder) or not _is_hidden(item, name))
        if not (first := list(islice(matches, 2))):
            raise no_matches(source)
        several = self._many or len(first) > 1
        if several and self._exact and not self.concatenates:
            raise ValueError(f"-T takes one source, but several match {source}")
        plans = (self._matched(backend, item, several) for item in self._outermost(chain(first, matches)))
        steps = planning.chained(plans, slow_to_start=self._job.recursive and name.endswith(("*", "/")))
        scope = Location(backend, backend.literal_folder(name) or ".")
        yield from planning.sparing_sources(steps) if scope.holds(self._destination) or self._above(scope) else steps

    def _above(self, scope: Location) -> bool:
        """Whether a matched folder could be copied onto the way to another."""
        return self._job.recursive and self._destination.holds(scope)

    def _outermost(self, items: Iterable[Item]) -> Iterator[Item]:
        covered = None
        for item in items:
            if not (covered and item.name.startswith(covered)):
                covered = item.name if item.is_folder and self._job.recursive else None
                yield item

    def _matched(self, backend: Backend, item: Item, several: bool) -> Iterator[Step]:
        is_folder = item.is_folder and not item.problem
        if is_folder and not self._job.recursive:
            return iter([Result(Status.IGNORED, backend.show(item.name), reason=NOT_RECURSIVE)])
        items = backend.find(item.name) if is_folder else iter([item])
        return planning.reporting_errors(backend.show(item.name), self._tree(backend, items, several=several))

    def _tree(self, backend: Backend, items: Iterator[Item], *, several: bool) -> Iterator[Step]:
        job, destination, top = self._job, self._destination, next(items)
        if top.is_folder and not (job.recursive or top.problem):
            raise needs_recursion(backend.show(top.name))
        if self._exact and destination.name.endswith("/") and not top.is_folder:
            raise failure(IsADirectoryError, destination, "With -T, a file needs a destination that is no folder")
        nest = not self.concatenates and (several or self._into_folder)
        self.rerun_would_nest |= top.is_folder and not (nest or self._exact)
        if nest and backend is STDIN.backend:
            raise failure(IsADirectoryError, destination, "Standard input needs the name of a file to go to")
        steps = planning.tree(job, backend, chain([top], items), destination, nest=nest)
        if destination == STDOUT:
            steps = (step for step in steps if not (isinstance(step, Copy) and step.item.is_folder))
        yield from steps


def needs_recursion(folder: str) -> OSError:
    return failure(IsADirectoryError, folder, "Is a directory; -r takes what it holds")


def _is_hidden(match: Item, pattern: str) -> bool:
    """As in a shell, a wildcard does not stand for the dot at the start of a name."""
    parts = zip(reversed(stem(match.name).split("/")), reversed(stem(pattern).split("/")), strict=False)
    return any(name.startswith(".") and not part.startswith(".") for name, part in parts)
