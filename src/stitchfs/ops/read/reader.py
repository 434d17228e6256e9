"""A handle's view of one generation: blocks on demand, read-ahead, and the checksum of a full pass."""

from __future__ import annotations

import threading
from collections import deque
from mmap import mmap
from typing import NamedTuple, Protocol

from stitchfs import crc32c
from stitchfs.errors import ChecksumError
from stitchfs.gcs.bucket import Piece, Target
from stitchfs.ops.read import readahead
from stitchfs.ops.read.readahead import Run
from stitchfs.ops.read.snapshot import Snapshot, joined_crc
from stitchfs.runtime.budget import Account
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_background


class Block(NamedTuple):
    start: int = 0
    data: bytes | mmap = b""  # a slice of either is bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class Reader(Protocol):
    """The bytes behind an open file, as stored or decoded."""

    snapshot: Snapshot

    @property
    def size(self) -> int: ...

    def block(self, offset: int, wanted: int) -> Block:
        """A block that holds `offset`, or an empty one at the end. `wanted` more bytes will be read."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Thread-safe, and without effect on read-ahead."""

    def close(self) -> None: ...


class _Fetch(NamedTuple):
    start: int
    end: int
    task: Task[bytes | mmap]


class StoredReader(ForkAware):
    """Reads stored bytes, further ahead the longer they are read in order, within the memory budget.

    A pass from the start is checked before its last bytes are handed over.
    """

    def __init__(self, snapshot: Snapshot, held: Block) -> None:
        self.snapshot = snapshot
        self._run = Run(0, 0)
        self._checked = 0  # how far a pass from the start has come
        self._crc = 0
        self._damage: ChecksumError | None = None
        self._fetched = False
        super().__init__()
        self._hold(held)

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
            if offset != self._run.end and not self._is_scheduled(offset):
                self._run = Run(offset, offset)
            try:
                block = self._next_block(offset, wanted)
                self._check(block.start, block.data)
            except BaseException:
                self._stop_reading_ahead()
                raise
            self._run.end = block.end
            self._run.reads += offset + wanted <= block.end  # a large read is one, however many blocks
            return block

    def read_at(self, offset: int, size: int) -> bytes:
        held, end = self._held, min(offset + size, self.snapshot.size)
        if held.start <= offset and end <= held.end:
            return held.data[offset - held.start : max(end - held.start, 0)]
        self._note_first_fetch(offset)
        return block_on(self.snapshot.read(offset, end))

    def read_into(self, offset: int, size: int, target: Target) -> None:
        """For a large read within the object. What is not here or on its way already goes straight to `target`."""
        snapshot, position, end = self.snapshot, offset, offset + size
        with self._lock:
            if self._damage:
                raise self._damage
            if size == snapshot.size:  # the caller has none of it yet, so damage can be mended
                self._stop_reading_ahead()
                target.write(self._held.start, held := self._held.data[:])
                if len(held) < size:  # otherwise it was checked as it came
                    self._note_first_fetch(0)
                    block_on(snapshot.fill(target, [Piece(self._held.start, self._held.end, crc32c.extend(0, held))]))
                return
            while position < end and (block := self._block_at_hand(position)):
                target.write(position, data := memoryview(block.data)[position - block.start : end - block.start])
                self._check(position, data)
                position += len(data)
            self._note_first_fetch(position)
            self._run = Run(offset, end)
            checked, crc = (self._checked, self._crc) if position else (0, 0)
            if not position <= checked < end:
                block_on(snapshot.fetch([(position, end)], target))
                return
            snapshot.expect_to_verify()
            pieces = block_on(snapshot.fetch([(position, checked), (checked, end)], target))
            rest = joined_crc(piece for piece in pieces if piece.start >= checked)
            self._advance_check(end, crc32c.combine(crc, rest, end - checked))

    def close(self) -> None:
        with self._lock:
            self._stop_reading_ahead()
            self._hold(Block())

    def _hold(self, block: Block) -> None:
        """Keep what came with the first reply."""
        self._held = block
        self._account.keep(len(block.data))

    def _is_scheduled(self, offset: int) -> bool:
        return bool(self._ahead) and self._ahead[0].start <= offset < self._ahead[-1].end

    def _block_at_hand(self, offset: int) -> Block | None:
        if self._held.start <= offset < self._held.end:
            return self._held
        if not self._is_scheduled(offset):
            self._stop_reading_ahead()
            return None
        self._drop_before(offset)
        return self._take()

    def _next_block(self, offset: int, wanted: int) -> Block:
        if self._held.start <= offset < self._held.end:
            if offset + wanted > self._held.end:
                self._note_first_fetch(self._held.end)
                self._schedule(self._held.end, offset + wanted)
            return self._held
        sample = self._note_first_fetch(offset)
        self._schedule(offset, offset + max(wanted, readahead.SAMPLE if sample else readahead.SMALLEST_FETCH))
        return self._take()

    def _take(self) -> Block:
        fetch = self._ahead[0]
        try:
            block = Block(fetch.start, block_on(fetch.task))
        finally:
            self._drop_before(fetch.end)
        self._account.keep(len(self._held.data) + len(block.data))
        return block

    def _note_first_fetch(self, offset: int) -> bool:
        """Whether this is a jump away from the start, as when a data set takes one sample from each file."""
        fetched, self._fetched = self._fetched, True
        if fetched or self._held.start or not self._held.data:
            return False
        self.snapshot.store.sampled.note(self.snapshot.path, jumped := offset > self._held.end)
        return jumped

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
            self._ahead.append(_Fetch(position, end, in_background(self.snapshot.read_block, position, end)))
            account.add(end - position)
            position = end

    def _stop_reading_ahead(self) -> None:
        self._drop_before(self.snapshot.size)

    def _drop_before(self, offset: int) -> None:
        while self._ahead and self._ahead[0].end <= offset:
            fetch = self._ahead.popleft()
            fetch.task.cancel()
            self._account.add(fetch.start - fetch.end)

    def _check(self, start: int, data: bytes | mmap | memoryview) -> None:
        checked, crc = (self._checked, self._crc) if start else (0, 0)
        if start <= checked < start + len(data):
            self._advance_check(start + len(data), crc32c.extend(crc, memoryview(data)[checked - start :]))

    def _advance_check(self, end: int, crc: int) -> None:
        """Take the running CRC on to `end`, and compare it if that is the object's."""
        if end == self.snapshot.size and not block_on(self.snapshot.matches(crc)):
            self._damage = self.snapshot.corrupt()
            raise self._damage
        self._checked, self._crc = end, crc
