"""Refusing the names that a local disk cannot hold, or cannot tell apart."""

from __future__ import annotations

import errno
import os
from collections.abc import AsyncIterable, Callable

from stitchfs.errors import failure
from stitchfs.runtime import system
from stitchfs.runtime.forking import unique_hex
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.backends.items import stem
from stitchfs.transfer.backends.local import LOCAL, decompose, fold_both
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Step

Fold = Callable[[str], str]  # gives one result for all the spellings of a name

_ACCENTED = "\N{LATIN SMALL LETTER E WITH ACUTE}"


async def checked(job: Job, steps: AsyncIterable[Step]) -> Items[Step]:
    """A dry run finds only the illegal names, since it takes a write to learn what a disk tells apart."""
    spellings = _Spellings()
    async for step in steps:
        if isinstance(step, Copy) and step.destination_backend == LOCAL:
            if fault := system.name_fault(step.name[step.named :]):
                step = step.failed(failure(OSError, step.source, fault, errno.EINVAL))
            elif not job.dry_run and (twin := spellings.claim(stem(step.name), step.named)):
                # Not `FileExistsError`, which means that this very file is there.
                step = step.failed(
                    failure(OSError, step.source, f"This disk cannot tell its name from {twin}", errno.EINVAL)
                )
        yield step


class _Spellings:
    """Gives each file or folder one spelling: the one on the disk, or else the first in the plan.

    Names from a listing are held in memory only where the disk confuses some.
    """

    def __init__(self) -> None:
        self._folds: dict[str, Fold | None] = {}  # by destination folder
        self._claims: dict[str, str] = {}  # by folded name
        self._given: dict[str, str] = {}  # likewise, the names that the user gave in full
        self._listings: dict[str, dict[str, str]] = {}

    def claim(self, name: str, named: int) -> str | None:
        """What this name would be taken for, if that is spelt otherwise."""
        if named > len(name):  # it may replace a file that is spelt otherwise, as with any program
            first = self._given.setdefault(fold_both(name), name)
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

    def _fold(self, folder: str) -> Fold | None:
        if folder not in self._folds:
            self._folds[folder] = probe(folder)
        return self._folds[folder]

    def _on_disk(self, folder: str, part: str, fold: Fold) -> str:
        if not os.path.lexists(folder + part):
            return part
        if fold(part) not in self._listings.get(folder, ()):
            try:
                self._listings[folder] = {fold(entry): entry for entry in os.listdir(folder)}
            except OSError:  # we may write there, but not look
                return part
        # A name that exists but is not listed is an alias, such as a short name on Windows.
        return self._listings[folder].get(fold(part)) or os.path.basename(os.path.realpath(folder + part))


def probe(folder: str) -> Fold | None:
    """Which spellings the disk confuses in this folder, which need not exist yet. It makes a file for a moment."""
    folder = os.path.abspath(folder)
    while not os.path.isdir(folder) and folder != (parent := os.path.dirname(folder)):
        folder = parent
    name = f".{unique_hex()[:16]}{_ACCENTED}.stitchfs-partial"
    path = os.path.join(folder, name)
    try:
        descriptor = system.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except (OSError, ValueError):
        return fold_both  # at worst, this refuses a name that would have done
    try:
        ignores_case = os.path.lexists(os.path.join(folder, name.replace("partial", "PARTIAL")))
        normalises = os.path.lexists(os.path.join(folder, decompose(name)))
    finally:
        system.remove_and_close(path, descriptor)
    if ignores_case:
        return fold_both if normalises else str.casefold
    return decompose if normalises else None
