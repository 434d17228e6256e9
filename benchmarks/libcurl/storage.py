"""The fewest requests of the JSON API that do each job. Every byte passes once through CRC32C.

A download's checksum is computed for its cost alone: the benchmark verifies the result.
"""

from __future__ import annotations

import json
import mmap
import os
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from fastcrc import crc32

from benchmarks.libcurl.loop import Loop

MiB = 2**20
SLICE = 16 * MiB
_MOST_SOURCES = 32


class Storage:
    """Paths are `bucket/key`, and need no quoting but that of `/`."""

    def __init__(self, url: str, bucket: str, streams: int = 16, at_once: int = 256) -> None:
        self.loop = Loop()
        self._bucket, self._streams, self._at_once = bucket, streams, at_once
        self._objects = f"{url}/storage/v1/b/{bucket}/o"
        self._uploads = f"{url}/upload/storage/v1/b/{bucket}/o?uploadType=media&fields=generation&name="

    def download(self, paths: Iterable[str], take: Callable[[str, bytes], object], at_once: int = 0) -> None:
        def done(path: str, data: bytes) -> None:
            crc32.iscsi(data)
            take(path, data)

        self.loop.width = at_once or self._at_once
        for path in paths:
            self.loop.add(f"{self._objects}/{_quoted(path)}?alt=media", partial(done, path))
        self.loop.drain()

    def upload(self, files: Iterable[tuple[str, bytes]], at_once: int = 0) -> None:
        self.loop.width = at_once or self._at_once
        for path, data in files:
            self._send(path, data, crc32.iscsi(data))
        self.loop.drain()

    def find(self, path: str) -> list[str]:
        """Lists a folder, and then the folders in it side by side."""
        found: list[str] = []

        def page(query: str, token: str = "") -> None:
            fields = "fields=items(name,size,generation,crc32c),prefixes,nextPageToken"
            self.loop.add(f"{self._objects}?{fields}&{query}{token and '&pageToken='}{token}", partial(done, query))

        def done(query: str, reply: bytes) -> None:
            listing = json.loads(reply)
            if "nextPageToken" in listing:
                page(query, listing["nextPageToken"].replace("+", "%2B"))
            for prefix in listing.get("prefixes", ()):
                page(f"prefix={prefix}")
            found.extend(f"{self._bucket}/{item['name']}" for item in listing.get("items", ()))

        self.loop.width = self._at_once
        page(f"delimiter=/&prefix={_quoted(path)}/")
        self.loop.drain()
        return found

    def size(self, path: str) -> int:
        return int(json.loads(self.loop.call(f"{self._objects}/{_quoted(path)}"))["size"])

    def read_into(self, path: str, target: memoryview) -> None:
        for start in range(0, len(target), SLICE):
            part = target[start : start + SLICE]
            self._range(path, start, len(part), _filler(part), lambda _, part=part: crc32.iscsi(part))
        self.loop.drain()

    def get_file(self, path: str, local: str | os.PathLike) -> None:
        size = self.size(path)
        with open(local, "wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, size)
            for start in range(0, size, SLICE):
                self._range(path, start, SLICE, *_file_writer(file.fileno(), start))
            self.loop.drain()

    def blocks(self, path: str) -> Iterator[bytes]:
        """The object in order, a MiB at a time. Here the checksum is the caller's."""
        size, ready, ring = self.size(path), set(), allocate(self._streams * SLICE)

        def place(start: int) -> memoryview:
            return ring[start % len(ring) :][: min(SLICE, size - start)]

        def fetch(start: int) -> None:
            if start < size:
                self._range(path, start, SLICE, _filler(place(start)), lambda _: ready.add(start))

        for start in range(0, len(ring), SLICE):
            fetch(start)
        for start in range(0, size, SLICE):
            while start not in ready:
                self.loop.step()
            part = place(start)
            yield from (bytes(part[offset : offset + MiB]) for offset in range(0, len(part), MiB))
            fetch(start + len(ring))

    def put_file(self, local: str | os.PathLike, path: str) -> None:
        with open(local, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        starts = range(0, len(data), SLICE)
        self.compose([self.send_part(path, start, [data[start : start + SLICE]]) for start in starts], path)

    def send_part(self, path: str, number: int, buffers: list) -> str:
        """Starts the upload, and returns the name of the part."""
        part, crc = f"{path}.{number}", 0
        for buffer in buffers:
            crc = crc32.iscsi(buffer, crc)
        self.loop.width = self._streams
        self._send(part, buffers, crc)
        self.loop.step(wait=False)
        return part

    def compose(self, parts: list[str], path: str) -> None:
        self.loop.drain()
        if len(parts) > _MOST_SOURCES:
            groups = {f"{parts[n]}.all": parts[n : n + _MOST_SOURCES] for n in range(0, len(parts), _MOST_SOURCES)}
        else:
            groups = {path: parts}
        for target, sources in groups.items():
            names = [{"name": source.partition("/")[2]} for source in sources]
            body = json.dumps({"sourceObjects": names, "destination": {}, "deleteSourceObjects": True}).encode()
            self.loop.add(f"{self._objects}/{_quoted(target)}/compose", len, ["Content-Type: application/json"], body)
        self.loop.drain()
        if path not in groups:
            self.compose(list(groups), path)

    def _send(self, path: str, body: bytes | list, crc: int) -> None:
        checksum = f"X-Goog-Hash: crc32c={b2a_base64(crc.to_bytes(4), newline=False).decode()}"
        self.loop.add(self._uploads + _quoted(path), len, ("Content-Type: application/octet-stream", checksum), body)

    def _range(self, path: str, start: int, size: int, sink: Callable, done: Callable) -> None:
        self.loop.width = self._streams
        span = f"Range: bytes={start}-{start + size - 1}"
        self.loop.add(f"{self._objects}/{_quoted(path)}?alt=media", done, [span], sink=sink)


def allocate(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # huge pages only make it quicker to fill
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _quoted(path: str) -> str:
    return path.partition("/")[2].replace("/", "%2F")


def _filler(target: memoryview) -> Callable[[memoryview], None]:
    filled = 0

    def take(piece: memoryview) -> None:
        nonlocal filled
        start, filled = filled, filled + len(piece)
        target[start:filled] = piece

    return take


def _file_writer(descriptor: int, offset: int) -> tuple[Callable, Callable]:
    """A sink, and the call that ends it. libcurl hands over 16 KiB at a time, which is too little for a system call."""
    buffer, filled, crc = memoryview(bytearray(MiB // 4)), 0, 0

    def flush(_: object = None) -> None:
        nonlocal offset, filled, crc
        crc = crc32.iscsi(buffer[:filled], crc)
        offset += os.pwrite(descriptor, buffer[:filled], offset)
        filled = 0

    def take(piece: memoryview) -> None:
        nonlocal filled
        if filled + len(piece) > len(buffer):
            flush()
        start, filled = filled, filled + len(piece)
        buffer[start:filled] = piece

    return take, flush
