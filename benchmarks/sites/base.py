"""What the runner and the workloads ask of a place that holds objects."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from benchmarks import content
from benchmarks.clients.base import WARM_UP
from benchmarks.rows import Row
from benchmarks.trial import Usage
from benchmarks.workloads.base import Place


class Site:
    description: str
    root: str  # bucket/prefix
    environ: dict[str, str]
    meter: Callable[[], Usage] = Usage  # called in the process of a trial, so it must pickle

    def __init__(self, scratch: Path) -> None:
        self._files = scratch / "files"

    def place(self, folder: str, trial: str = "") -> Place:
        remote, local = f"{self.root}/{folder}", self._files / folder
        return Place(self.root, f"{remote}/in", f"{remote}/out-{trial}", local / "in", local / "out")

    def empty(self) -> None:
        """Forget the row before."""
        shutil.rmtree(self._files, ignore_errors=True)
        self.remove(self.root)
        self.put(self.root, {WARM_UP: b"ready"})

    def put(self, folder: str, files: dict[str, bytes]) -> None:
        raise NotImplementedError

    def remove(self, folder: str) -> None:
        raise NotImplementedError

    def checksums(self, folder: str) -> dict[str, str]:
        """The CRC32C that the server has for each object, by its name within the folder."""
        raise NotImplementedError

    def download(self, path: str, local: Path) -> None:
        raise NotImplementedError

    def values(self, folder: str, field: str) -> dict[str, object]:
        """As `checksums`, for any field of the objects' resources."""
        raise NotImplementedError

    def computing_md5(self) -> AbstractContextManager[None]:
        """Objects that are made within this have an MD5, which a site may otherwise spare itself."""
        return nullcontext()

    def fill(self, folder: str, pattern: str, count: int, size: int) -> None:
        """Make `count` objects with the same bytes, named by formatting `pattern` with each index."""
        data = b"".join(content.blocks(size))
        self.put(folder, {pattern.format(index): data for index in range(count)})

    def reserve(self, size: int) -> None:
        """Get ready to be sent this many bytes."""

    def conditions(self, row: Row) -> AbstractContextManager[dict[str, str]]:
        """Yields a trial's environment. What a site models holds only within this, so that seeding is spared it."""
        return nullcontext(self.environ)
