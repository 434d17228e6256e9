"""The plan that makes one folder hold what another does: two sorted listings, walked side by side."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from stitchfs.errors import failure
from stitchfs.ops.local_files import is_partial
from stitchfs.ops.namespace.remnants import HADOOP_SUFFIX
from stitchfs.runtime import system
from stitchfs.runtime.iterators import Items
from stitchfs.transfer import preserving
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.items import Item, as_folder, noting_empty_folders
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job, Links
from stitchfs.transfer.plan import compare
from stitchfs.transfer.plan.planning import Named, Placer, is_under, reporting_errors, side_by_side
from stitchfs.transfer.plan.steps import (
    EXISTS,
    NEWER,
    NOT_RECURSIVE,
    Cleanup,
    Copy,
    Delete,
    Result,
    Status,
    Step,
    failed,
)


def plan(
    job: Job, source: Location, destination: Location, *, delete: bool, max_delete: int | None, keep_newer: bool
) -> Items[Step]:
    """Unless the job is recursive, only the files at the top of the two folders take part."""
    return reporting_errors(source, _Sync(job, source, destination, delete, max_delete, keep_newer).steps())


class _Sync:
    """The steps of one `sync`: a merge of the two listings, which holds only folders and links in memory."""

    def __init__(
        self, job: Job, source: Location, destination: Location, delete: bool, max_delete: int | None, keep_newer: bool
    ) -> None:
        self._job = job
        self._source = Location(source.backend, as_folder(source.name))
        backend = destination.backend.for_removal() if delete else destination.backend
        self._destination = Location(backend, as_folder(destination.name))
        self._depth = None if job.recursive else 1
        self._delete = delete
        self._max_delete = max_delete
        self._files_to_delete = 0
        self._source_has_files = False
        self._keep_newer = keep_newer  # unlike the job's, this needs no request for each file
        # Folders are compared last, since a hierarchical bucket lists its empty ones out of order.
        self._our_folders: dict[str, Item] = {}
        self._their_folders: dict[str, Item] = {}
        self._links: set[str] = set()  # what the source has but does not copy is not deleted either

    async def steps(self) -> Items[Step]:
        source, destination = self._source, self._destination
        if source.holds(destination) or destination.holds(source):
            raise failure(OSError, source, f"It overlaps the destination, {destination}", errno.EINVAL)
        started = time.time_ns()
        placer = Placer(self._job, source.backend, destination, source.name)
        async for name, item, match in side_by_side(self._our_files(placer), self._their_files()):
            if item:
                for step in placer.place(item, "/" + name, name):
                    self._source_has_files |= not (isinstance(step, Result) and step.status is Status.IGNORED)
                    yield self._compared(step, match) if isinstance(step, Copy) and match else step
            elif match:  # only a name that the source lacks, so never one that a filter hid there
                for step in self._extra(name, match):
                    yield step

        if cause := self._too_many_deletions():  # a failure stops them all
            yield failed(failure(OSError, source, cause, errno.ECANCELED), source)
            if not self._source_has_files:
                return
        if self._delete and destination.backend == LOCAL and not self._job.dry_run:
            folders = list(self._their_folders) if self._job.recursive else [""]
            yield Cleanup(partial(_remove_stale_partials, self._job, source, destination.name, folders, started))
        for step in self._folders(placer) if self._job.recursive else self._folders_left_out():
            yield step

    def _too_many_deletions(self) -> str | None:
        count, limit = self._files_to_delete, self._max_delete
        deleting = f"--delete would remove {count:,} {'file' if count == 1 else 'files'} from {self._destination}"
        if limit is not None:
            return f"{deleting}, which is more than --max-delete {limit}" if count > limit else None
        if count and not self._source_has_files:  # as where a disk is not mounted
            return f"It has no files to copy, so {deleting}. To allow that, pass --max-delete {count}"
        return None

    def _folders(self, placer: Placer) -> Iterator[Step]:
        for name, folder in self._our_folders.items():
            match = self._their_folders.pop(name, None)
            if match is None or (folder.empty and self._may_vanish(match)):
                yield from placer.place(folder, "/" + name, name)
        for name, folder in self._their_folders.items():
            yield from self._extra(name, folder)

    def _folders_left_out(self) -> Iterator[Step]:
        for name, folder in self._our_folders.items():
            if name and not (self._job.filter and self._job.filter.excludes(name)):
                yield Result(Status.IGNORED, self._source.backend.show(folder.name), reason=NOT_RECURSIVE)

    async def _our_files(self, placer: Placer) -> Items[Named]:
        (backend, root), names = self._source, self._job.filter
        async for item in noting_empty_folders(backend.find(root, self._depth, ordered=True)):
            name = item.name[len(root) :]
            if item.is_folder and not item.problem:
                self._our_folders[name] = item
            elif marked := placer.marked_folder(item):
                self._our_folders.setdefault(marked.name[len(root) :], marked)
            else:
                if item.skip_reason:
                    self._links.add(name)
                elif names and names.limits and not item.is_link:  # on a quiet day, no file may be new enough
                    self._source_has_files |= names.admits(name)
                yield name, item

    async def _their_files(self) -> Items[Named]:
        backend, root = self._destination
        listed = False
        try:
            async for item in noting_empty_folders(backend.find(root, self._depth, ordered=True)):
                listed = True
                if item.is_folder and not item.problem:
                    self._their_folders[item.name[len(root) :]] = item
                elif not item.skip_reason:
                    yield item.name[len(root) :], item
        except FileNotFoundError:
            if listed:
                raise

    def _may_vanish(self, folder: Item) -> bool:
        """A folder without a marker goes with its last object."""
        return self._delete and not (self._destination.backend.has_real_folders or folder.info or folder.empty)

    def _compared(self, step: Copy, existing: Item) -> Step:
        if self._job.keep_existing:
            return step.result(Status.SKIPPED, reason=EXISTS)
        same = compare.same_by_listing(
            step.source_backend, step.item, step.destination_backend, existing, checksum=self._job.checksum
        )
        if self._job.preserve_posix and preserving.permissions_differ(step.item, existing):
            same = False
        if same:
            return step.result(Status.UNCHANGED)
        if self._keep_newer and compare.is_newer(existing, step.item):
            return step.result(Status.SKIPPED, reason=NEWER)
        step.existing = existing if same is None else None
        return step

    def _extra(self, name: str, item: Item) -> Iterator[Step]:
        if item.directory and not item.is_folder and self._source.backend.has_real_folders:
            if name.removesuffix(HADOOP_SUFFIX) + "/" in self._our_folders:  # which sorts before its marker
                return
        if item.is_link and self._job.links is Links.SKIP:
            return
        backend, names = self._destination.backend, self._job.filter
        if item.problem:
            if not (names and names.excludes(name)):
                yield failed(item.problem, backend.show(item.name))
        elif self._delete and (not names or names.admits(name)) and not is_under(name, self._links):
            try:
                if not names or names.selects(item, name):
                    self._files_to_delete += not item.is_folder
                    yield Delete(backend, item)
            except OSError as doubt:
                yield failed(doubt, backend.show(item.name))


def _remove_stale_partials(job: Job, source: Location, root: str, folders: Iterable[str], started_ns: int) -> None:
    """Remove what killed downloads left in `folders`, which are relative to `root`, once `source` has been synced.

    A partial file stays if it is locked, was touched since the sync began, or waits for another transfer's rerun.
    """
    inside = os.path.join(os.path.abspath(root), "")

    def is_superseded(url: str, local: str) -> bool:
        name = system.with_slashes(local.removeprefix(inside))
        covered = local.startswith(inside) and not job.keep_existing and (not job.filter or job.filter.admits(name))
        covered &= not (job.filter and job.filter.limits)
        return covered and url == source.backend.show(source.name + name)

    resumable = job.journals.resumable_partials(is_superseded) if job.journals else set()
    for folder in folders:
        if folder and job.filter and job.filter.excludes(folder):
            continue
        with suppress(OSError):
            for name in filter(is_partial, os.listdir(root + folder)):
                if name not in resumable:
                    _remove_unless_in_use(root + folder + name, started_ns)


def _remove_unless_in_use(path: str, started_ns: int) -> None:
    with suppress(OSError):
        descriptor = system.open_file(path, os.O_RDONLY)
        stale = False
        try:
            system.try_lock(descriptor, shared=True)
            stale = os.fstat(descriptor).st_mtime_ns < started_ns  # a writer takes its lock just after making the file
        finally:
            if stale:
                system.remove_and_close(path, descriptor)
            else:
                os.close(descriptor)
