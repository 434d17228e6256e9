"""The generations that a bucket's soft delete policy keeps."""

import heapq
from bisect import insort
from itertools import count
from typing import TYPE_CHECKING

from stitchfs.testing._index import SortedNames
from stitchfs.testing._rules import timestamp

if TYPE_CHECKING:
    from stitchfs.testing._model import Object

FIELDS = ("softDeleteTime", "hardDeleteTime", "restoreToken")

_MAX_BYTES = 256 * 2**20
_OVERHEAD = 1024  # counted for each generation, so that empty ones are bounded too


class SoftDeleted:
    """Keeps each generation until its time is up or, since this is all in memory, newer ones need the room."""

    def __init__(self) -> None:
        self.names = SortedNames()
        self._generations: dict[str, list[Object]] = {}
        self._by_expiry: list[tuple[float, int, Object]] = []
        self._serials = count()
        self._size = 0

    def add(self, obj: "Object", now: float, duration: int) -> None:
        serial = next(self._serials)
        obj.fields = obj.fields | {"softDeleteTime": timestamp(now), "hardDeleteTime": timestamp(now + duration)}
        if obj.bucket.hierarchical:
            obj.fields["restoreToken"] = f"{serial:032x}"
        self._size += obj.content.size + _OVERHEAD
        while self._by_expiry and self._size > _MAX_BYTES:
            self._drop_first()
        heapq.heappush(self._by_expiry, (now + duration, serial, obj))
        insort(self._generations.setdefault(obj.name, []), obj, key=lambda kept: kept.generation)
        self.names.add(obj.name)

    def versions(self, name: str) -> list["Object"]:
        """The generations of a name, oldest first."""
        return self._generations.get(name, [])

    def expire(self, now: float) -> None:
        while self._by_expiry and self._by_expiry[0][0] <= now:
            self._drop_first()

    def _drop_first(self) -> None:
        _, _, obj = heapq.heappop(self._by_expiry)
        self._size -= obj.content.size + _OVERHEAD
        self._generations[obj.name].remove(obj)
        if not self._generations[obj.name]:
            del self._generations[obj.name]
            self.names.remove(obj.name)
