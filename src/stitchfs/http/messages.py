"""A request, its response, and the ways in which it can fail."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from stitchfs.crc32c import Bytes
from stitchfs.http.congestion import StreamLimit, Window
from stitchfs.http.payload import Payload
from stitchfs.http.throttle import CHUNK_SIZE, Throttle


class Transient(Exception):
    """A failure that another attempt may not meet. It never reaches the user."""

    def __init__(self, cause: str, *, idle: float = 0.0, corrupt: bool = False, disconnected: bool = False) -> None:
        super().__init__(cause)
        self.idle = idle  # the longest that nothing moved, in seconds
        self.corrupt = corrupt
        self.disconnected = disconnected


class Unreachable(Exception):
    """A failure to connect that trying again cannot mend, such as a bad certificate."""


class Headers:
    """The service sends two dozen with every object, so only those that are asked for are parsed."""

    __slots__ = ("_text",)

    def __init__(self, text: str = "") -> None:
        self._text = text

    def __contains__(self, name: str) -> bool:
        return bool(self.pick(name))

    def get(self, name: str, default: str = "") -> str:
        return self.pick(name).get(name) or default

    def pick(self, names: str) -> dict[str, str]:
        """Several in one pass, by names in lower case with `|` between them. Repeats are joined."""
        found: dict[str, str] = {}
        for name, value in _lines_named(names).findall(self._text):
            name = name.lower()
            found[name] = f"{found[name]},{value.strip()}" if name in found else value.strip()
        return found


@cache
def _lines_named(names: str) -> re.Pattern[str]:
    return re.compile(rf"\n({names}):(.*)", re.IGNORECASE | re.ASCII)


@dataclass(slots=True)
class Response:
    status: int
    headers: Headers = field(repr=False)
    body: bytes = b""

    @classmethod
    def parse(cls, head: Bytes) -> Response:
        # The last status counts: a redirect's or a 100 may come first.
        text = str(head, "latin-1")
        if not text.startswith("HTTP/1.1 2"):
            text = text.rpartition("\nHTTP/")[2]
        return cls(int(text[:16].split()[1]) if head else 0, Headers(text))


class Sink(Protocol):
    """Takes the body of a successful response as it arrives. It is called on the caller's thread."""

    def write(self, data: Bytes) -> None:
        """It must not keep `data`, whose memory is used again."""

    def lend(self) -> memoryview | None:
        """After the first `write`: memory that the rest of the body fits exactly, for the engine to receive into."""

    def filled(self, data: memoryview) -> None:
        """In place of `write`, for each further part of that memory that has been filled."""


@dataclass(slots=True)
class Request:
    """What to send and how to wait for it, and afterwards what became of it."""

    method: str
    url: str = field(repr=False)
    headers: list[str] = field(repr=False)
    body: Payload | None
    settings: Sequence[tuple[int, Any]] = field(repr=False)  # libcurl's, for proxies and certificates
    window: Window
    stall: float  # the seconds of silence after which it fails
    speed: float = 1.0  # of the clock that those are counted on
    hedge: bool = False  # if it is late, race it with a second copy
    fresh: bool = False  # on a new connection
    linger: bool = False  # if cancelled once the body has left, wait briefly for the answer
    streams: StreamLimit | None = None
    throttle: Throttle | None = None  # of its body, or else of what goes to its sink
    open_sink: Callable[[Response], Awaitable[Sink]] | None = None
    on_sent: Callable[[int], object] | None = None  # told how much of the body has left so far

    throttled: bool = False  # whether its caller is waiting for the throttle just now
    reached_server: bool = False  # or may have
    hedged: bool = False
    longest_idle: float = 0.0
    fed: int = 0  # bytes of its body that the engine has been given
    sent: int = 0
    received: int = 0

    @property
    def chunk_size(self) -> int:
        return self.throttle.chunk_size if self.throttle else CHUNK_SIZE
