"""One range of an object's stored bytes, resumed mid-body from the generation that it began with."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from stitchfs import crc32c
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.json import objects
from stitchfs.gcs.json.api import Api, Call
from stitchfs.gcs.resources import is_gzip, object_route
from stitchfs.http.retry import Transient
from stitchfs.http.transport import Response, Sink
from stitchfs.paths import ObjectPath

WriteAt = Callable[[int, memoryview], object]  # takes an offset in the object; must not keep the view

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_CRC = re.compile(r"crc32c=([\w+/=]+)")
_ENDLESS = 2**63


@dataclass(frozen=True, slots=True)
class Head:
    """What the first reply says about the object, and which of its bytes will follow."""

    generation: int | None  # the reply for an empty object does not say
    size: int
    start: int
    end: int
    crc: int | None = None  # of the whole object; not given with a partial range
    gzip: bool = False
    transcoded: bool = False  # the service insists on decoding it: the whole comes, of unknown length


@dataclass(frozen=True, slots=True)
class Piece:
    """A range that has arrived, and its CRC as computed here."""

    start: int
    end: int
    crc: int


def read(api: Api, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], WriteAt]) -> Piece:
    """Read `[start, end)`, or the last `-start` bytes. `begin` is called once, before any data."""
    return _Read(api, path, start, end, begin).run()


def whole(path: ObjectPath) -> Call:
    """A plain request for all of an object, whose reply is for `is_intact` to judge."""
    return _download(path, (), expected=())


def is_intact(response: Response, path: ObjectPath) -> bool:
    """Whether a reply's body is all of the object, and needs no decoding."""
    headers = response.headers
    encodings = headers.get("content-encoding"), headers.get("x-goog-stored-content-encoding")
    if response.status != 200 or any(map(is_gzip, encodings)):
        return False
    if path.generation is not None and headers.get("x-goog-generation") != str(path.generation):
        return False
    return _stated_crc(response) == crc32c.extend(0, response.body)


def changed(path: ObjectPath) -> ObjectChangedError:
    return failure(ObjectChangedError, path, "The object was replaced or deleted while it was being read")


def _download(path: ObjectPath, headers: tuple[str, ...], expected: tuple[int, ...]) -> Call:
    route, query = "/download" + object_route(path), {"alt": "media", "generation": path.generation}
    # Accepting gzip gets the stored bytes, which are what ranges and checksums refer to.
    return Call("download", "GET", route, path, query, None, (*headers, "Accept-Encoding: gzip"), expected)


def _stated_crc(response: Response) -> int | None:
    crc = _CRC.search(response.headers.get("x-goog-hash", ""))
    return crc32c.decode(crc[1]) if crc else None


class _Unpinned(Exception):
    """The reply does not say which generation it holds, as when a gateway drops Google's headers."""


class _Read:
    def __init__(
        self, api: Api, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], WriteAt]
    ) -> None:
        self._api = api
        self._path = path
        self._position = start
        self._end = end
        self._begin = begin
        self._head: Head | None = None
        self._arriving = 0  # the offset of the next byte on the wire
        self._crc = 0

    def run(self) -> Piece:
        retries = self._api.retries(self._path)
        while True:
            before = self._position
            try:
                response = self._api.attempt(self._call(), retries)
                head = self._head or self._start(self._past_the_end(response))
                if self._position < head.end and not head.transcoded:
                    raise Transient("the reply ended early")
                return Piece(head.start, self._position, self._crc)
            except _Unpinned:
                self._path = self._path.at(objects.stat(self._api, self._path).generation)
            except FileNotFoundError:
                if self._head is None:
                    raise
                raise changed(self._path) from None
            except Transient as fault:
                if self._head and self._position >= self._head.end:
                    return Piece(self._head.start, self._position, self._crc)
                if self._position > before:
                    retries.progressed()
                retries.wait(fault)

    def _call(self) -> Call:
        last = "" if self._end is None else self._end - 1
        span = self._position if self._position < 0 else f"{self._position}-{last}"
        call = _download(self._path, (f"Range: bytes={span}",), expected=(416,))
        call.open_sink = self._open
        return call

    def _open(self, response: Response) -> Sink:
        head, self._arriving = self._describe(response)
        if self._path.generation not in (None, head.generation):
            raise changed(self._path)
        if self._head is None:
            self._start(head)
        return self._take

    def _start(self, head: Head) -> Head:
        self._head, self._path = head, self._path.at(head.generation)
        self._position, self._end = head.start, head.end
        self._write = self._begin(head)
        return head

    def _take(self, data: memoryview) -> None:
        # A server may ignore the range and send from the start.
        skip, self._arriving = self._position - self._arriving, self._arriving + len(data)
        with data[skip : skip + (self._end or 0) - self._position] as wanted:
            if wanted:
                self._write(self._position, wanted)
                self._crc = crc32c.extend(self._crc, wanted)
                self._position += len(wanted)

    def _describe(self, response: Response) -> tuple[Head, int]:
        """The head, and the offset at which this reply's body starts."""
        headers = response.headers
        generation = int(headers.get("x-goog-generation") or self._path.generation or 0)
        if not generation:
            raise _Unpinned
        sent_gzip = is_gzip(headers.get("content-encoding"))
        stored_size = int(headers.get("x-goog-stored-content-length") or headers.get("content-length") or 0)
        if is_gzip(headers.get("x-goog-stored-content-encoding")) and not sent_gzip:
            return Head(generation, stored_size, 0, _ENDLESS, gzip=True, transcoded=True), 0
        ranged = _CONTENT_RANGE.match(headers.get("content-range", ""))
        offset, size = (int(ranged[1]), int(ranged[3])) if ranged else (0, stored_size)
        start, end, _ = slice(self._position, self._end).indices(size)
        if offset > start:
            raise failure(OSError, self._path, "The reply holds another range than was asked for")
        return Head(generation, size, start, end, _stated_crc(response), sent_gzip), offset

    def _past_the_end(self, response: Response) -> Head:
        if response.headers.get("content-range") == "bytes */0":
            return Head(self._path.generation, 0, 0, 0, crc=0)
        # A 416 does not say whether the object is gzip, in which case decoded bytes may lie there.
        info = objects.stat(self._api, self._path)
        if info.size > max(self._position, 0):
            raise Transient("the object grew between two requests")
        return Head(info.generation, info.size, info.size, info.size, info.crc, info.gzip)
