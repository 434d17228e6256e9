"""Where fsspec's `get`, `put`, `copy` and `mv` would put each file: the filesystem's conventions."""

from __future__ import annotations

from collections.abc import AsyncIterable, Sequence

from stitchfs.ops.namespace.tree import not_found
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.items import Item, last_part, noting_empty_folders, stem
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan import planning
from stitchfs.transfer.plan.planning import Placer, reporting_errors
from stitchfs.transfer.plan.steps import NOT_A_FILE, Result, Status, Step


def one_source(job: Job, source: Location, destination: Location) -> Items[Step]:
    return reporting_errors(source, _one_source(job, source, destination))


def into_folder(job: Job, sources: Sequence[Location], destination: Location) -> Items[Step]:
    """A list of sources is flattened: each file keeps only the last part of its name."""

    async def flattened(source: Location) -> Items[Step]:
        async for item in await _expand(job, source):
            if item.problem or not item.is_folder:
                for step in Placer(job, source.backend, destination).place(item, f"/{last_part(item.name)}", ""):
                    yield step

    plans = chain(reporting_errors(source, flattened(source)) for source in sources)
    steps = planning.chained(plans, slow_to_start=job.recursive)
    if any(source.backend == destination.backend for source in sources):
        steps = planning.sparing_sources(steps)
    return planning.without_collisions(steps)


def pairs(job: Job, sources: Sequence[Location], destinations: Sequence[Location]) -> Items[Step]:
    """Two lists are taken as written, with no pattern or folder expanded."""
    if len(sources) != len(destinations):
        raise ValueError(f"There are {len(sources)} sources, but {len(destinations)} destinations")

    async def pair(source: Location, destination: Location) -> Items[Step]:
        item = await _named(job, source)
        item.empty = item.is_folder
        for step in Placer(job, source.backend, destination).place(item, "/" * item.is_folder, ""):
            yield step

    plans = chain(reporting_errors(source, pair(source, to)) for source, to in zip(sources, destinations, strict=True))
    return planning.without_collisions(planning.sparing_sources(planning.chained(plans, slow_to_start=_must_look(job))))


async def expanded(job: Job, source: Location) -> list[Location]:
    """What one source stands for, in the order in which fsspec pairs it with a list of destinations."""
    keep_folders = job.recursive and job.maxdepth is None
    names = [item.name async for item in await _expand(job, source) if keep_folders or not item.is_folder]
    return [Location(source.backend, name) for name in sorted(names, key=stem)]


async def _one_source(job: Job, source: Location, destination: Location) -> Items[Step]:
    backend, name = source = source.for_removal() if job.move else source
    if await backend.is_pattern(name):
        scope = Location(backend, await backend.literal_folder(name))
        steps = _matches(job, source, destination)
        if scope.holds(destination) or destination.holds(scope):
            steps = planning.sparing_sources(steps)
    else:
        items = backend.find(name, job.maxdepth) if job.recursive else None
        top = await (anext(items) if items else _named(job, source))
        if top.is_folder and not job.recursive:
            steps = chain([Result(Status.SKIPPED, backend.show(top.name), reason=NOT_A_FILE)])
        elif top.is_folder and job.move and job.exclusive and not destination.name.endswith("/"):
            await planning.require_absent(destination)
            steps = planning.tree(job, backend, top, items, destination, nest=False, exclusive=True)
        else:
            into = destination.name.endswith("/") or await destination.backend.is_folder(destination.name)
            steps = planning.tree(job, backend, top, items, destination, nest=into and not name.endswith("/"))
    async for step in steps:
        yield step


async def _matches(job: Job, source: Location, destination: Location) -> Items[Step]:
    """Matches keep their names from the deepest folder that holds them all."""
    backend, items = source.backend, await _expand_pattern(job, *source)
    if not job.recursive or job.maxdepth is not None:
        items = (item async for item in items if item.problem or not item.is_folder)
    outermost, common, held = await backend.literal_folder(source.name), None, []
    async for item in items:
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
    async for item in noting_empty_folders(chain(held, items)):
        if not (job.move and item.name == outermost):  # `folder/**` empties the folder, and leaves it
            for step in placer.place(item, "/" + item.name[len(common) :], ""):
                yield step


async def _expand(job: Job, source: Location) -> Items[Item]:
    backend, name = source = source.for_removal() if job.move else source
    if await backend.is_pattern(name):
        return await _expand_pattern(job, backend, name)
    return backend.find(name, job.maxdepth) if job.recursive else chain([await _named(job, source)])


async def _expand_pattern(job: Job, backend: Backend, pattern: str) -> Items[Item]:
    matches = backend.match(pattern, job.maxdepth)
    if not (head := await take(matches, 1)):
        raise not_found(backend.show(pattern))
    matches = chain(head, matches)
    if not job.recursive or job.maxdepth == 1 or (job.maxdepth is None and pattern.endswith("**")):
        return matches
    if job.maxdepth is None:
        return _with_contents(backend, matches)
    found: dict[str, Item] = {}
    async for item in matches:
        for each in await take(backend.find(item.name, job.maxdepth - 1), None) if item.is_folder else [item]:
            found[each.name] = each
    return chain(found.values())


async def _with_contents(backend: Backend, matches: AsyncIterable[Item]) -> Items[Item]:
    covered = None
    async for item in matches:
        if covered and item.name.startswith(covered):
            continue
        if item.is_folder and not item.problem:
            covered = item.name
            async for each in backend.find(item.name):
                yield each
        else:
            yield item


async def _named(job: Job, source: Location) -> Item:
    return await (source.backend.look if _must_look(job) else source.backend.assume)(source.name)


def _must_look(job: Job) -> bool:
    """A step that is run again can tell that it has happened only if it knows what the source held."""
    return bool(job.cluster_run) and (job.move or job.exclusive)


def _parent(name: str) -> str:
    return name[: name.rfind("/") + 1]
