"""One request on its way, as the engine's thread sees it."""

from __future__ import annotations

from typing import NamedTuple

from stitchfs.http.messages import Request
from stitchfs.http.transfer import Transfer
from stitchfs.runtime.futures import Future


class News(NamedTuple):
    received: bytes | memoryview | int = b""  # more of the response's body, or how much of the lent memory it fills
    wants_body: bool = False
    last: bool = False


class Exchange:
    """The state of one request inside the engine.

    Its caller and the engine alternate: the caller asks for news with `waiter`, and the engine answers when there is
    a chunk to take, room for more of the body, progress to report, or the end. Between an answer and the next question
    the caller may be writing to a disk, so the transfer is paused rather than left to fill memory.
    """

    __slots__ = (
        "body", "delivered", "ended", "error", "header_lines", "held", "idle",
        "linger_until", "received", "request", "rest", "started", "transfers", "unfed", "waiter", "yielding",
    )  # fmt: skip

    def __init__(self, request: Request, body: bytes | None) -> None:
        """`body` is all of a small one."""
        self.request = request
        self.body = body
        self.unfed = request.body.size if request.body and body is None else 0
        self.transfers: list[Transfer] = []  # two while a hedge is racing
        self.waiter: Future[News] | None = None
        self.header_lines: list[bytes] = []
        self.ended = False
        self.error: Exception | None = None
        self.rest: bytes | int = b""  # what the last news brings
        self.yielding = False  # to older parts of the same object
        self.linger_until = 0.0
        self.started = self.idle = self.held = 0.0
        self.delivered = self.received = 0

    @property
    def is_held(self) -> bool:
        """Whether it is the caller that keeps it from moving."""
        transfer = self.transfers[0]
        return transfer.starved or self._is_full(transfer)

    def news(self) -> News | None:
        """What the caller should hear of before the end, if anything."""
        transfer = self.transfers[0]
        if self.request.open_sink and transfer.space is None:
            # The first bytes go at once, since the headers may start other requests.
            if transfer.buffer.tell() >= (self.request.chunk_size if self.header_lines else 1):
                self.header_lines = transfer.header_lines
                return News(transfer.take())
        return News(wants_body=True) if self.unfed and transfer.queued < 2 * self.request.chunk_size else None

    def regulate(self) -> None:
        transfer = self.transfers[0]
        transfer.pause(receiving=self._is_full(transfer), sending=self.yielding or transfer.starved)

    def count_time(self, now: float, seconds: float) -> int:
        """Add to its silence, unless bytes have moved. Returns how many have left."""
        transfer, request = self.transfers[0], self.request
        delivered, received = transfer.delivered, transfer.received
        sent, moved = delivered - self.delivered, (delivered, received) != (self.delivered, self.received)
        self.delivered, self.received = delivered, received
        seconds = min(seconds, now - self.started) * request.speed
        self.held = self.held + seconds if self.is_held and not request.throttled else 0.0
        self.idle = 0.0 if moved or self.held or self.yielding or request.throttled else self.idle + seconds
        request.longest_idle = max(request.longest_idle, self.idle)
        return sent

    def _is_full(self, transfer: Transfer) -> bool:
        return (
            self.waiter is None and bool(self.request.open_sink) and transfer.buffer.tell() >= self.request.chunk_size
        )
