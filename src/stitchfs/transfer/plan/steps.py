"""What a plan is made of, and what comes of it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from stitchfs.runtime.tasks import Work
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.items import Item

# Two reasons for skipping that are failures to the command, and nothing to fsspec.
SAME = "it is its own destination"
NOT_A_FILE = "it is a folder"
# Those that the user asked for.
EXISTS = "it exists"
NEWER = "the destination is newer"
LISTED = "the manifest lists it as done"
# A reason for ignoring.
NOT_RECURSIVE = "it is a folder, and -r was not given"


class Status(StrEnum):
    """The kinds of result. The values are those of the command's JSON output."""

    COPIED = "copied"
    MOVED = "moved"
    APPENDED = "appended"
    DELETED = "deleted"
    RESTORED = "restored"
    UPDATED = "updated"
    CREATED = "created"
    UNCHANGED = "unchanged"
    MATCHED = "matched"
    DIFFERENT = "different"
    MISSING = "missing"  # from the destination
    EXTRA = "extra"  # only the destination has it
    SKIPPED = "skipped"  # as the user asked
    IGNORED = "ignored"  # not a thing that can be copied, which the user should hear of
    FAILED = "failed"


@dataclass(slots=True)
class Result:
    """What became of one file or folder."""

    status: Status
    source: str | None
    destination: str | None = None
    size: int = 0
    reason: str | None = None
    error: Exception | None = None
    started: float | None = None  # when the work on it began, if there was any
    fingerprint: str | None = None  # see `Copy`

    @property
    def is_folder(self) -> bool:
        return (self.source or self.destination or "").endswith("/")


def failed(error: Exception, source: object, destination: object = None) -> Result:
    error.__traceback__ = None if isinstance(error, OSError) else error.__traceback__  # frames hold buffers
    return Result(Status.FAILED, str(source), None if destination is None else str(destination), error=error)


class Logged(NamedTuple):
    """What a manifest says of the copy that it last saw made to a destination."""

    fingerprint: str = ""
    # A row that gcloud or an earlier release wrote has no fingerprint, only these.
    size: float | None = None
    started: float | None = None


NOT_LOGGED = Logged()


@dataclass(slots=True)
class Copy:
    """Copy, move, append or compare one file, or make one folder."""

    source_backend: Backend
    item: Item
    destination_backend: Backend
    name: str
    named: int  # how much of `name` the user gave; the rest comes from a listing, and is not trusted
    existing: Item | None = None  # what is there now, if only its contents can show whether to replace it
    levels: int = 0  # how many of the folders above `name` are copies of those above the item
    logged: Logged | None = None  # `None` without a manifest
    fingerprint: str | None = None  # with a manifest, of the source's state and the options that shape the copy

    @property
    def one_at_a_time(self) -> bool:
        return self.source_backend.one_at_a_time or self.destination_backend.one_at_a_time

    @property
    def source(self) -> str:
        return self.source_backend.show(self.item.name)

    @property
    def destination(self) -> str:
        return self.destination_backend.show(self.name)

    def result(self, status: Status, size: int = 0, reason: str | None = None) -> Result:
        return Result(status, self.source, self.destination, size, reason, fingerprint=self.fingerprint)

    def failed(self, error: Exception) -> Result:
        return failed(error, self.source, self.destination)


class Delete(NamedTuple):
    """Remove a file or an empty folder that the source lacks: last of all, and only if nothing has failed."""

    backend: Backend
    item: Item


class Prune(NamedTuple):
    """Remove a folder once its contents have been moved."""

    backend: Backend
    item: Item


class Cleanup(NamedTuple):
    """Remove leftovers of our own, unreported: after the copies, before the deletions, and only if nothing failed."""

    action: Callable[[], None]


# A plan holds a `Result` for what it could decide by itself.
Step = Copy | Delete | Prune | Cleanup | Result

Report = Callable[[Result], object]
CarryOut = Callable[[AsyncIterable[Step], Report], Work[None]]
