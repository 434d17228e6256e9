"""Many ranges of many objects, with near neighbours fetched together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchfs.gcs.bucket import changed
from stitchfs.ops.read.download import read_bytes
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather

# Ranges run in parallel anyway, so merging saves requests rather than time, and a wide gap is not worth it.
DEFAULT_MAX_GAP = 64 * 1024
_LARGEST_MERGED = 8 * 2**20

Range = tuple[ObjectPath, int | None, int | None]


@dataclass(slots=True)
class Merged:
    path: ObjectPath
    start: int
    end: int | None
    members: list[int]  # positions in the caller's list


def merge(ranges: Sequence[Range], max_gap: int) -> list[Merged]:
    alone, bounded = [], []
    for index, (path, start, end) in enumerate(ranges):
        if end is not None and 0 <= (start or 0) < end:
            bounded.append((path.name, path.generation or 0, start or 0, end, index))
        else:  # where it lies depends on the object's size
            alone.append(Merged(path, start or 0, end, [index]))

    merged: list[Merged] = []
    reach = 0
    for _, _, start, end, index in sorted(bounded):
        path = ranges[index][0]
        last = merged[-1] if merged and merged[-1].path == path else None
        if last and start - reach <= max_gap and max(end, reach) - last.start <= _LARGEST_MERGED:
            last.end = reach = max(end, reach)
            last.members.append(index)
        else:
            merged.append(Merged(path, start, reach := end, [index]))
    return merged + alone


async def read_ranges(
    store: Store, ranges: Sequence[Range], *, max_gap: int, limit: int, raw: bool, keep_going: bool
) -> list[bytes | Exception]:
    """All the ranges of one object are from one generation."""
    results: list[bytes | Exception] = [b""] * len(ranges)
    requests = merge(ranges, max_gap)

    async def read(merged: Merged, generation: int | None = None) -> int | None:
        """Returns the generation that it read."""
        data: bytes | Exception
        path = merged.path.at(generation) if generation else merged.path
        try:
            data, snapshot = await read_bytes(store, path.as_file(), merged.start, merged.end, raw=raw)
            generation = snapshot.path.generation or 0  # an empty object's is not told
        except Exception as error:
            data = changed(path) if generation and isinstance(error, FileNotFoundError) else error
            if not keep_going:
                raise data from data.__cause__
        for index in merged.members:
            _, start, end = ranges[index]
            if isinstance(data, bytes) and len(merged.members) > 1:
                results[index] = data[(start or 0) - merged.start : (end or 0) - merged.start]
            else:
                results[index] = data
        return generation

    pinned: dict[ObjectPath, int | None] = {}

    async def read_sharing(merged: Merged) -> int | None:
        """Ranges that name their generation can share a stream, where the bucket has such a thing."""
        generation = await read(merged, pinned.get(merged.path))
        if store.bucket(merged.path).state.rapid:
            pinned.setdefault(merged.path, generation)
        return generation

    generations = await gather(read_sharing, requests, limit)
    seen = [each for each in zip(requests, generations, strict=True) if each[1] is not None]
    newest: dict[ObjectPath, int] = {}
    for merged, generation in seen:
        newest[merged.path] = max(newest.get(merged.path, 0), generation or 0)
    behind = [merged for merged, generation in seen if generation != newest[merged.path]]
    await gather(lambda merged: read(merged, newest[merged.path]), behind, limit)
    return results
