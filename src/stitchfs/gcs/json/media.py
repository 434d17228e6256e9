"""Reading stored bytes over the JSON API."""

from __future__ import annotations

import re
from collections.abc import Callable

from stitchfs import crc32c
from stitchfs.crc32c import Bytes
from stitchfs.errors import failure
from stitchfs.gcs.bucket import Head, Piece, Target, changed
from stitchfs.gcs.json.api import Call, object_route
from stitchfs.gcs.json.objects import ObjectCalls
from stitchfs.gcs.resources import Json, ObjectInfo, is_gzip
from stitchfs.http.messages import Response, Sink, Transient
from stitchfs.options.keys import CustomerKey
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task
from stitchfs.runtime.tasks import spawn

_HEADERS = (
    "x-goog-generation|x-goog-hash|x-goog-storage-class|x-goog-stored-content-encoding|x-goog-stored-content-length|"
    "age|cache-control|content-encoding|content-length|content-range"
)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_CRC = re.compile(r"crc32c=([\w+/=]+)")
_NEVER_STALE = re.compile(r"no-store|no-cache|max-age=0\b")
_LARGEST_CACHED = 10 * 2**20
_ENDLESS = 2**63


class MediaCalls(ObjectCalls):
    async def read(self, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], Target]) -> Piece:
        await self.wait_for_appends(path)
        return await self.decrypting(path, lambda key: _Read(self, path, start, end, begin).run(key))

    def media_url(self, path: ObjectPath) -> str:
        return self.client.url + self.target(*_media_route(path))


class _AskAgain(Exception):
    """The reply is no use, but the path now names the generation to ask for."""


class _Read:
    """One range, resumed mid-body from the generation that it began with. It is the sink of its own requests."""

    _head: Head | None = None
    _lookup: Task[ObjectInfo] | None = None
    _chose_generation = False
    _arriving = 0  # the offset of the next byte on the wire
    _ends_at: int | None = None  # and of the end of this reply
    _crc = 0

    def __init__(
        self, bucket: MediaCalls, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], Target]
    ) -> None:
        self._bucket = bucket
        self._path = path
        self._position = start
        self._end = end
        self._begin = begin

    async def run(self, key: CustomerKey | None) -> Piece:
        retries = self._bucket.client.retries(self._path)
        if self._bucket.state.edge_cached and self._path.generation is None:
            self._lookup = spawn(self._bucket.stat(self._path))  # so that it costs no round trip of its own
        try:
            while True:
                before = self._position
                try:
                    response = await self._bucket.attempt(self._call(key), retries)
                    head = self._head or self._start(await self._past_the_end(response))
                    if self._position < head.end and not head.transcoded:
                        raise Transient("the reply ended early")
                    return Piece(head.start, self._position, self._crc)
                except _AskAgain:
                    pass
                except FileNotFoundError:
                    if self._head is None and not self._chose_generation:
                        raise
                    raise changed(self._path) from None
                except Transient as fault:
                    if self._head and self._position >= self._head.end:
                        return Piece(self._head.start, self._position, self._crc)
                    if self._position > before:
                        retries.progressed()
                    await retries.wait(fault)
        finally:
            if self._lookup:
                self._lookup.cancel()

    def write(self, data: Bytes) -> None:
        # A server may ignore the range and send from the start.
        skip, self._arriving = self._position - self._arriving, self._arriving + len(data)
        if skip or self._arriving > (self._end or 0):
            data = memoryview(data)[skip : skip + (self._end or 0) - self._position]
        if data:
            self._target.write(self._position, data)
            self.filled(data)

    def lend(self) -> memoryview | None:
        exact = self._arriving == self._position and self._ends_at == self._end
        return self._target.view(self._position, self._end) if exact and self._end else None

    def filled(self, data: Bytes) -> None:
        self._crc = crc32c.extend(self._crc, data)
        self._position += len(data)

    def _call(self, key: CustomerKey | None) -> Call:
        path, last = self._path, "" if self._end is None else self._end - 1
        span = self._position if self._position < 0 else f"{self._position}-{last}"
        # Accepting gzip gets the stored bytes, which are what ranges and checksums refer to.
        headers = f"Range: bytes={span}", "Accept-Encoding: gzip"
        route, query = _media_route(path)
        return Call("download", "GET", route, path, query, None, headers, (416,), key=key, open_sink=self._open)

    async def _open(self, response: Response) -> Sink:
        headers = response.headers.pick(_HEADERS)
        generation = int(headers.get("x-goog-generation") or self._path.generation or 0)
        head = self._describe(headers, generation)
        if headers.get("x-goog-storage-class") == "RAPID":
            self._bucket.state.rapid = True
        if self._path.generation is None:
            cached = self._bucket.state.edge_cached = head.size <= _LARGEST_CACHED and _may_be_cached(headers)
            # A gateway may drop Google's headers. The edge cache may serve a generation that is gone.
            if (cached or not generation) and generation != (await self._live()).generation:
                raise _AskAgain
        elif self._path.generation != generation:
            raise changed(self._path)
        if self._head is None:
            self._start(head)
        return self

    async def _live(self) -> ObjectInfo:
        lookup, self._lookup = self._lookup, None
        info = await (lookup or self._bucket.stat(self._path))
        self._path, self._chose_generation = self._path.at(info.generation), True
        return info

    def _start(self, head: Head) -> Head:
        self._head, self._path = head, self._path.at(head.generation)
        self._position, self._end = head.start, head.end
        self._target = self._begin(head)
        return head

    def _describe(self, headers: dict[str, str], generation: int) -> Head:
        sent_gzip, length = is_gzip(headers.get("content-encoding")), headers.get("content-length")
        stored_size = int(headers.get("x-goog-stored-content-length") or length or 0)
        if is_gzip(headers.get("x-goog-stored-content-encoding")) and not sent_gzip:
            self._arriving, self._ends_at = 0, None
            return Head(generation, stored_size, 0, _ENDLESS, gzip=True, transcoded=True)
        ranged = _CONTENT_RANGE.match(headers.get("content-range", ""))
        self._arriving, size = (int(ranged[1]), int(ranged[3])) if ranged else (0, stored_size)
        self._ends_at = self._arriving + int(length) if length else None
        start, end, _ = slice(self._position, self._end).indices(size)
        if self._arriving > start:
            raise failure(OSError, self._path, "The reply holds another range than was asked for")
        crc = _CRC.search(headers.get("x-goog-hash", ""))
        return Head(generation, size, start, end, crc32c.decode(crc[1]) if crc else None, sent_gzip)

    async def _past_the_end(self, response: Response) -> Head:
        pinned = self._path.generation is not None
        if pinned and response.headers.pick(_HEADERS).get("content-range") == "bytes */0":
            return Head(self._path.generation, 0, 0, 0, crc=0)
        # A 416 does not say whether it came from the edge cache, nor whether the object is gzip, in which case
        # decoded bytes may lie there.
        info = await self._live()
        if info.size > max(self._position, 0):
            raise Transient("a range inside the object was refused") if pinned else _AskAgain
        return Head(info.generation, info.size, info.size, info.size, info.crc, info.gzip)


def _media_route(path: ObjectPath) -> tuple[str, Json]:
    return "/download" + object_route(path), {"alt": "media", "generation": path.generation}


def _may_be_cached(headers: dict[str, str]) -> bool:
    control = headers.get("cache-control", "")
    return "age" in headers or ("public" in control and not _NEVER_STALE.search(control))
