"""A handle's view of one generation: blocks on demand, read-ahead, and the checksum of a full pass.

A reader takes no lock. Each thing that it remembers is true by itself and is replaced in one step, so neither an
interrupt nor a second thread can make it give a wrong byte.
"""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import closing
from mmap import mmap
from typing import NamedTuple

from stitchfs import crc32c
from stitchfs.errors import ChecksumError
from stitchfs.gcs.bucket import Piece, Target
from stitchfs.ops.read import readahead
from stitchfs.ops.read.readahead import MiB, Run
from stitchfs.ops.read.snapshot import NO_BLOCK, Block, Snapshot, Span, joined_crc
from stitchfs.runtime.budget import Account
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Task
from stitchfs.runtime.threads import in_background


class Reader(ABC):
    """The bytes behind an open file, as stored or decoded."""

    snapshot: Snapshot

    @abstractmethod
    async def size(self) -> int: ...

    @abstractmethod
    async def block(self, offset: int, wanted: int) -> Block:
        """A block that holds `offset`, or an empty one at the end. `wanted` more bytes will be read."""

    @abstractmethod
    async def read_at(self, offset: int, size: int) -> bytes:
        """It has no effect on read-ahead."""

    def at_hand(self, offset: int, size: int) -> bytes | None:
        """What `read_at` would give, if that needs no request."""
        return None

    @abstractmethod
    def close(self) -> None: ...


class _Fetch(NamedTuple):
    start: int
    end: int
    task: Task[Block]


