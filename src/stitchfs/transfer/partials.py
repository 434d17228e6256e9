"""Removing the partial files that killed downloads left in a synced folder."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from stitchfs.ops.local_files import is_partial
from stitchfs.runtime import system
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.job import Job


def remove_stale(job: Job, source: Location, root: str, folders: Iterable[str], started_ns: int) -> None:
    """Call it once `source` has been synced to `root`, with the folders that `root` had, by their relative names.

    A partial file stays if it is locked, was touched since the sync began, or waits for another transfer's rerun.
    """
    inside = os.path.join(os.path.abspath(root), "")

    def is_superseded(url: str, local: str) -> bool:
        name = system.with_slashes(local.removeprefix(inside))
        covered = local.startswith(inside) and not job.keep_existing and (not job.filter or job.filter.admits(name))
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
