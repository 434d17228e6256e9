"""What holds for every file of one bulk operation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from stitchfs.options import WriteOptions
from stitchfs.transfer.filters import Filter
from stitchfs.transfer.resume import Journals


class Links(Enum):
    """What becomes of a source that is a symbolic link to a file."""

    FOLLOW = auto()
    SKIP = auto()
    FOLLOW_INSIDE = auto()  # it fails if its target is outside the source folder, or is excluded


@dataclass(frozen=True)
class Job:
    """The settings of one bulk operation."""

    write: WriteOptions
    recursive: bool = False
    maxdepth: int | None = None
    filter: Filter | None = None
    links: Links = Links.FOLLOW
    move: bool = False
    append: bool = False
    gather: Callable[[bytes], object] | None = None  # takes the bytes of appends that the caller will commit together
    keep_existing: bool = False  # a destination that exists is skipped; needs `write.if_generation_match == 0`
    keep_newer: bool = False  # each destination is looked up, and skipped if it was modified later
    keep_mtime: bool = False  # an object that has none gives its creation time
    preserve_posix: bool = False  # times, mode and owner
    gzip: tuple[str, ...] = ()  # an upload is compressed if its name, in lower case, ends in one of these
    checksum: bool = False  # compare by contents, whatever the times say
    check: bool = False  # each file is only compared with its destination
    dry_run: bool = False
    streamed_sources: bool = False  # its sources come over time, so an upload must not wait for the next
    journals: Journals | None = None  # without them, an interrupted transfer leaves nothing, and starts again
    cluster_run: str = ""  # hex digits that name a run whose steps may be carried out twice

    @property
    def exclusive(self) -> bool:
        return self.write.if_generation_match == 0

    @property
    def keeps_attributes(self) -> bool:
        return self.keep_mtime or self.preserve_posix

    def compresses(self, name: str) -> bool:
        return bool(self.gzip) and name.lower().endswith(self.gzip)


def gzip_suffixes(given: object, write: WriteOptions) -> tuple[str, ...]:
    """How the names of the files to compress end: from true for all, or extensions in a list or between commas."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        chosen = _extensions(given.split(",")) if isinstance(given, str) else ("",) * bool(given)
    else:
        chosen = _extensions(listed) if (listed := list(given)) else ()
    if chosen and "contentEncoding" in write.fields:
        raise ValueError("A compressed upload always has the encoding gzip, so leave the content encoding out")
    return chosen


def _extensions(words: list[str]) -> tuple[str, ...]:
    names = [name for word in words if (name := str(word).strip().lstrip("*.").lower())]
    if not names or any(set(name) & set("/\\*?; ") for name in names):
        raise ValueError(f"Separate the extensions to compress with commas, as in html,css; got {','.join(words)!r}")
    return tuple(f".{name}" for name in names)
