"""Objects stored with `Content-Encoding: gzip`, read as their decoded bytes in bounded memory."""

from __future__ import annotations

import errno
import io
import os
import sys
import zlib
from typing import IO, Any

from stitchfs.errors import ChecksumError, failure
from stitchfs.ops.read.readahead import MiB
from stitchfs.ops.read.reader import Reader, StoredReader
from stitchfs.ops.read.snapshot import NO_BLOCK, Block, Snapshot
from stitchfs.options.spelling import spelled
from stitchfs.runtime import system
from stitchfs.runtime.threads import run_blocking

_BLOCK_SIZE = MiB
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_FIRST_INPUT = 1024


class DecodedReader(Reader):
    """gzip has no index: a seek forward decodes and discards, and a seek back starts again."""

    def __init__(self, snapshot: Snapshot, source: StoredReader | IO[bytes]) -> None:
        """`source` has the stored bytes, or is a file of those that the service decoded."""
        self.snapshot = snapshot
        self._source = source
        self._size = None if isinstance(source, StoredReader) else os.fstat(source.fileno()).st_size
        self._idle: dict[str, _Decoder] = {}

    async def size(self) -> int:
        if self._size is None:
            await self._read(sys.maxsize, 1)
        assert self._size is not None
        return self._size

    async def block(self, offset: int, wanted: int) -> Block:
        return Block(offset, await self._read(offset, _BLOCK_SIZE))

    async def read_at(self, offset: int, size: int) -> bytes:
        decoded = io.BytesIO()
        while (left := size - decoded.tell()) > 0:
            if not decoded.write(await self._read(offset + decoded.tell(), min(left, _BLOCK_SIZE))):
                break
            self.check_held(decoded.tell())
        return decoded.getvalue()

    def check_held(self, size: int) -> None:
        """A few kilobytes of gzip can decode to more than the machine has."""
        limit = self.snapshot.store.options.max_decoded_size
        if size > limit:
            cause = (
                f"The object decodes to more than {spelled('max_decoded_size', limit)} bytes: "
                "read it in parts, download it, or raise the limit"
            )
            raise failure(OSError, self.snapshot.path, cause, errno.EFBIG)

    def close(self) -> None:
        self._idle.clear()
        self._source.close()

    async def _read(self, offset: int, size: int) -> bytes:
        if not isinstance(self._source, StoredReader):
            return await run_blocking(system.read_at, self._source.fileno(), size, offset)
        # A decoder that stopped half-way has lost its place, so it is put back only on success.
        decoder = self._idle.pop("decoder", None)
        if decoder is None or decoder.position > offset:
            decoder = _Decoder(self._source)
        try:
            while decoder.position < offset and await decoder.read(min(offset - decoder.position, _BLOCK_SIZE)):
                pass
            data = await decoder.read(size)
        except (EOFError, zlib.error) as error:
            cause = f"The bytes are not the gzip that Content-Encoding promises ({error})"
            advice = f"{spelled('raw', True)} reads them as stored"
            raise failure(ChecksumError, self.snapshot.path, f"{cause}; {advice}") from None
        if len(data) < size:
            self._size = decoder.position
        self._idle["decoder"] = decoder
        return data


class _Decoder:
    """One pass over any number of gzip members. `gzip.GzipFile` cannot await its input."""

    def __init__(self, stored: StoredReader) -> None:
        self.position = 0
        self._stored = stored
        self._block = NO_BLOCK
        self._consumed = 0  # of the stored bytes
        self._member: Any = None
        self._step = _FIRST_INPUT

    async def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        decoded = io.BytesIO()
        while decoded.tell() < size:
            if not self._block.holds(self._consumed):
                self._block = await self._stored.block(self._consumed, 1)
            if not self._block.data:
                if self._member:
                    raise EOFError("it ends in the middle")
                break
            await run_blocking(self._decode_block, decoded, size)
        self.position += decoded.tell()
        return decoded.getvalue()

    def _decode_block(self, decoded: io.BytesIO, size: int) -> None:
        while decoded.tell() < size and self._block.holds(self._consumed):
            skip = self._consumed - self._block.start
            given = self._block.data[skip : skip + self._step]
            if not self._member and self._consumed and given[0] == 0:  # padding may follow a member
                self._consumed += len(given) - len(given.lstrip(b"\0"))
                continue
            member = self._member or zlib.decompressobj(_GZIP_FORMAT)
            decoded.write(member.decompress(given, size - decoded.tell()))
            self._consumed += len(given) - len(member.unused_data if member.eof else member.unconsumed_tail)
            # zlib copies the input that it leaves over, so a member gets more at a time only as it proves long.
            self._member, self._step = (None, _FIRST_INPUT) if member.eof else (member, min(2 * self._step, MiB // 2))
