"""Objects stored with `Content-Encoding: gzip`, read as their decoded bytes in bounded memory."""

from __future__ import annotations

import errno
import gzip
import io
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from stitchfs.errors import ChecksumError, failure
from stitchfs.ops.read.reader import Block, StoredReader
from stitchfs.ops.read.snapshot import MiB, Snapshot
from stitchfs.runtime import system
from stitchfs.runtime.forking import ForkAware

_BLOCK_SIZE = MiB


class DecodedReader(ForkAware):
    """gzip has no index: a seek forward decodes and discards, and a seek back starts again."""

    def __init__(self, snapshot: Snapshot, source: StoredReader | IO[bytes]) -> None:
        """`source` has the stored bytes, or is a file of those that the service decoded."""
        self.snapshot = snapshot
        self._source = source
        self._size: int | None = None
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._decoder: gzip.GzipFile | None = None

    @property
    def size(self) -> int:
        if not isinstance(self._source, StoredReader):
            return os.fstat(self._source.fileno()).st_size
        if self._size is None:
            with self._decoding(self._source) as decoder:
                self._size = decoder.seek(0, io.SEEK_END)
        return self._size

    def block(self, offset: int, wanted: int) -> Block:
        return Block(offset, self._read(offset, _BLOCK_SIZE))

    def read_at(self, offset: int, size: int) -> bytes:
        decoded = io.BytesIO()
        while (left := size - decoded.tell()) > 0:
            if not decoded.write(self._read(offset + decoded.tell(), min(left, _BLOCK_SIZE))):
                break
            self.check_held(decoded.tell())
        return decoded.getvalue()

    def check_held(self, size: int) -> None:
        """A few kilobytes of gzip can decode to more than the machine has."""
        limit = self.snapshot.store.options.max_decoded_size
        if size > limit:
            cause = (
                f"The object decodes to more than max_decoded_size ({limit:,} bytes): "
                "read it in parts, download it, or raise the limit"
            )
            raise failure(OSError, self.snapshot.path, cause, errno.EFBIG)

    def close(self) -> None:
        self._source.close()

    def _read(self, offset: int, size: int) -> bytes:
        if not isinstance(self._source, StoredReader):
            return system.read_at(self._source.fileno(), size, offset)
        with self._decoding(self._source) as decoder:
            decoder.seek(offset)
            return decoder.read(size)

    @contextmanager
    def _decoding(self, stored: StoredReader) -> Iterator[gzip.GzipFile]:
        with self._lock:
            # A decoder that failed half-way has lost its place, so it is kept only on success.
            decoder, self._decoder = self._decoder or gzip.GzipFile(fileobj=_Stored(stored), mode="rb"), None
            try:
                yield decoder
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise self._undecodable(error) from None
            self._decoder = decoder

    def _undecodable(self, error: Exception) -> OSError:
        cause = f"The bytes are not the gzip that Content-Encoding promises ({error}); raw=True reads them as stored"
        return failure(ChecksumError, self.snapshot.path, cause)


class _Stored:
    """As much of a file as `GzipFile` needs."""

    def __init__(self, reader: StoredReader) -> None:
        self._reader = reader
        self._block = Block()
        self._position = 0

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        if not self._block.start <= self._position < self._block.end:
            self._block = self._reader.block(self._position, size)
        skip = self._position - self._block.start
        data = self._block.data[skip : skip + size]
        self._position += len(data)
        # The gzip module takes a short read of a header for a damaged one.
        return data + self.read(size - len(data)) if 0 < len(data) < size else data
