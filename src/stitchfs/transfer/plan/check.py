"""The plan that compares two files or two trees. Folders are not compared, only the files in them."""

from __future__ import annotations

import errno
from collections.abc import AsyncIterable

from stitchfs.errors import failure
from stitchfs.runtime.iterators import Items, chain
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.items import Item, as_folder, last_part, stem
from stitchfs.transfer.job import Job, Links
from stitchfs.transfer.plan.planning import Named, is_under, reporting_errors, side_by_side
from stitchfs.transfer.plan.steps import Copy, Result, Status, Step, failed


def plan(job: Job, source: Location, destination: Location, *, one_way: bool) -> Items[Step]:
    """With `one_way`, files that only the destination has are left out."""
    return reporting_errors(source, _steps(job, source, destination, one_way))


async def _steps(job: Job, source: Location, destination: Location, one_way: bool) -> Items[Step]:
    top = await source.backend.look(source.name)
    is_tree = top.is_folder
    if top.info and not (is_tree or top.generation) and await source.backend.is_folder(folder := as_folder(top.name)):
        cause = "It was not compared, because an object has the same name. To compare the folder, end it with /"
        yield failed(OSError(errno.EINVAL, cause), source.backend.show(folder))
    if is_tree:
        source, destination = (Location(end.backend, as_folder(end.name)) for end in (source, destination))
    elif destination.name.endswith("/") or await destination.backend.is_folder(destination.name):
        destination = Location(destination.backend, as_folder(destination.name) + last_part(top.name))
    if source.holds(destination) and destination.holds(source):
        raise failure(OSError, source, "The source and the destination are the same", errno.EINVAL)

    pairs: AsyncIterable[tuple[str, Item | None, Item | None]]
    if is_tree:
        pairs = side_by_side(_files(source), _files(destination))
    else:
        pairs = chain([(last_part(top.name), top, await _file_at(destination))])
    unlisted: set[str] = set()  # nothing can be said of what lies under these
    source_has_files = has_extras = False
    async for name, ours, theirs in pairs:
        source_has_files |= ours is not None
        if "" in unlisted or name in unlisted or is_under(name, unlisted):
            continue
        item = ours or theirs
        assert item
        if one_way and not (ours or item.problem):
            has_extras = True
            continue
        shown = (source if ours else destination).backend.show(item.name)
        try:
            # The source's size and age decide, so that a filter cannot make a pair look like a single file.
            if (name and job.filter and not job.filter.selects(item, name)) or (
                item.is_link and job.links is Links.SKIP
            ):
                continue
            if item.problem:
                if not isinstance(item.problem, FileNotFoundError):  # else what the other side has is missing here
                    unlisted.add(stem(name))
                raise item.problem
            if step := _step(source, ours, destination, theirs, name if is_tree else ""):
                yield step
        except OSError as error:
            yield failed(error, shown)
    if has_extras and not source_has_files:  # as where a disk is not mounted
        raise failure(OSError, source, f"It has no files, so nothing in {destination} was compared", errno.EINVAL)


def _step(source: Location, ours: Item | None, destination: Location, theirs: Item | None, name: str) -> Step | None:
    for end, item in [(source, ours), (destination, ours and theirs)]:
        if item and (kind := item.skip_reason):
            advice = "--ignore-symlinks" if item.is_link and item is ours else "--exclude"
            cause = f"It cannot be compared, because it is {kind}. {advice} leaves it out"
            raise failure(OSError, end.backend.show(item.name), cause, errno.EINVAL)
    if ours and theirs:
        return Copy(source.backend, ours, destination.backend, theirs.name, len(theirs.name), theirs)
    if ours and not _marks_a_folder(ours, destination):
        return Result(Status.MISSING, source.backend.show(ours.name), destination.backend.show(destination.name + name))
    if theirs and not _marks_a_folder(theirs, source):
        return Result(Status.EXTRA, None, destination.backend.show(theirs.name))
    return None


def _marks_a_folder(item: Item, other_end: Location) -> bool:
    """Whether it is Hadoop's marker, of which a disk has no copy."""
    return bool(item.directory) and not item.is_folder and other_end.backend.has_real_folders


async def _files(folder: Location) -> Items[Named]:
    """A folder's marker counts as a file only if it holds bytes."""
    try:
        async for item in folder.backend.find(folder.name, ordered=True):
            if item.problem or not item.is_folder or (item.info and item.info.size):
                yield item.name[len(folder.name) :], item
    except (FileNotFoundError, NotADirectoryError) as error:
        yield "", Item(folder.name, problem=error)


async def _file_at(place: Location) -> Item | None:
    try:
        item = await place.backend.look(place.name)
    except FileNotFoundError:
        return None
    return None if item.is_folder else item
