"""The two opt-in caches: blocks of one generation, and the results of stat."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from stitchfs import metrics
from stitchfs.gcs.client import Client
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware

_Value = TypeVar("_Value")


@dataclass(slots=True, eq=False)
class _Entry(Generic[_Value]):
    born: float
    value: _Value | None = None
    weight: int = 0
    loading: threading.Lock = field(default_factory=threading.Lock)


class _Cache(ForkAware, Generic[_Value]):
    """Least recently used out first. Threads that want the same entry share one load."""

    def __init__(self, name: str, client: Client, capacity: int, max_age: float) -> None:
        self.enabled = capacity > 0
        self._name = name
        self._client = client
        self._capacity = capacity
        self._max_age = max_age
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._entries: OrderedDict[tuple[str, Hashable], _Entry[_Value]] = OrderedDict()
        self._parts: dict[str, set[Hashable]] = {}
        self._weight = 0

    def forget(self, path: ObjectPath) -> None:
        if not self.enabled:
            return
        with self._lock:
            names = [path.name]
            if path.is_directory:
                names = [name for name in self._parts if name.startswith(path.name)]
            for name in names:
                for part in list(self._parts.get(name, ())):
                    self._drop((name, part))

    def _get(self, key: tuple[str, Hashable], load: Callable[[], _Value], weight: int) -> _Value:
        entry = self._entry(key)
        with entry.loading:
            outcome = "misses" if entry.value is None else "hits"
            metrics.count(self._client.metrics, f"{self._name}_cache_{outcome}")
            if entry.value is None:
                try:
                    entry.value = load()
                finally:
                    self._account_for(key, entry, weight)
            return entry.value

    def _entry(self, key: tuple[str, Hashable]) -> _Entry[_Value]:
        now = self._client.clock.now()
        with self._lock:
            if key in self._entries and self._max_age and now - self._entries[key].born >= self._max_age:
                self._drop(key)
            if key not in self._entries:
                self._entries[key] = _Entry(now)
                self._parts.setdefault(key[0], set()).add(key[1])
            self._entries.move_to_end(key)
            return self._entries[key]

    def _account_for(self, key: tuple[str, Hashable], entry: _Entry[_Value], weight: int) -> None:
        with self._lock:
            if self._entries.get(key) is not entry:  # one of our writes overtook the load
                return
            if entry.value is None:
                self._drop(key)
                return
            entry.weight = weight
            self._weight += weight
            while self._weight > self._capacity:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: tuple[str, Hashable]) -> None:
        self._weight -= self._entries.pop(key).weight
        self._parts[key[0]].remove(key[1])
        if not self._parts[key[0]]:
            del self._parts[key[0]]


class StatCache(_Cache[ObjectInfo]):
    def __init__(self, options: Options, client: Client) -> None:
        capacity = options.stat_cache_max_entries if options.stat_cache_max_age else 0
        super().__init__("stat", client, capacity, options.stat_cache_max_age)

    def get(self, path: ObjectPath, load: Callable[[], ObjectInfo]) -> ObjectInfo:
        return self._get((path.name, path.generation), load, 1) if self.enabled else load()


class BlockCache(_Cache[bytes]):
    def __init__(self, options: Options, client: Client) -> None:
        capacity = int(options.read_cache_max_size_mb * 2**20)
        self.block_size = min(int(options.read_cache_block_size_mb * 2**20), capacity)
        super().__init__("block", client, capacity if self.block_size else 0, options.read_cache_max_staleness)

    def get(self, path: ObjectPath, start: int, end: int, load: Callable[[], bytes]) -> bytes:
        return self._get((path.name, (path.generation, start, end)), load, end - start)
