"""Where fsspec's `get`, `put`, `copy` and `mv` would put each file: the filesystem's conventions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from stitchfs.ops.namespace.tree import not_found
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.items import Item, last_part, noting_empty_folders, stem
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import planning
from stitchfs.transfer.plan.planning import Placer, reporting_errors
from stitchfs.transfer.plan.steps import NOT_A_FILE, Result, Status, Step


def one_source(job: Job, source: Location, destination: Location) -> Iterator[Step]:
    return reporting_errors(source, _one_source(job, source, destination))


def into_folder(job: Job, sources: Sequence[Location], destination: Location) -> Iterator[Step]:
    """A list of sources is flattened: each file keeps only the last part of its name."""

    def flattened(source: Location) -> Iterator[Step]:
        for item in _expand(job, source):
            if item.problem or not item.is_folder:
                yield from Placer(job, source.backend, destination).place(item, f"/{last_part(item.name)}", "")

    plans = (reporting_errors(source, flattened(source)) for source in sources)
    steps = planning.chained(plans, slow_to_start=job.recursive)
    if any(source.backend == destination.backend for source in sources):
        steps = planning.sparing_sources(steps)
    return planning.without_collisions(steps)


def pairs(job: Job, sources: Sequence[Location], destinations: Sequence[Location]) -> Iterator[Step]:
    """Two lists are taken as written, with no pattern or folder expanded."""
    if len(sources) != len(destinations):
        raise ValueError(f"There are {len(sources)} sources, but {len(destinations)} destinations")

    def pair(source: Location, destination: Location) -> Iterator[Step]:
        item = _named(job, source)
        item.empty = item.is_folder
        yield from Placer(job, source.backend, destination).place(item, "/" * item.is_folder, "")

    plans = (reporting_errors(source, pair(source, to)) for source, to in zip(sources, destinations, strict=True))
    return planning.without_collisions(planning.sparing_sources(planning.chained(plans, slow_to_start=_must_look(job))))


def expanded(job: Job, source: Location) -> list[Location]:
    """What one source stands for, in the order in which fsspec pairs it with a list of destinations."""
    keep_folders = job.recursive and job.maxdepth is None
    names = [item.name for item in _expand(job, source) if keep_folders or not item.is_folder]
    return [Location(source.backend, name) for name in sorted(names, key=stem)]


def _one_source(job: Job, source: Location, destination: Location) -> Iterator[Step]:
    backend, name = source = source.for_removal() if job.move else source
    if backend.is_pattern(name):
        scope = Location(backend, backend.literal_folder(name))
        steps = _matches(job, source, destination)
        yield from planning.sparing_sources(steps) if scope.holds(destination) or destination.holds(scope) else steps
        return
    items = backend.find(name, job.maxdepth) if job.recursive else iter([_named(job, source)])
    top = next(items)
    if top.is_folder and not job.recursive:
        yield Result(Status.SKIPPED, backend.show(top.name), reason=NOT_A_FILE)
    elif top.is_folder and job.move and job.write.if_generation_match == 0 and not destination.name.endswith("/"):
        planning.require_absent(destination)
        yield from planning.tree(job, backend, chain([top], items), destination, nest=False, exclusive=True)
    else:
        into = destination.name.endswith("/") or destination.backend.is_folder(destination.name)
        yield from planning.tree(job, backend, chain([top], items), destination, nest=into and not name.endswith("/"))


def _matches(job: Job, source: Location, destination: Location) -> Iterator[Step]:
    """Matches keep their names from the deepest folder that holds them all."""
    backend, items = source.backend, _expand_pattern(job, *source)
    if not job.recursive or job.maxdepth is not None:
        items = (item for item in items if item.problem or not item.is_folder)
    outermost, common, held = backend.literal_folder(source.name), None, []
    for item in items:
        held.append(item)
        common = _parent(item.name) if common is None else common
        while not item.name.startswith(common):
            common = _parent(stem(common))
        if len(common) <= len(outermost) and len(held) > 1:
            break  # no later match can change it
    if common is None:
        return
    if len(held) == 1:
        common = _parent(stem(held[0].name))
    placer = Placer(job, backend, destination)
    for item in noting_empty_folders(chain(held, items)):
        if not (job.move and item.name == outermost):  # `folder/**` empties the folder, and leaves it
            yield from placer.place(item, "/" + item.name[len(common) :], "")


def _expand(job: Job, source: Location) -> Iterator[Item]:
    backend, name = source = source.for_removal() if job.move else source
    if backend.is_pattern(name):
        return _expand_pattern(job, backend, name)
    return backend.find(name, job.maxdepth) if job.recursive else iter([_named(job, source)])


def _expand_pattern(job: Job, backend: Backend, pattern: str) -> Iterator[Item]:
    matches = backend.match(pattern, job.maxdepth)
    if (first := next(matches, None)) is None:
        raise not_found(backend.show(pattern))
    matches = chain([first], matches)
    if not job.recursive or job.maxdepth == 1 or (job.maxdepth is None and pattern.endswith("**")):
        return matches
    if job.maxdepth is None:
        return _with_contents(backend, matches)
    depth = job.maxdepth - 1
    found = (each for item in matches for each in (backend.find(item.name, depth) if item.is_folder else [item]))
    return iter({item.name: item for item in found}.values())


def _with_contents(backend: Backend, matches: Iterable[Item]) -> Iterator[Item]:
    covered = None
    for item in matches:
        if covered and item.name.startswith(covered):
            continue
        if item.is_folder and not item.problem:
            covered = item.name
            yield from backend.find(item.name)
        else:
            yield item


def _named(job: Job, source: Location) -> Item:
    return (source.backend.look if _must_look(job) else source.backend.assume)(source.name)


def _must_look(job: Job) -> bool:
    """A step that is run again can tell that it has happened only if it knows what the source held."""
    return bool(job.cluster_run) and (job.move or job.exclusive)


def _parent(name: str) -> str:
    return name[: name.rfind("/") + 1]
