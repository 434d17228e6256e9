"""What a filesystem may keep in memory: the results of stat, and blocks of objects. Both are off by default.

Any thread may look something up. It takes no lock and keeps no count for that, so an interrupt can spoil neither.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from stitchfs import metrics
from stitchfs.gcs.client import Client
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Future, shield
from stitchfs.runtime.threads import in_background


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


class _Block(NamedTuple):
    data: bytes
    fetched: float


class BlockCache(ForkAware):
    """Blocks of generations, least recently used first. Only the background thread adds and removes them."""

    def __init__(self, options: Options, client: Client) -> None:
        self._capacity = int(options.read_cache_max_size_mb * 2**20)
        self._max_age = options.read_cache_max_staleness or float("inf")
        self.block_size = min(int(options.read_cache_block_size_mb * 2**20), self._capacity)
        self.enabled = self.block_size > 0
        self._client = client
        super().__init__()

    def _renew(self) -> None:
        self._blocks: OrderedDict[tuple[str, int | None, int, int], _Block] = OrderedDict()
        self._loads: dict[tuple[str, int | None, int, int], Future[bytes]] = {}
        self._size = 0

    async def get(self, path: ObjectPath, start: int, end: int, load: Callable[[], Awaitable[bytes]]) -> bytes:
        """Callers that want the same block share one load."""
        return await in_background(self._get, (path.name, path.generation, start, end), load)

    def forget(self, path: ObjectPath) -> None:
        """Drop the blocks of a name, and of all that is under it."""
        if self._blocks:
            in_background(self._forget, path.as_directory().name)

    async def _get(self, key: tuple[str, int | None, int, int], load: Callable[[], Awaitable[bytes]]) -> bytes:
        block = self._blocks.get(key)
        if block and self._client.clock.now() - block.fetched < self._max_age:
            metrics.count(self._client.metrics, "block_cache_hits")
            self._blocks.move_to_end(key)
            return block.data
        metrics.count(self._client.metrics, "block_cache_hits" if key in self._loads else "block_cache_misses")
        if key not in self._loads:
            self._loads[key] = in_background(self._load, key, load)
        return await shield(self._loads[key])

    async def _load(self, key: tuple[str, int | None, int, int], load: Callable[[], Awaitable[bytes]]) -> bytes:
        try:
            data = await load()
        finally:
            del self._loads[key]
        self._size += len(data) - len(self._blocks.pop(key, _Block(b"", 0)).data)
        self._blocks[key] = _Block(data, self._client.clock.now())
        while self._size > self._capacity:
            self._size -= len(self._blocks.popitem(last=False)[1].data)
        return data

    async def _forget(self, prefix: str) -> None:
        for key in [key for key in self._blocks if f"{key[0]}/".startswith(prefix)]:
            self._size -= len(self._blocks.pop(key).data)
