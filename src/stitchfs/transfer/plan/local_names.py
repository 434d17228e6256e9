"""Refusing the names that a local disk cannot hold, or cannot tell apart."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator

from stitchfs.errors import failure
from stitchfs.ops import spelling
from stitchfs.runtime import system
from stitchfs.transfer.backends.items import stem
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Step


def checked(job: Job, steps: Iterable[Step]) -> Iterator[Step]:
    """A dry run finds only the illegal names, since it takes a write to learn what a disk tells apart."""
    spellings = _Spellings()
    for step in steps:
        if isinstance(step, Copy) and step.destination_backend == LOCAL:
            if fault := system.name_fault(step.name[step.named :]):
                step = step.failed(failure(OSError, step.source, fault, errno.EINVAL))
            elif not job.dry_run and (twin := spellings.claim(stem(step.name), step.named)):
                # Not `FileExistsError`, which means that this very file is there.
                step = step.failed(failure(OSError, step.source, f"This disk takes its name for {twin}", errno.EINVAL))
        yield step


class _Spellings:
    """Gives each file or folder one spelling: the one on the disk, or else the first in the plan.

    Names from a listing are held in memory only where the disk confuses some.
    """

    def __init__(self) -> None:
        self._folds: dict[str, spelling.Fold | None] = {}  # by destination folder
        self._claims: dict[str, str] = {}  # by folded name
        self._given: dict[str, str] = {}  # likewise, the names that the user gave in full
        self._listings: dict[str, dict[str, str]] = {}

    def claim(self, name: str, named: int) -> str | None:
        """What this name would be taken for, if that is spelt otherwise."""
        if named > len(name):  # it may replace a file that is spelt otherwise, as with any program
            first = self._given.setdefault(spelling.fold_both(name), name)
            fold = self._fold(os.path.dirname(name)) if first != name else None
            return first if fold and fold(first) == fold(name) else None
        if (fold := self._fold(folder := name[:named])) is None:
            return None
        for part in name[named:].split("/"):
            path = folder + part
            if (key := fold(path)) not in self._claims:
                self._claims[key] = folder + self._on_disk(folder, part, fold)
            if self._claims[key] != path:
                return self._claims[key]
            folder = path + "/"
        return None

    def _fold(self, folder: str) -> spelling.Fold | None:
        if folder not in self._folds:
            self._folds[folder] = spelling.probe(folder)
        return self._folds[folder]

    def _on_disk(self, folder: str, part: str, fold: spelling.Fold) -> str:
        if not os.path.lexists(folder + part):
            return part
        if fold(part) not in self._listings.get(folder, ()):
            try:
                self._listings[folder] = {fold(entry): entry for entry in os.listdir(folder)}
            except OSError:  # we may write there, but not look
                return part
        # What answers to a name that is not listed has another, as with the short names of Windows.
        return self._listings[folder].get(fold(part)) or os.path.basename(os.path.realpath(folder + part))
