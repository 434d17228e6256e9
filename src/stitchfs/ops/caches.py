"""What a filesystem may keep in memory: stats and blocks, which are both off by default, and hints for its reads.

Any thread may look something up. It takes no lock and keeps no count for that, so an interrupt can spoil neither.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from stitchfs import metrics
from stitchfs.gcs.client import Client
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Task
from stitchfs.runtime.threads import in_background

_MOST_HINTS = 1024


@dataclass(slots=True)
class _Stat:
    generation: int | None  # as it was asked for
    asked: float
    info: ObjectInfo | None = None


class StatCache:
    """For each name, the last stat of its live generation and the last of a named one. Least recently used first."""

    def __init__(self, options: Options, client: Client) -> None:
        self._capacity = options.stat_cache_max_entries
        self._max_age = options.stat_cache_max_age
        self.enabled = bool(self._capacity and self._max_age)
        self._client = client
        self._entries: OrderedDict[tuple[str, bool], _Stat] = OrderedDict()

    async def get(self, path: ObjectPath, stat: Callable[[ObjectPath], Awaitable[ObjectInfo]]) -> ObjectInfo:
        key, now = (path.name, path.generation is None), self._client.clock.now()
        entry = self._entries.get(key)
        if entry is None or entry.generation != path.generation or now - entry.asked >= self._max_age:
            # It is entered before the request, so that a write which overtakes the request can drop it.
            entry = self._entries[key] = _Stat(path.generation, now)
        metrics.count(self._client.metrics, "stat_cache_hits" if entry.info else "stat_cache_misses")
        try:
            entry.info = entry.info or await stat(path)
        except BaseException:
            self._entries.pop(key, None)
            raise
        with suppress(KeyError):  # another thread has dropped it
            self._entries.move_to_end(key)
            while len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return entry.info

    def forget(self, path: ObjectPath) -> None:
        if not self._entries:
            return
        keys = [(path.name, True), (path.name, False)]
        if path.is_directory:
            keys = [key for key in list(self._entries) if key[0].startswith(path.name)]
        for key in keys:
            self._entries.pop(key, None)


_Key = tuple[str, int | None, int, int]  # a name, a generation and its size, and the number of a block


class BlockCache(ForkAware):
    """The cache's tier in memory, least recently used first. Only the background thread adds and removes blocks."""

    def __init__(self, options: Options, client: Client) -> None:
        self._capacity = int(options.read_cache_max_size_mb * 2**20)
        self._max_age = options.read_cache_max_staleness or math.inf
        self.block_size = min(int(options.read_cache_block_size_mb * 2**20), self._capacity)
        self.enabled = self.block_size > 0
        self._client = client
        super().__init__()

    def _renew(self) -> None:
        self._blocks: OrderedDict[_Key, tuple[bytes, float]] = OrderedDict()
        self._size = 0

    def get(self, path: ObjectPath, size: int, number: int) -> bytes | None:
        with suppress(KeyError):
            data, expires = self._blocks[key := (path.name, path.generation, size, number)]
            if self._client.clock.now() < expires:
                self._blocks.move_to_end(key)
                return data
        return None

    def put(self, path: ObjectPath, size: int, number: int, data: bytes) -> None:
        key = path.name, path.generation, size, number
        self._size += len(data) - len(self._blocks.pop(key, (b"", 0))[0])
        self._blocks[key] = data, self._client.clock.now() + self._max_age
        while self._size > self._capacity:
            self._size -= len(self._blocks.popitem(last=False)[1][0])

    def forget(self, path: ObjectPath) -> Task[None]:
        """Drop the blocks of a name, and of all that is under it."""
        return in_background(self._forget, path.as_directory().name)

    async def _forget(self, prefix: str) -> None:
        for key in list(self._blocks):
            if f"{key[0]}/".startswith(prefix):
                self._size -= len(self._blocks.pop(key)[0])


class Hints:
    """What the last file of a kind showed, as a guess about the next. So a note that a race loses does no harm."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def note(self, name: str, holds: bool) -> None:
        if not holds:
            self._names.discard(name)
            return
        if len(self._names) >= _MOST_HINTS:
            self._names.clear()
        self._names.add(name)
