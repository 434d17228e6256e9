"""From listed items to steps, with everything refused that would lose data or write outside the destination."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import AsyncIterable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

from stitchfs.errors import failure
from stitchfs.ops.namespace import directories
from stitchfs.ops.namespace.remnants import HADOOP_SUFFIX
from stitchfs.runtime import system
from stitchfs.runtime.futures import Task
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.runtime.tasks import cancel, spawn
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.cloud import Cloud, path_of
from stitchfs.transfer.backends.items import Item, as_folder, last_part, noting_empty_folders, stem
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job, Links
from stitchfs.transfer.plan.steps import SAME, Copy, Prune, Result, Status, Step, failed

Named = tuple[str, Item]  # with its name inside the folder that was listed
_Step = TypeVar("_Step")

_LISTINGS_AT_ONCE = 32


class Placer:
    """Gives the items of one listing their names under one destination."""

    def __init__(self, job: Job, source_backend: Backend, destination: Location, folder: str = "") -> None:
        """`folder` is the source folder, if it is copied as a whole."""
        self._job = job
        self._source_backend = source_backend
        self._source_folder = folder
        self._destination_backend = destination.backend
        self._root = stem(destination.name)
        self._files: list[str] = []  # those placed so far that later names may yet start with

    def place(self, item: Item, suffix: str, relative: str) -> Iterator[Step]:
        """The item's new name is the destination's plus `suffix`. Filters see it as `relative`."""
        if suffix.endswith(HADOOP_SUFFIX) and (folder := self.marked_folder(item)):
            if self._job.recursive:
                suffix, relative = (name and name.removesuffix(HADOOP_SUFFIX) + "/" for name in (suffix, relative))
                yield from self.place(folder, suffix, relative)
            return
        step = Copy(self._source_backend, item, self._destination_backend, self._root + suffix, len(self._root) + 1)
        step.levels = item.name.count("/", len(self._source_folder) - 1) if self._source_folder else 0
        try:
            if self._job.filter and relative and not self._job.filter.selects(item, relative):
                return
        except OSError as doubt:
            yield step.failed(doubt)
            return
        if item.is_link and self._job.links is Links.SKIP:
            yield Result(Status.IGNORED, step.source, reason="a symbolic link")
        elif item.problem:
            yield failed(item.problem, step.source)
        elif item.skip_reason:
            yield Result(Status.IGNORED, step.source, reason=item.skip_reason)
        elif item.is_folder:
            yield from self._folder(step)
        else:
            yield self._stray_link(step) or self._refusal(step) or step

    def marked_folder(self, item: Item) -> Item | None:
        """Where folders are real, Hadoop's marker arrives as one. Between buckets it is an object like any other."""
        if item.directory and not item.is_folder and self._destination_backend.has_real_folders:
            return Item(item.directory.path.name, empty=True, directory=item.directory)
        return None

    def _folder(self, step: Copy) -> Iterator[Step]:
        item, job = step.item, self._job
        if job.maxdepth is not None:  # it is not known to be empty
            return
        # Other folders are made with their files. Between buckets, a marker is an object like any other.
        if item.empty or (item.info and isinstance(self._destination_backend, Cloud)):
            yield self._refusal(step) or step
        elif job.move and not (item.info and item.info.size):
            yield Prune(self._source_backend, item)

    def _stray_link(self, step: Copy) -> Result | None:
        if not (step.item.is_link and self._job.links is Links.FOLLOW_INSIDE):
            return None
        inside, target = as_folder(LOCAL.canonical(self._source_folder)), LOCAL.canonical(step.item.name)
        if not target.startswith(inside):
            where = "outside the source folder"
        elif self._job.filter and self._job.filter.excludes(target.removeprefix(inside)):
            where = "excluded"
        else:
            return None
        advice = "Pass --no-ignore-symlinks to copy it, or --ignore-symlinks to skip it"
        cause = f"It is a link to {target}, which is {where}. {advice}"
        return step.failed(failure(PermissionError, step.source, cause))

    def _refusal(self, step: Copy) -> Result | None:
        name = step.name
        if fault := self._destination_backend.name_error(name):
            return step.failed(failure(OSError, step.source, fault, errno.EINVAL))
        if not self._destination_backend.has_real_folders:
            return None
        derived = name[step.named :]
        if derived and not {"", ".", ".."}.isdisjoint(stem(derived).split("/")):
            cause = "Its name has an empty, '.' or '..' part, which could lead out of the destination"
            return step.failed(failure(PermissionError, step.source, cause))
        while self._files and not name.startswith(self._files[-1]):
            self._files.pop()
        if clash := next((file for file in self._files if name.startswith(file + "/")), None):
            cause = f"{self._destination_backend.show(clash)} cannot be both a file and a folder"
            return step.failed(failure(NotADirectoryError, step.source, cause))
        if not step.item.is_folder:
            self._files.append(name)
        return None


