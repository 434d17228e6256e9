"""The steps of a workload. `action` and `evidence` run in the process of a trial; the rest in the runner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks import content

if TYPE_CHECKING:
    from benchmarks.sites.base import Site

Action = Callable[[], Any]


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Place:
    """Folders, as `bucket/prefix` and on disk. The inputs last for a row; each trial has new outputs."""

    root: str
    input: str
    output: str
    local_input: Path
    local_output: Path


class Workload:
    footprint = 0  # bytes that the client may have to hold, in memory or in the page cache
    uploaded = 0  # bytes that the server will have to hold

    def seed(self, site: Site, place: Place) -> None:
        """Make the inputs, once for all clients."""

    def prepare(self, site: Site, place: Place) -> None:
        """Make what each trial uses up."""

    def action(self, client: Any, place: Place) -> Action:
        """Import and build what is needed, and return the call to be timed."""
        raise NotImplementedError

    def evidence(self, result: Any) -> Any:
        """Reduce what that call returned to something small."""
        return result

    def verify(self, site: Site, place: Place, evidence: Any) -> None:
        raise NotImplementedError


def expect(found: Any, wanted: Any) -> None:
    if found != wanted:
        raise WrongResult(f"wanted {wanted!r:.300}, found {found!r:.300}")


def read_through(file: Any) -> str:
    """Read to the end a MiB at a time, and return the checksum."""
    return content.crc(iter(partial(file.read, content.MiB), b""))


def local_checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            checksums[str(path.relative_to(folder))] = read_through(file)
    return checksums
