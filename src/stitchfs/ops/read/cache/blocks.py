"""Reading through the cache: from memory, else from the disk, else from whoever is fetching it, else by a fetch."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable

from stitchfs import crc32c, metrics
from stitchfs.gcs.bucket import Piece, Target
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.read.cache.entry import BLOCK_SIZE, Entry, runs
from stitchfs.ops.read.growth import PrefixSnapshot
from stitchfs.ops.read.readahead import LARGEST_BLOCK
from stitchfs.ops.read.snapshot import Block, Snapshot, Span
from stitchfs.ops.store import Store
from stitchfs.options.spelling import spelled
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.futures import Cancelled, Future, Task, shield, shielded
from stitchfs.runtime.tasks import gather, spawn, stop
from stitchfs.runtime.threads import in_background, in_thread, run_blocking

logger = logging.getLogger("stitchfs")

Blocks = dict[int, Block]  # by number. Neighbours that came together share one `Block`

_MOST_FETCHING = 256  # blocks, each of which is in memory until it is stored
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05

# The blocks that this process is fetching. Only the background thread uses it.
_fetching: dict[tuple[Hashable, int], Future[Blocks]] = {}
on_fork(after_in_child=_fetching.clear)
# The loads of read-ahead, which may go on after their reader has its blocks.
_storing: dict[Task[Blocks], CachedSnapshot] = {}
on_fork(after_in_child=_storing.clear)


class CachedSnapshot(Snapshot):
    """A generation whose blocks are fetched once, however many threads and processes want them."""

    largest_slice = LARGEST_BLOCK

    entry: Entry | None  # its files in `cache_dir`
    _source: PrefixSnapshot  # for the blocks that are not cached
    _last_local = -1  # the block that `read_local` counted last, so that many small reads of it are one hit

    @classmethod
    def open(cls, store: Store, info: ObjectInfo, *, on_disk: bool, live: bool) -> CachedSnapshot:
        """If the generation is `live`, the disk need not keep older ones."""
        snapshot = cls.of(store, info)
        snapshot._source = PrefixSnapshot.of(store, info)
        snapshot.learn(info)
        snapshot.entry = Entry(store.options, store.client.url, info, live=live) if on_disk else None
        snapshot.alignment = BLOCK_SIZE if on_disk else store.blocks.block_size
        return snapshot

    async def keep_open(self) -> None:
        """For many reads. If the object is complete on the disk, `read_local` then serves them."""
        if self.entry:
            await run_blocking(self.entry.keep_open)

    def read_local(self, start: int, end: int) -> bytes | None:
        data = self.entry.read_kept(start, end) if self.entry else None
        if data:
            first, last = start // BLOCK_SIZE, (start + len(data) - 1) // BLOCK_SIZE
            self._count("hits", last - first + (first != self._last_local))
            self._last_local = last
        return data

    async def read_block(self, start: int, end: int, *, ahead: bool = False) -> Block:
        end = min(end, self.size)
        blocks = await self._blocks(start, end, ahead)
        if (first := blocks[start // self.alignment]).end >= end:
            return first
        return Block(start, b"".join(part for _, part in self._parts(blocks, start, end)))

    async def fetch_slice(self, target: Target, span: Span) -> Piece:
        piece = Piece(span[0], span[0], 0)
        for block, part in self._parts(await self._blocks(*span), *span):
            target.write(piece.end, part)
            crc = block.crc if block.crc is not None and len(part) == len(block.data) else crc32c.extend(0, part)
            piece.end, piece.crc = piece.end + len(part), crc32c.combine(piece.crc, crc, len(part))
        return piece

    async def finish_storing(self) -> None:
        for task, snapshot in _storing.copy().items():
            if snapshot is self:
                task.add_done_callback((ended := Future[None]()).finish)
                await ended

    async def discard_copies(self) -> None:
        await self.finish_storing()
        await self.store.blocks.forget(self.path)
        if self.entry:
            await run_blocking(self.entry.discard)

    def close(self) -> None:
        if self.entry:
            self.entry.close()

    def _parts(self, blocks: Blocks, position: int, end: int) -> Iterable[tuple[Block, memoryview]]:
        while position < end:
            block = blocks[position // self.alignment]
            yield block, memoryview(block.data)[position - block.start : end - block.start]
            position = block.end

    def _numbers(self, start: int, end: int) -> range:
        return range(start // self.alignment, -(-end // self.alignment))

    def _span(self, numbers: range) -> Span:
        return numbers.start * self.alignment, min(numbers.stop * self.alignment, self.size)

    def _by_number(self, blocks: Iterable[Block]) -> Blocks:
        return {number: block for block in blocks for number in self._numbers(block.start, block.end)}

    def _count(self, outcome: str, blocks: int) -> None:
        for _ in range(blocks):
            metrics.count(self.store.client.metrics, f"block_cache_{outcome}")

    def _in_memory(self, numbers: Iterable[int]) -> Blocks:
        memory = self.store.blocks
        found = {number: memory.get(self.path, self.size, number) for number in numbers} if memory.enabled else {}
        return {number: Block(number * self.alignment, data) for number, data in found.items() if data}

    async def _blocks(self, start: int, end: int, ahead: bool = False) -> Blocks:
        """The one way to ask for blocks. A hit takes no lock, and stays on the caller's thread."""
        numbers = self._numbers(start, end)
        found = self._in_memory(numbers)
        if self.entry and len(found) < len(numbers):
            found |= self._by_number(await run_blocking(self.entry.read, start, end))
        self._count("hits", len(found))
        if len(found) < len(numbers):
            found |= await in_background(self._fill, [number for number in numbers if number not in found], ahead)
        return found

    async def _fill(self, numbers: list[int], ahead: bool) -> Blocks:
        """Fetch those of the blocks that nobody else is fetching, and wait for the others.

        Whoever is fetching them may have been stopped. So after half the timeout without progress, we fetch them too.
        """
        clock, patience = self.store.client.clock, self.store.client.timeout / 2
        owner = self.entry.whole if self.entry else (self.store.blocks, self.path, self.size)
        found: Blocks = {}
        deadline, pause = clock.now() + patience, _FIRST_PAUSE
        while missing := [number for number in numbers if number not in found]:
            left = deadline - clock.now()
            free = [number for number in missing if (owner, number) not in _fetching]
            if new := self._in_memory(missing):
                self._count("hits", len(new))
            elif left <= 0:
                new = await self._load(missing, Future(), claim=False)
            elif free and len(_fetching) < _MOST_FETCHING:
                new = await (self._load_ahead(owner, free) if ahead else self._load_for_all(owner, free, Future()))
                if not new:  # another process has claimed them
                    await clock.sleep(min(pause := min(1.5 * pause, _LONGEST_PAUSE), left))
            elif other := _fetching.get((owner, missing[0])):
                theirs = await self._within(left, other)
                new = {number: theirs[number] for number in missing if number in theirs}
                self._count("hits", len(new))
            elif await self._within(left, next(iter(_fetching.values()))):  # for memory to fetch into
                deadline = clock.now() + patience
            if new:
                found |= new
                deadline = clock.now() + patience
        return found

    async def _load_ahead(self, owner: Hashable, numbers: list[int]) -> Blocks:
        """The reader gets the blocks while they are still being stored, so that its next fetches start sooner."""
        arrived = Future[Blocks]()

        def on_done(task: Task[Blocks]) -> None:
            del _storing[task]
            arrived.finish({}, task.error)

        _storing[task := spawn(self._load_for_all(owner, numbers, arrived))] = self
        task.add_done_callback(on_done)
        try:
            return await arrived
        except Cancelled:
            task.cancel()
            raise

    async def _load_for_all(self, owner: Hashable, numbers: list[int], arrived: Future[Blocks]) -> Blocks:
        """Those who wait get what was loaded. If that fails or is cancelled, they try for themselves."""
        outcome, found = Future[Blocks](), {}
        _fetching.update({(owner, number): outcome for number in numbers})
        try:
            return (found := await self._load(numbers, arrived, claim=True))
        finally:
            for number in numbers:
                del _fetching[owner, number]
            outcome.finish(found)

    async def _load(self, numbers: list[int], arrived: Future[Blocks], *, claim: bool) -> Blocks:
        """Claim, fetch and store. It leaves out the blocks that another process has claimed."""
        found: Blocks = {}
        claimed: list[range] = []
        fetched: list[Block] = []
        try:
            if self.entry and claim and self.entry.storing:
                found = self._by_number(await in_thread(self.entry.claim, numbers, claimed))
                self._count("hits", len(found))
                numbers = sorted(number for run in claimed for number in run if number not in found)
            wanted = runs(numbers, max(LARGEST_BLOCK // self.alignment, 1))
            fetched = await gather(self._fetch_run, wanted, self.store.options.concurrency)
            arrived.finish(found := found | self._by_number(fetched))
            return found
        finally:
            if self.entry and (claimed or (fetched and self.entry.storing)):
                with shielded():
                    await in_thread(self._store, self.entry, fetched, claimed)

    async def _fetch_run(self, numbers: range) -> Block:
        self._count("misses", len(numbers))
        block = await self._source.read_block(*self._span(numbers))
        if self.store.blocks.enabled:
            for index, number in enumerate(numbers):
                data = block.data[index * self.alignment : (index + 1) * self.alignment]
                self.store.blocks.put(self.path, self.size, number, data)
        return block

    def _store(self, entry: Entry, blocks: list[Block], claimed: list[range]) -> None:
        try:
            for block in blocks:
                if entry.storing:
                    entry.write(block)
        except OSError as error:
            self.give_up_storing(error)
        finally:
            entry.release(claimed)

    def give_up_storing(self, error: OSError) -> None:
        if self.entry:
            self.entry.storing = False
        if self.store.first_time("cache_dir warning"):
            where = spelled("cache_dir", self.store.options.cache_dir)
            logger.warning("Reads go on, but the cache (%s) cannot keep them: %s", where, error)

    async def _within(self, seconds: float, shared: Future[Blocks]) -> Blocks:
        """The result of another reader's load, or no blocks if it takes longer than `seconds`."""
        own = shield(shared)

        async def end_the_wait() -> None:
            await self.store.client.clock.sleep(seconds)
            own.finish({})

        timer = spawn(end_the_wait())
        try:
            return await own
        finally:
            await stop([timer])
