"""The commit list, by which a writer whose reply was lost learns whether its write landed. No I/O.

This is a stored format. The custom metadata key `stitchfs-commits` holds entries `BASE:ID`, oldest
first and separated by commas. BASE is the generation that the commit replaced (0 for none), and ID is
random. It starts with `w` if the commit replaced the bytes, rather than appended to them. Only one
commit can replace a given generation, so an entry settles the matter for everyone who tried from that
base. Entries of any other shape are carried along unread.
"""

import os
from collections.abc import Mapping
from enum import Enum, auto
from itertools import dropwhile

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.options.writing import COMMITS_KEY, MAX_METADATA_BYTES, metadata_size

MAX_ENTRIES = 40


class Verdict(Enum):
    LANDED = auto()
    LOST = auto()  # another commit replaced our base, so ours never will
    OPEN = auto()  # our base is still the live generation
    UNKNOWN = auto()


def new_id() -> str:
    return os.urandom(6).hex()


def new_replacement_id() -> str:
    return "w" + new_id()[1:]


def entries(metadata: Mapping[str, str]) -> list[str]:
    return [entry for entry in metadata.get(COMMITS_KEY, "").split(",") if entry]


def recorded(metadata: Mapping[str, str], base: int, commit: str) -> dict[str, str]:
    """The metadata with one more entry. Old ones give way, to the bound and to the user's own keys."""
    kept = [*entries(metadata), f"{base}:{commit}"][-MAX_ENTRIES:]
    while kept:
        result = {**metadata, COMMITS_KEY: ",".join(kept)}
        if metadata_size(result) <= MAX_METADATA_BYTES:
            return result
        del kept[0]
    raise ValueError(
        f"custom metadata holds at most {MAX_METADATA_BYTES:,} bytes, "
        f"and this leaves no room for the 45 that {COMMITS_KEY!r} needs"
    )


def verdict(live: ObjectInfo | None, base: int, commit: str) -> Verdict:
    history = entries(live.metadata) if live else []
    if any(entry.endswith(f":{commit}") for entry in history):
        return Verdict.LANDED
    if (live.generation if live else 0) == base:
        return Verdict.OPEN
    return Verdict.LOST if any(entry.startswith(f"{base}:") for entry in history) else Verdict.UNKNOWN


def only_appends_since(live: ObjectInfo, ancestor: ObjectInfo) -> bool:
    """Whether the list proves it. The proof may also have been pushed out."""
    since = list(dropwhile(lambda entry: not entry.startswith(f"{ancestor.generation}:"), entries(live.metadata)))
    return bool(since) and live.size >= ancestor.size and not any(":w" in entry for entry in since)
