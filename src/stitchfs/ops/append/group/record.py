"""An object's queue, and the record of which of its tails are merged. Both are stored formats. No I/O.

A tail is the temporary object `<temp_prefix>.stitchfs-tmp/<QUEUE><ID>`. The record is the target's custom metadata key
`stitchfs-queue`: `ORIGIN:NAME:PREFIX`, and then for each commit a space and `TIME:ID,ID,...`.
docs/internals/formats.md has both.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write.temporaries import FOLDER
from stitchfs.options.writing import QUEUE_KEY

ID_DIGITS = 12
_FORMAT = re.compile(r"\d+:[0-9a-f]{8}:[0-9a-f]{8}( \d+:[0-9a-f]{12}(,[0-9a-f]{12})*)*", re.ASCII)


def _digest(text: str, digits: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def tail_id(tail: ObjectInfo) -> str:
    return tail.key[-ID_DIGITS:]


@dataclass(frozen=True, slots=True)
class Queue:
    """It lasts as long as its record. An overwrite drops that, so what the old object took cannot reach the new one."""

    origin: int  # the generation on which the record began
    name: str  # a digest of the target's key, since a copy takes the record along
    prefix: str  # a digest of `temp_prefix`

    def key_prefix(self, temp_prefix: str, key: str) -> str:
        return f"{temp_prefix}{FOLDER}{_digest(f'{self.origin}:{key}', 32 - ID_DIGITS)}"

    def is_under(self, temp_prefix: str) -> bool:
        return self.prefix == _digest(temp_prefix)


@dataclass(frozen=True, slots=True)
class Record:
    """It names every tail that is part of its generation and still exists."""

    queue: Queue
    merged: Mapping[str, int] = field(default_factory=dict)  # when each was, in seconds of the service's clock

    @classmethod
    def of(cls, target: ObjectInfo, temp_prefix: str) -> Record | None:
        """An empty one if the target has none of its own. `None` for another format, which must be left as it is."""
        empty = cls(Queue(target.generation, _digest(target.key), _digest(temp_prefix)))
        if (text := target.metadata.get(QUEUE_KEY)) is None:
            return empty
        if not _FORMAT.fullmatch(text):
            return None
        (origin, name, prefix), *commits = (part.split(":") for part in text.split())
        if name != empty.queue.name:
            return empty
        merged = {tail: int(time) for time, tails in commits for tail in tails.split(",")}
        return cls(Queue(int(origin), name, prefix), merged)

    def __str__(self) -> str:
        commits = [f" {time}:{','.join(tails)}" for time, tails in groupby(self.merged, self.merged.get)]
        return f"{self.queue.origin}:{self.queue.name}:{self.queue.prefix}{''.join(commits)}"
