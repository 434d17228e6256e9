"""A handle's view of one generation: blocks on demand, read-ahead, and the checksum of a full pass."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from functools import partial
from mmap import mmap
from typing import Protocol

from stitchfs import crc32c
from stitchfs.errors import ChecksumError
from stitchfs.gcs.json.media import Piece
from stitchfs.ops.read import readahead
from stitchfs.ops.read.readahead import Run
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import MemoryTarget
from stitchfs.runtime.budget import Account
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.tasks import RANGES, Task, shielded


@dataclass(frozen=True, slots=True)
class Block:
    start: int = 0
    data: bytes | mmap = b""  # a slice of either is bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class Reader(Protocol):
    snapshot: Snapshot

    @property
    def size(self) -> int: ...

    def block(self, offset: int, wanted: int) -> Block:
        """A block that holds `offset`, or an empty one at the end. `wanted` more bytes will be read."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Thread-safe, and without effect on read-ahead."""

    def read_all(self, offset: int) -> bytes | None:
        """Everything from `offset`, if there is a better way than block by block."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class _Fetch:
    start: int
    end: int
    task: Task[bytes | mmap]


class StoredReader(ForkAware):
    def __init__(self, snapshot: Snapshot, held: Block) -> None:
        self.snapshot = snapshot
        self._held = held  # what came with the first reply
        self._run = Run(0, 0)
        self._checked = 0  # how far a pass from the start has come
        self._crc = 0
        self._damage: ChecksumError | None = None
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._ahead: deque[_Fetch] = deque()
        self._account = Account()
        self.snapshot.forget_lookup()

    @property
    def size(self) -> int:
        return self.snapshot.size

    def block(self, offset: int, wanted: int) -> Block:
        with self._lock:
            if self._damage:  # were it raised only once, a retry would end the file as if all were well
                raise self._damage
            if offset >= self.snapshot.size:
                return Block(offset)
            scheduled = bool(self._ahead) and self._ahead[0].start <= offset < self._ahead[-1].end
            if offset != self._run.end and not scheduled:
                self._run = Run(offset, offset)
            try:
                block = self._next_block(offset, wanted)
                self._check(block)
            except BaseException:
                self._drop_before(self.snapshot.size)
                raise
            self._run.end = block.end
            self._run.reads += offset + wanted <= block.end  # a large read is one, however many blocks
            return block

    def read_at(self, offset: int, size: int) -> bytes:
        held, end = self._held, min(offset + size, self.snapshot.size)
        if held.start <= offset and end <= held.end:
            return held.data[offset - held.start : max(end - held.start, 0)]
        return self.snapshot.read(offset, end)

    def read_all(self, offset: int) -> bytes | None:
        held, snapshot = self._held, self.snapshot
        if offset or len(held.data) == snapshot.size:
            return None
        self.close()
        target = MemoryTarget(snapshot.size)
        target.write(held.start, data := held.data[:])
        snapshot.fill(target.write, [Piece(held.start, held.end, crc32c.extend(0, data))])
        return target.take()

    def close(self) -> None:
        with self._lock:
            self._drop_before(self.snapshot.size)
            self._account.keep(0)

    def _next_block(self, offset: int, wanted: int) -> Block:
        if self._held.start <= offset < self._held.end:
            if offset + wanted > self._held.end:
                self._schedule(self._held.end, offset + wanted)
            return self._held
        self._schedule(offset, offset + max(wanted, readahead.SMALLEST_FETCH))
        fetch = self._ahead[0]
        block = Block(fetch.start, fetch.task.adopted_result())
        self._drop_before(fetch.end)
        self._account.keep(len(block.data))
        return block

    def _schedule(self, offset: int, needed_to: int) -> None:
        """Have the queue start at `offset`, and reach as far as is needed or seems worthwhile."""
        size, streams, account = self.snapshot.size, self.snapshot.store.options.concurrency, self._account
        self._drop_before(offset if self._ahead and self._ahead[0].start <= offset else size)
        window = self._run.window()
        # Even a file that the budget has no room for reads in requests of a sensible size.
        needed_to = min(max(needed_to, offset + min(window, readahead.MiB)), size)
        horizon = min(needed_to + min(window, account.limit), size)
        step = readahead.block_size(horizon - offset, streams)
        if not window:
            step = max(step, 2 * readahead.MiB)
        if self._run.start == 0 and (window or horizon == size):
            self.snapshot.expect_to_verify()

        position = self._ahead[-1].end if self._ahead else offset
        while position < horizon:
            end = min(position + step, size if window and horizon > needed_to else horizon)
            if self._ahead and (len(self._ahead) >= 2 * streams or account.held + end - position > account.limit):
                break
            with shielded():
                task = RANGES.submit(partial(self.snapshot.read_block, position, end))
            self._ahead.append(_Fetch(position, end, task))
            account.add(end - position)
            position = end

    def _drop_before(self, offset: int) -> None:
        while self._ahead and self._ahead[0].end <= offset:
            fetch = self._ahead.popleft()
            fetch.task.cancel()
            self._account.add(fetch.start - fetch.end)

    def _check(self, block: Block) -> None:
        """Extend the running CRC, and compare it before the last block is handed over."""
        checked, crc = (self._checked, self._crc) if block.start else (0, 0)
        if not block.start <= checked < block.end:
            return
        crc = crc32c.extend(crc, memoryview(block.data)[checked - block.start :])
        if block.end == self.snapshot.size and not self.snapshot.matches(crc):
            self._damage = self.snapshot.corrupt()
            raise self._damage
        self._checked, self._crc = block.end, crc
