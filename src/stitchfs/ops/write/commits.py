"""The commit list, by which a writer whose reply was lost learns whether its write was committed. No I/O.

This is a stored format. The custom metadata key `stitchfs-commits` holds entries `BASE:ID`, oldest
first and separated by commas. BASE is the generation that the commit replaced (0 for none), and ID is
random. It starts with `w` if the commit replaced the bytes, rather than appended to them, and with `g`
if it merged tails from the queue. Only one commit can replace a given generation, so an entry decides the
matter for everyone who tried from that base. Entries of any other shape are carried along unread.
"""

import os
from collections.abc import Mapping
from itertools import dropwhile

from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.options.writing import COMMITS_KEY, MAX_METADATA_BYTES, metadata_size

MAX_ENTRIES = 40


def new_id() -> str:
    return os.urandom(6).hex()


def new_replacement_id() -> str:
    return "w" + new_id()[1:]


def new_group_id() -> str:
    return "g" + new_id()[1:]


def is_group(commit: str) -> bool:
    return commit.startswith("g")


def entries(metadata: Mapping[str, str]) -> list[str]:
    return [entry for entry in metadata.get(COMMITS_KEY, "").split(",") if entry]


def successor(live: ObjectInfo, base: int) -> str | None:
    """The ID of the commit that replaced `base`, if the list still has it."""
    return next((entry.partition(":")[2] for entry in entries(live.metadata) if entry.startswith(f"{base}:")), None)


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


def id_of(to: Destination) -> str | None:
    """The ID with which a write is signed. Only one with a precondition is."""
    signed = entries(to.fields.get("metadata", {})) if to.if_generation is not None else []
    return signed[-1].partition(":")[2] if signed else None


def as_committed(live: ObjectInfo, to: Destination) -> ObjectInfo:
    """The generation that a committed write made. If others have built on it since, the next entry names it."""
    ours = f"{to.if_generation}:{id_of(to)}"
    later = list(dropwhile(lambda entry: entry != ours, entries(live.metadata)))[1:]
    if not (bases := [base for entry in later if (base := entry.partition(":")[0]).isdecimal()]):
        return live
    size = to.attempts.content[0] if to.attempts.content else 0
    return ObjectInfo(live.bucket, {**live.resource, **to.fields, "generation": bases[0], "size": size, "crc32c": None})


def only_appends_since(live: ObjectInfo, ancestor: ObjectInfo) -> bool:
    """Whether the list proves it. The proof may also have been pushed out."""
    since = list(dropwhile(lambda entry: not entry.startswith(f"{ancestor.generation}:"), entries(live.metadata)))
    return bool(since) and live.size >= ancestor.size and not any(":w" in entry for entry in since)