class StoredReader(Reader, ForkAware):
    """Reads stored bytes, further ahead the longer they are read in order, within the memory budget.

    A pass from the start is checked before its last bytes are handed over.
    """

    def __init__(self, snapshot: Snapshot, held: Block = NO_BLOCK) -> None:
        self.snapshot = snapshot
        self._run = Run(0, 0)
        self._checked = (0, 0)  # how far a pass from the start has come, and the CRC of that much
        self._damage: ChecksumError | None = None
        self._fetched = False
        super().__init__()
        self._hold(held)

    def _renew(self) -> None:
        self._ahead: dict[int, _Fetch] = {}  # in order, by start. Whoever pops one may wait for it or cancel it
        self._account = Account()

    async def size(self) -> int:
        return self.snapshot.size

    async def block(self, offset: int, wanted: int) -> Block:
        if self._damage:  # were it raised only once, a retry would end the file as if all were well
            raise self._damage
        if offset >= self.snapshot.size:
            return Block(offset)
        if offset != self._run.end and not self._fetch_of(offset):
            self._run = Run(offset, offset)
        try:
            block = await self._next_block(offset, wanted)
            await self._check(*block)
            if block.end == self.snapshot.size:  # the process may end as soon as it has the last bytes
                await self.snapshot.finish_storing()
        except BaseException:
            self._stop_reading_ahead()
            raise
        self._run.end = block.end
        self._run.reads += offset + wanted <= block.end  # a large read is one, however many blocks
        return block

    def at_hand(self, offset: int, size: int) -> bytes | None:
        held, end = self._held, min(offset + size, self.snapshot.size)
        if held.start <= offset and end <= held.end:
            return held.data[offset - held.start : max(end - held.start, 0)]
        return None

    async def read_at(self, offset: int, size: int) -> bytes:
        if (data := self.at_hand(offset, size)) is not None:
            return data
        self._note_first_fetch(offset)
        return await self.snapshot.read(offset, offset + size)

    async def read_into(self, offset: int, size: int, target: Target) -> None:
        """For a large read within the object. What is not here or on its way already goes straight to `target`."""
        snapshot, held, position, end = self.snapshot, self._held, offset, offset + size
        if self._damage:
            raise self._damage
        if size == snapshot.size:  # the caller has none of it yet, so damage can be mended
            self._stop_reading_ahead()
            target.write(held.start, data := held.data[:])
            if len(data) < size:  # otherwise it was checked as it came
                self._note_first_fetch(0)
                await snapshot.fill(target, [Piece(held.start, held.end, crc32c.extend(0, data))])
            return
        while position < end and (block := held if held.holds(position) else await self._take(position)):
            target.write(position, part := memoryview(block.data)[position - block.start : end - block.start])
            await self._check(position, part)
            position += len(part)
        if position == end:
            return
        self._stop_reading_ahead()
        self._note_first_fetch(position)
        self._run = Run(offset, end)
        checked, crc = self._checked if position else (0, 0)
        if not position <= checked < end:
            await snapshot.fetch([(position, end)], target)
            return
        snapshot.ask_for_crc()
        pieces = await snapshot.fetch([(position, checked), (checked, end)], target)
        rest = joined_crc(piece for piece in pieces if piece.start >= checked)
        await self._advance_check(end, crc32c.combine(crc, rest, end - checked))

    def close(self) -> None:
        self._stop_reading_ahead()
        self._hold(NO_BLOCK)
        self.snapshot.close()

    def _hold(self, block: Block) -> None:
        """Keep what came with the first reply."""
        self._held = block
        self._account.keep(len(block.data))

    async def _next_block(self, offset: int, wanted: int) -> Block:
        if (held := self._held).holds(offset):
            if offset + wanted > held.end:
                self._note_first_fetch(held.end)
                self._start_fetches(self._plan(held.end, offset + wanted))
            return held
        least = readahead.SAMPLE if self._note_first_fetch(offset) else readahead.SMALLEST_FETCH
        if least <= self.snapshot.alignment:  # the cache fetches a whole block anyway, so do not reach into the next
            least = 1
        spans = self._plan(offset, offset + max(wanted, least))
        if len(spans) == 1 and spans[0][0] == offset:  # with nothing to read ahead, no other thread is needed
            self._account.keep(len(held.data) + spans[0][1] - offset)
            return await self.snapshot.read_block(*spans[0])
        self._start_fetches(spans)
        # It is missing only if another thread has taken it.
        return await self._take(offset) or await self.snapshot.read_block(offset, offset + least)

    def _note_first_fetch(self, offset: int) -> bool:
        """Whether this is a jump away from the start, as when a data set takes one sample from each file."""
        fetched, self._fetched = self._fetched, True
        if fetched or self._held.start or not self._held.data:
            return False
        self.snapshot.store.sampled.note(posixpath.dirname(self.snapshot.path.name), jumped := offset > self._held.end)
        return jumped

    def _plan(self, offset: int, needed_to: int) -> list[Span]:
        """The fetches to add, so that they run from `offset` to as far as is needed or seems worthwhile."""
        size, streams = self.snapshot.size, self.snapshot.store.options.concurrency
        self._drop_before(offset if self._fetch_of(offset) else size)
        window = self._run.window()
        limit = self._account.limit if window or needed_to - offset > 2 * MiB else 0
        # Even a file that the budget has no room for reads in requests of a sensible size.
        needed_to = min(max(needed_to, offset + min(window, MiB)), size)
        horizon = min(needed_to + min(window, limit), size)
        step = readahead.block_size(horizon - offset, streams)
        if not window:
            step = max(step, 2 * MiB)
        self.snapshot.ask_for_crc()

        spans = [fetch[:2] for fetch in list(self._ahead.values())]
        started, position = len(spans), spans[-1][1] if spans else offset
        while position < horizon:
            end = min(position + step, size if window and horizon > needed_to else horizon)
            end = min(end + -end % self.snapshot.alignment, size)
            if spans and (len(spans) >= 2 * streams or end - spans[0][0] > limit):
                break
            spans.append((position, end))
            position = end
        return spans[started:]

    def _start_fetches(self, spans: list[Span]) -> None:
        for start, end in spans:
            self._ahead[start] = _Fetch(start, end, in_background(self.snapshot.read_block, start, end, ahead=True))
        self._count_fetches()

    def _fetch_of(self, offset: int) -> _Fetch | None:
        for fetch in list(self._ahead.values()):
            if fetch.start <= offset < fetch.end:
                return fetch
        return None

    async def _take(self, offset: int) -> Block | None:
        """The block that holds `offset`, if it is on its way."""
        found = self._fetch_of(offset)
        if found is None or self._ahead.pop(found.start, None) is not found:
            return None
        self._drop_before(offset)
        self._count_fetches()
        self._account.keep(len(self._held.data) + found.end - found.start)
        return await found.task

    def _stop_reading_ahead(self) -> None:
        self._drop_before(self.snapshot.size)

    def _drop_before(self, offset: int) -> None:
        passed = [fetch.start for fetch in list(self._ahead.values()) if fetch.end <= offset]
        for start in passed:
            if fetch := self._ahead.pop(start, None):
                fetch.task.cancel()
        if passed:
            self._count_fetches()

    def _count_fetches(self) -> None:
        self._account.hold(sum([fetch.end - fetch.start for fetch in list(self._ahead.values())]))

    async def _check(self, start: int, data: bytes | mmap | memoryview, own_crc: int | None = None) -> None:
        (checked, crc), end = self._checked if start else (0, 0), start + len(data)
        if checked == start and own_crc is not None:
            await self._advance_check(end, crc32c.combine(crc, own_crc, len(data)))
        elif start <= checked < end:
            await self._advance_check(end, crc32c.extend(crc, memoryview(data)[checked - start :]))

    async def _advance_check(self, end: int, crc: int) -> None:
        """Take the running CRC on to `end`, and compare it if that is the object's."""
        if end == (snapshot := self.snapshot).size and not await snapshot.matches(crc):
            self._damage = snapshot.corrupt()
            raise self._damage
        self._checked = end, crc


async def stream(snapshot: Snapshot, consume: Callable[[bytes], Awaitable[object]]) -> None:
    """Hand over all the stored bytes in order, reading ahead. The last come only once the whole is verified."""
    with closing(StoredReader(snapshot)) as reader:
        position = 0
        while (block := await reader.block(position, snapshot.size - position)).holds(position):
            await consume(block.data[position - block.start :])
            position = block.end
