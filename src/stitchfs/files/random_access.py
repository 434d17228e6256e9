"""The file that `open(path, "rb")` returns."""

from __future__ import annotations

import io
import operator
from collections.abc import Iterator
from typing import Any

from stitchfs.files.base import ObjectFile, read_lines, seek_target
from stitchfs.files.info import Info, as_info
from stitchfs.gcs.json.media import Head
from stitchfs.ops.read.decoding import DecodedReader
from stitchfs.ops.read.opening import reopen_reader
from stitchfs.ops.read.reader import Block, Reader
from stitchfs.ops.read.targets import MemoryTarget
from stitchfs.paths import ObjectPath

_FEW_BLOCKS = 16 * 2**20


class RandomAccessFile(ObjectFile):
    """One generation of an object. After an overwrite it gives the old bytes or `ObjectChangedError`.

    Reading it from start to end checks its CRC32C. It pickles with its generation and position.
    """

    cache: Any = None  # `blockcache::` assigns one, and reads must then go through it

    def __init__(self, fs: Any, reader: Reader, block_size: int, *, raw: bool, follow: bool) -> None:
        super().__init__(fs, reader.snapshot.path, "rb", block_size)
        self._reader = reader
        self._raw = raw
        self._follow = follow
        self._block = Block()
        self._position = 0

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        snapshot = self._reader.snapshot
        state = (snapshot.path, snapshot.head, self.blocksize, self._raw, self._follow, self._position)
        return _unpickle, (self.fs, *state)

    @property
    def size(self) -> int:
        """In the bytes that reads give. For a gzip-encoded object, that takes one pass over it."""
        return self._reader.size

    @property
    def generation(self) -> str:
        snapshot = self._reader.snapshot
        return str(snapshot.path.generation or snapshot.info().generation)

    def info(self) -> Info:
        return as_info(self._reader.snapshot.info())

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
        return self._reader.read_at(offset, size) if size else b""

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
        size = io.DEFAULT_BUFFER_SIZE if size is None or size < 0 else size
        self._check_open()
        return self.read(min(size, self._block_at(self._position, size).end - self._position)) if size else b""

    def peek(self, size: int = 0, /) -> bytes:
        data = self.read1(max(size, io.DEFAULT_BUFFER_SIZE))
        self._position -= len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        self._check_open()
        with memoryview(buffer) as view, view.cast("B") as flat:
            filled = 0
            for piece in self._pieces(len(flat)):
                flat[filled : filled + len(piece)] = piece
                filled += len(piece)
        self._position += filled
        return filled

    def readline(self, size: int | None = -1, /) -> bytes:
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
        return read_lines(self, hint, self._check_held)

    def close(self) -> None:
        if not self.closed:
            self.closed, self._block = True, Block()
            self._reader.close()

    def _check_held(self, size: int) -> None:
        if isinstance(self._reader, DecodedReader):
            self._reader.check_held(size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.read_at(start, max(end - start, 0))

    def _read_rest(self) -> bytes:
        whole = None if self.cache else self._reader.read_all(self._position)
        return self._read(max(self.size - self._position, 0)) if whole is None else whole

    def _read(self, size: int) -> bytes:
        snapshot = self._reader.snapshot
        if snapshot.gzip and not self._raw and size > min(_FEW_BLOCKS, snapshot.store.options.max_decoded_size):
            return self._reader.read_at(self._position, size)  # which knows the limit on decoded bytes
        # Joining would hold every byte twice.
        if _FEW_BLOCKS < size <= snapshot.size - self._position:
            target, filled = MemoryTarget(size), 0
            for piece in self._pieces(size):
                target.write(filled, piece)
                filled += len(piece)
            return target.take()
        pieces = list(self._pieces(size))
        if len(pieces) == 1 and len(pieces[0]) == len(self._block.data):
            return self._block.data[:]
        return b"".join(pieces)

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
        else:
            block = self._reader.block(position, wanted)
        if block.data:
            self._block = block
        return block


def _unpickle(
    fs: Any, path: ObjectPath, head: Head, block_size: int, raw: bool, follow: bool, position: int
) -> RandomAccessFile:
    reader = reopen_reader(fs._store, path, head, raw=raw, follow=follow)
    file = RandomAccessFile(fs, reader, block_size, raw=raw, follow=follow)
    file.seek(position)
    return file
