"""Many ranges of many objects, with near neighbours fetched together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchfs.ops.read.download import download_from, read_bytes
from stitchfs.ops.read.opening import look_up, restarting
from stitchfs.ops.read.targets import MemoryTarget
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
    """All the ranges of one object are from one generation.

    An object's requests go out at once if they can, and nearly always meet the same generation. If they do not, or
    are too many, or there is a cache, a stat chooses the generation first.
    """
    results: list[bytes | Exception] = [b""] * len(ranges)
    requests: dict[ObjectPath, list[Merged]] = {}
    for merged in merge(ranges, max_gap):
        requests.setdefault(merged.path, []).append(merged)
    generations: dict[ObjectPath, set[int | None]] = {path: set() for path in requests}

    def deliver(merged: Merged, data: bytes | Exception) -> None:
        if isinstance(data, Exception) and not keep_going:
            raise data
        for index in merged.members:
            _, start, end = ranges[index]
            if isinstance(data, bytes) and len(merged.members) > 1:
                results[index] = data[(start or 0) - merged.start : (end or 0) - merged.start]
            else:
                results[index] = data

    async def read_alone(merged: Merged) -> None:
        try:
            data, snapshot = await read_bytes(store, merged.path.as_file(), merged.start, merged.end, raw=raw)
        except Exception as error:
            deliver(merged, error)
        else:
            generations[merged.path].add(snapshot.path.generation)
            deliver(merged, data)

    async def read_together(path: ObjectPath) -> None:
        snapshot = await look_up(store, path.as_file())

        async def read(merged: Merged) -> None:
            await download_from(snapshot, target := MemoryTarget(), merged.start, merged.end, raw=raw)
            deliver(merged, target.take())

        await gather(read, requests[path], max(limit * len(requests[path]) // total, 1))

    async def read_object(path: ObjectPath) -> None:
        try:
            await restarting(store, lambda: read_together(path))
        except Exception as error:
            for merged in requests[path]:
                deliver(merged, error)

    few = [] if store.caches_blocks else [each for found in requests.values() if len(found) <= limit for each in found]
    await gather(read_alone, few, limit)
    rest = [
        path
        for path, found in requests.items()
        if store.caches_blocks or len(found) > limit or len(generations[path]) > 1
    ]
    total = sum(len(requests[path]) for path in rest)
    await gather(read_object, rest, limit)
    return results
