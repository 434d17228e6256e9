"""A request, its response, and the ways in which it can fail."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from stitchfs.http.congestion import StreamLimit, Window
from stitchfs.http.payload import Payload


class Transient(Exception):
    """A failure that another attempt may not meet. It never reaches the user."""

    def __init__(self, cause: str, *, idle: float = 0.0, corrupt: bool = False, disconnected: bool = False) -> None:
        super().__init__(cause)
        self.idle = idle  # the longest that nothing moved, in seconds
        self.corrupt = corrupt
        self.disconnected = disconnected


class Unreachable(Exception):
    """A failure to connect that trying again cannot mend, such as a bad certificate."""


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str] = field(repr=False)
    body: bytes = b""

    @classmethod
    def parse(cls, header_lines: Sequence[bytes]) -> Response:
        # The last status counts: a proxy's, a redirect's or a 100 may come first.
        first, *lines = (b"\n" + b"".join(header_lines)).decode("latin-1").rpartition("\nHTTP/")[2].split("\n")
        headers: dict[str, str] = {}
        for line in lines:
            name, _, value = line.partition(":")
            name = name.lower()
            headers[name] = f"{headers[name]},{value.strip()}" if name in headers else value.strip()
        return cls(int(first.split()[1]) if first else 0, headers)


class Sink(Protocol):
    """Takes the body of a successful response as it arrives. It is called on the caller's thread."""

    def write(self, data: bytes) -> None: ...

    def lend(self) -> memoryview | None:
        """Memory that the rest of the body fits exactly, for the engine to receive into."""

    def filled(self, data: memoryview) -> None:
        """In place of `write`, for as much of that memory as was filled."""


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
    open_sink: Callable[[Response], Awaitable[Sink]] | None = None
    on_sent: Callable[[int], object] | None = None  # told how much of the body has left so far

    reached_server: bool = False
    hedged: bool = False
    longest_idle: float = 0.0
    sent: int = 0
    received: int = 0