async def tree(
    job: Job,
    source_backend: Backend,
    top: Item,
    rest: Items[Item] | None,
    destination: Location,
    *,
    nest: bool,
    exclusive: bool = False,
    matched_as: str = "",
) -> Items[Step]:
    """Copy what `find` gave for one name, `top` and then the `rest`, to the destination or with `nest` into it.

    A folder's `exclusive` destination must not have come to exist meanwhile. If a pattern matched `top`, filters see
    it as `matched_as`.
    """
    source, own = Location(source_backend, stem(top.name) or "/"), last_part(top.name)
    suffix = f"/{own}" if nest and not (top.is_folder and own in ("", ".", "..")) else ""
    root = Location(destination.backend, stem(destination.name) + suffix or "/")
    items = chain([top], rest)
    downward, upward = job.recursive and source.holds(root), job.recursive and root.holds(source)
    if top.is_folder:
        if downward and upward:
            yield Result(Status.SKIPPED, source_backend.show(top.name), str(root), reason=SAME)
            return
        if downward and job.move:
            raise failure(OSError, source, f"A folder cannot be moved into itself, to {root}", errno.EINVAL)
        if downward:  # an earlier run's copy is not copied again
            copied = as_folder(source_backend.canonical(root.name))[
                len(as_folder(source_backend.canonical(source.name))) :
            ]
            items = (item async for item in items if not item.name.startswith(top.name + copied))
        if job.move and source_backend == LOCAL and system.is_link(os.lstat(source.name)):
            raise failure(OSError, source, "It is a link to a folder, and moving it would empty that folder")
        if await _renamed(job, source, root):
            yield Result(Status.MOVED, source_backend.show(top.name), as_folder(str(root)))
            return
        if exclusive:  # the rename may have lost a race for the name
            await require_absent(root)

    placer, start = Placer(job, source_backend, destination, top.name * top.is_folder), len(stem(top.name))
    steps = (
        step
        async for item in noting_empty_folders(items)
        for step in placer.place(item, suffix + item.name[start:], _as_filtered(item, item.name[start:], matched_as))
    )
    async for step in sparing_sources(steps) if downward or upward else steps:
        yield step


def _as_filtered(item: Item, rest: str, matched_as: str) -> str:
    """The name that filters see. `rest` is what it has beyond the name that was given or matched."""
    if matched_as:
        return stem(matched_as) + rest
    return rest[1:] if rest else last_part(item.name)


async def require_absent(folder: Location) -> None:
    with suppress(FileNotFoundError):
        if await anext(folder.backend.find(folder.name, 1), None):
            raise failure(FileExistsError, folder, "File exists")


async def _renamed(job: Job, source: Location, root: Location) -> bool:
    """Move a whole folder in one atomic request, where the bucket has real folders and nothing else is asked."""
    write = job.write
    particular = job.filter or job.maxdepth or job.dry_run or write.fields or write.acl or write.kms_key_name
    if not job.move or particular or not isinstance(source.backend, Cloud) or source.backend != root.backend:
        return False
    if source.backend.store.client.keys.default:  # which the objects may not have yet
        return False
    return await directories.rename(source.backend.store, path_of(source.name), path_of(root.name))


async def sparing_sources(steps: AsyncIterable[Step]) -> Items[Step]:
    """For sources and destinations that overlap: list everything first, and overwrite no source."""
    listed = [step async for step in steps]
    sources = {(step.source_backend, step.item.name) for step in listed if isinstance(step, Copy)}
    for step in listed:
        if isinstance(step, Copy) and (step.destination_backend, step.name) in sources and step.name != step.item.name:
            if not step.item.is_folder:
                yield step.failed(
                    failure(
                        FileExistsError, step.destination, "It is also one of the sources, so it was not overwritten"
                    )
                )
                continue
        yield step


async def without_collisions(steps: AsyncIterable[Step]) -> Items[Step]:
    """Only the first file gets a name that several would get. A file that is named twice is copied once."""
    claims: dict[str, str] = {}
    async for step in steps:
        if not isinstance(step, Copy) or step.item.is_folder:
            yield step
        elif (earlier := claims.get(step.name)) is None:
            claims[step.name] = step.source
            yield step
        elif earlier != step.source:
            yield step.failed(
                failure(
                    FileExistsError,
                    step.source,
                    f"It was not copied, because {earlier} also goes to {step.destination}",
                )
            )


async def reporting_errors(source: object, steps: AsyncIterable[Step]) -> Items[Step]:
    """One source that cannot be listed does not stop the others."""
    try:
        async for step in steps:
            yield step
    except Exception as error:
        yield failed(error, source)


async def side_by_side(ours: AsyncIterable[Named], theirs: Items[Named]) -> Items[tuple[str, Item | None, Item | None]]:
    """Each name of two sorted listings, with what either has under it. What could not be listed is never paired."""
    existing = await anext(theirs, None)
    async for name, item in ours:
        while existing and (existing[0] < name or existing[1].problem):
            yield existing[0], None, existing[1]
            existing = await anext(theirs, None)
        if existing and existing[0] == name:
            yield name, item, existing[1]
            existing = await anext(theirs, None)
        else:
            yield name, item, None
    async for name, item in chain([existing] if existing else [], theirs):
        yield name, None, item


def is_under(name: str, folders: Collection[str]) -> bool:
    """The names of the `folders` have no slash at the end."""
    return bool(folders) and any(name[:at] in folders for at, char in enumerate(name) if char == "/")


async def chained(plans: AsyncIterable[Items[_Step]], *, slow_to_start: bool) -> Items[_Step]:
    """One plan after another. If each begins with a request, several are begun at once."""
    if not slow_to_start:
        async for plan in plans:
            async for step in plan:
                yield step
        return
    begun: deque[tuple[Task[list[_Step]], Items[_Step]]] = deque()
    remaining = aiter(plans)
    try:
        while True:
            while len(begun) < _LISTINGS_AT_ONCE and (upcoming := await anext(remaining, None)):
                begun.append((spawn(take(upcoming, 1)), upcoming))
            if not begun:
                return
            head, plan = begun.popleft()
            async for step in chain(await head, plan):
                yield step
    finally:
        cancel(*(head for head, _ in begun))
