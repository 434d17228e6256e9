"""The file that `open(path, "rb")` returns."""

from __future__ import annotations

import copyreg
import io
import operator
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stitchfs.errors import failure
from stitchfs.files.base import ObjectFile, read_lines, seek_target
from stitchfs.files.info import Info, as_info
from stitchfs.gcs.bucket import Head, Target
from stitchfs.old_pickles import _unpickle  # noqa: F401
from stitchfs.ops.namespace import tree
from stitchfs.ops.read.decoding import DecodedReader
from stitchfs.ops.read.following import Cursor, FollowingReader
from stitchfs.ops.read.opening import open_reader, reopen_reader
from stitchfs.ops.read.readahead import SMALLEST_FETCH, MiB
from stitchfs.ops.read.reader import Reader, StoredReader
from stitchfs.ops.read.snapshot import NO_BLOCK, Block
from stitchfs.ops.read.targets import BufferTarget, MemoryTarget
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import budget
from stitchfs.runtime.tasks import block_on

_FEW_BLOCKS = 16 * 2**20


class RandomAccessFile(ObjectFile):
    """One generation of an object. After an overwrite it gives the old bytes or `ObjectChangedError`.

    Reading it from start to end checks its CRC32C. It pickles with its generation and position.
    """

    __module__ = "stitchfs"  # pickles name the class by it

    cache: Any = None  # `blockcache::` assigns one, and reads must then go through it

    def __init__(self, fs: Any, reader: Reader, block_size: int, *, raw: bool, follow: bool) -> None:
        super().__init__(fs, reader.snapshot.path, "rb", block_size)
        self._reader = reader
        self._raw = raw
        self._follow = follow
        self._block = NO_BLOCK
        self._position = 0
        self._most_held = reader.snapshot.store.options.max_decoded_size

    def __reduce__(self) -> tuple[Any, ...]:
        """The state is a stored format, so it has only plain values. The copy is open even if this file is closed."""
        head = self._reader.snapshot.head
        state = {"fs": self.fs, "bucket": self.bucket, "key": self.key, "name": self.name, "block_size": self.blocksize}
        state |= {"generation": head.generation, "size": head.size, "crc32c": head.crc, "gzip": head.gzip}
        state |= {"raw": self._raw, "follow": self._follow, "position": self._position}
        return copyreg.__newobj__, (RandomAccessFile,), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        fs, raw, follow = state["fs"], state["raw"], state["follow"]
        path = ObjectPath(state["bucket"], state["key"])
        head = Head(state["generation"], state["size"], 0, 0, state["crc32c"], state["gzip"])
        reader = block_on(reopen_reader(fs._store, path, head, raw=raw, follow=follow))
        RandomAccessFile.__init__(self, fs, reader, state["block_size"], raw=raw, follow=follow)
        self.name, self._position = state["name"], state["position"]

    @property
    def size(self) -> int:
        """In the bytes that reads give. For a gzip-encoded object, that takes one pass over it."""
        return block_on(self._reader.size())

    @property
    def generation(self) -> str:
        snapshot = self._reader.snapshot
        return str(snapshot.path.generation or block_on(snapshot.info()).generation)

    @property
    def cursor(self) -> str:
        """A short text from which `fs.open(path, follow=True, cursor=text)` goes on, in any process."""
        return self._cursor_at(self._position)

    def info(self) -> Info:
        return as_info(block_on(self._reader.snapshot.info()))

    def url(self) -> str:
        return str(self.fs.url(self.path, generation=None if self._follow else self.generation))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        self._check_open()
        return self._position

    def seek(self, loc: int, whence: int = io.SEEK_SET) -> int:
        self._position = seek_target(loc, whence, self.tell(), lambda: self.size)
        return self._position

    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, fewer only at the end. Thread-safe, and the position stays."""
        self._check_open()
        offset, size = operator.index(offset), operator.index(size)
        if offset < 0 or size < 0:
            raise ValueError(f"offset and size cannot be negative; got {offset} and {size}")
        data = self._reader.at_hand(offset, size) if size else b""
        if data is None:
            data = self._reader.snapshot.read_local(offset, offset + size)
        return block_on(self._reader.read_at(offset, size)) if data is None else data

    def read(self, length: int | None = -1) -> bytes:
        self._check_open()
        position, block = self._position, self._block
        size = -1 if length is None else operator.index(length)
        if size >= 0 and 0 <= (skip := position - block.start) <= len(block.data) - size:
            data = block.data[skip : skip + size]
        elif size < 0:
            data = self._read_rest()
        else:
            data = self._read(size)
        self._position = position + len(data)
        return data

    def read1(self, size: int | None = -1, /) -> bytes:
        data = self._next_bytes(io.DEFAULT_BUFFER_SIZE if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def peek(self, size: int = 0, /) -> bytes:
        return self._next_bytes(max(size, io.DEFAULT_BUFFER_SIZE))

    def readinto(self, buffer: Any, /) -> int:
        self._check_open()
        with memoryview(buffer) as view, view.cast("B") as flat:
            filled = self._fill(BufferTarget(flat, self._position), len(flat))
        self._position += filled
        return filled

    def readline(self, size: int | None = -1, /) -> bytes:
        # Most lines lie within the block at hand, and a parser asks for millions of them. A closed file has no block.
        block = self._block
        if size == -1 and (skip := self._position - block.start) >= 0:
            if 0 < (length := block.data.find(b"\n", skip) + 1 - skip) <= self._most_held:
                self._position += length
                return block.data[skip : skip + length]
        self._check_open()
        position, parts = self._position, []
        limit = position + size if size is not None and size >= 0 else 2**63
        while position < limit and (block := self._block_at(position, 1)).data:
            skip = position - block.start
            end = block.data.find(b"\n", skip, min(limit, block.end) - block.start) + 1
            parts.append(block.data[skip : end or min(limit, block.end) - block.start])
            position += len(parts[-1])
            self._check_held(position - self._position)
            if end:
                break
        self._position = position
        return b"".join(parts)

    def readlines(self, hint: int | None = -1, /) -> list[bytes]:
        start = self._position
        try:
            return read_lines(self, hint, self._check_held)
        except BaseException:
            self._position = start  # like any other read, one that fails consumes nothing
            raise

    def close(self) -> None:
        if not self.closed:
            self.closed, self._block = True, NO_BLOCK
            self._reader.close()

    def _cursor_at(self, position: int) -> str:
        snapshot = self._reader.snapshot
        if snapshot.gzip:
            raise io.UnsupportedOperation("A gzip-encoded object cannot be followed, so it has no cursor")
        return Cursor.of(snapshot, position).text(snapshot.path)

    def _check_held(self, size: int) -> None:
        if isinstance(self._reader, DecodedReader):
            self._reader.check_held(size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.read_at(start, max(end - start, 0))

    def _next_bytes(self, size: int) -> bytes:
        """Up to `size` bytes from the position, all of one block."""
        self._check_open()
        block = self._block_at(self._position, size) if size else NO_BLOCK
        skip = self._position - block.start
        # A follower gives a line at a time, so that a text wrapper does not take the cursor past unread lines.
        if self._follow and (line_end := block.data.find(b"\n", skip, skip + size) + 1):
            size = line_end - skip
        return block.data[skip : skip + size]

    def _read_rest(self) -> bytes:
        if isinstance(self._reader, DecodedReader):  # whose size would take a pass of its own
            return block_on(self._reader.read_at(self._position, 2**63))
        return self._read(max((self.size if self._follow else self._reader.snapshot.size) - self._position, 0))

    def _read(self, size: int) -> bytes:
        snapshot = self._reader.snapshot
        if size >= SMALLEST_FETCH and not self.cache:
            if (data := snapshot.read_local(self._position, self._position + size)) is not None:
                return data
        if snapshot.gzip and not self._raw and size > min(_FEW_BLOCKS, snapshot.store.options.max_decoded_size):
            return block_on(self._reader.read_at(self._position, size))  # which knows the limit on decoded bytes
        if direct := self._direct_size(size):  # joining would hold every byte twice
            if direct == snapshot.size and (whole := self._reader.at_hand(0, direct)) is not None:
                return whole
            target = MemoryTarget(self._position, self._position + direct)
            self._fill(target, direct)
            return target.take()
        pieces = list(self._pieces(size))
        if len(pieces) == 1 and len(pieces[0]) == len(self._block.data):
            return self._block.data[:]
        return b"".join(pieces)

    def _direct_size(self, size: int) -> int:
        """How much of a read is fetched straight into its result: a large one, or the whole, which can be mended."""
        stored = self._reader.snapshot.size
        if (
            self.cache
            or not isinstance(self._reader, StoredReader)
            or (self._follow and self._position + size > stored)
        ):
            return 0
        size = min(size, stored - self._position)
        # A file that is read once and left open would keep the block that the read came from.
        thrifty = size > SMALLEST_FETCH and not self._block.data and budget.is_crowded()
        return size if size > _FEW_BLOCKS or size == stored or thrifty else 0

    def _fill(self, target: Target, size: int) -> int:
        """Returns how many bytes there were."""
        start = position = self._position
        if (rest := self._direct_size(size)) and isinstance(self._reader, StoredReader):
            # The block in hand is part of the running CRC, so it must not be fetched again.
            if start and self._block.start <= start < self._block.end:
                target.write(start, piece := next(self._pieces(rest)))
                position += len(piece)
            block_on(self._reader.read_into(position, start + rest - position, target))
            return rest
        for piece in self._pieces(size):
            target.write(position, piece)
            position += len(piece)
        return position - start

    def _pieces(self, size: int) -> Iterator[memoryview]:
        position, end = self._position, self._position + size
        while position < end and (block := self._block_at(position, end - position)).data:
            piece = memoryview(block.data)[position - block.start : end - block.start]
            position += len(piece)
            yield piece

    def _block_at(self, position: int, wanted: int) -> Block:
        block = self._block
        if block.start <= position < block.end:
            return block
        if self.cache:
            block = Block(position, self.cache._fetch(position, position + max(wanted, io.DEFAULT_BUFFER_SIZE)))
        elif local := self._reader.snapshot.read_local(position, position + min(max(wanted, SMALLEST_FETCH), MiB)):
            block = Block(position, local)
        else:
            block = block_on(self._reader.block(position, wanted))
        if block.data:
            self._block = block
        return block


def open_file(
    store: Store, path: ObjectPath, *, raw: bool = False, follow: bool = False, cursor: Cursor | None = None
) -> Reader:
    """A reader for a name that the user gave, and that may prove to be a directory."""
    if cursor:
        return block_on(FollowingReader.resume(store, path.as_file(), cursor))
    try:
        return block_on(open_reader(store, path.as_file(), raw=raw, follow=follow))
    except FileNotFoundError:
        directory = False
        with suppress(PermissionError):
            directory = block_on(tree.is_directory(store, path))
        if directory:
            raise failure(IsADirectoryError, path, "Is a directory") from None
        raise
