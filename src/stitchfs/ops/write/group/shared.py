"""A tail that holds the bytes of several of this process's callers."""

from __future__ import annotations

import threading

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write.group.tail import QueuedTail
from stitchfs.runtime.tasks import block_on


class SharedTail:
    """After a failure, any of its holders may wait for it again. It stays in the queue until the last lets go."""

    def __init__(self, tail: QueuedTail) -> None:
        self.tail = tail
        self._holders = 1
        self._counting = threading.RLock()
        self._merging = threading.RLock()
        self._merged: ObjectInfo | None = None

    def merge(self) -> ObjectInfo | None:
        with self._merging:
            self._merged = self._merged or block_on(self.tail.merge())
            return self._merged

    def share(self) -> SharedTail:
        with self._counting:
            self._holders += 1
        return self

    def release(self) -> bool:
        """Whether that was the last holder."""
        with self._counting:
            self._holders -= 1
            return not self._holders
