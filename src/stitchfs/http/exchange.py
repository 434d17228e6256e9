"""One request on its way, as the engine's thread sees it."""

from __future__ import annotations

from collections.abc import Sequence

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.messages import Request
from stitchfs.http.transfer import Transfer
from stitchfs.runtime.futures import Future

# What the engine tells a caller: more of the reply's body, or how much of the lent memory it fills by now; how much
# more of the request's body is wanted; and whether this is the end.
News = tuple[Bytes | int, int, bool]

_FILLED_STEP = 2**22  # of lent memory, which the caller checksums while the rest arrives


class Exchange:
    """The state of one request inside the engine.

    Its caller and the engine alternate: the caller asks for news with `waiter`, and the engine answers when there is
    a chunk to take, room for more of the body, progress to report, or the end. Between an answer and the next question
    the caller may be writing to a disk, so the transfer is paused rather than left to fill memory.
    """

    waiter: Future[News] | None = None
    head = b""
    ended = False
    error: Exception | None = None
    rest: Bytes | int = b""  # what the last news brings
    yielding = False  # to older parts of the same object
    full = False  # whether the caller is as far behind as it may be
    linger_until = started = idle = held = 0.0
    delivered = received = reported = 0

    def __init__(self, request: Request, fed: Sequence[Bytes]) -> None:
        """`fed` is the start of its body."""
        self.request = request
        self.fed = fed
        self.transfers: list[Transfer] = []  # two while a hedge is racing

    def resume(self, fed: Sequence[Bytes], space: memoryview | None, share: int) -> None:
        """The caller is back, with more of the request's body or with memory for the rest of the reply's."""
        transfer = self.transfers[0]
        transfer.feed(fed)
        if self.head and not (transfer.lent or transfer.room):
            if space:
                transfer.receive_into(space)
            else:
                transfer.buffer(self._own(share))

    def serve(self, share: int) -> News | None:
        """Keep its buffers within `share` bytes. Returns what its caller should hear of before the end, if anything."""
        transfer, request = self.transfers[0], self.request
        listening = self.waiter is not None and not self.linger_until
        news: News | None = None
        if transfer.unstaged:
            transfer.keep_staged()
            if listening and transfer.queued < min(transfer.unstaged, request.chunk_size):
                news = b"", max(self._own(share), 2 * request.chunk_size), False
        elif request.open_sink and transfer.head[0]:
            size = transfer.easy.body_size()
            if transfer.lent:
                if listening and size - self.reported >= _FILLED_STEP:
                    self.reported, news = size, (size, 0, False)
            elif transfer.room:
                if listening and size >= request.chunk_size:
                    news, size = (transfer.take(), 0, False), 0
                    transfer.buffer(self._own(share))
            elif listening and size and self._is_long(transfer):
                self.head, news = transfer.head[: transfer.easy.head_size()], (transfer.take(), 0, False)
            # After the first bytes it has no room, until the caller has said where the rest goes.
            self.full = bool(self.head) and not transfer.lent and size >= transfer.room
        transfer.pause(receiving=self.full, sending=self.yielding or transfer.starved)
        return news

    def count_time(self, now: float, seconds: float) -> int:
        """Add to its silence, unless bytes have moved. Returns how many have left."""
        transfer, request = self.transfers[0], self.request
        delivered, received = transfer.delivered, transfer.received
        sent, moved = delivered - self.delivered, (delivered, received) != (self.delivered, self.received)
        self.delivered, self.received = delivered, received
        seconds = min(seconds, now - self.started) * request.speed
        self.held = self.held + seconds if (self.full or transfer.starved) and not request.throttled else 0.0
        self.idle = 0.0 if moved or self.held or self.yielding or request.throttled else self.idle + seconds
        request.longest_idle = max(request.longest_idle, self.idle)
        return sent

    def _own(self, share: int) -> int:
        return self.request.chunk_size if self.request.throttle else share

    def _is_long(self, transfer: Transfer) -> bool:
        """If so its first bytes go at once, since the headers may start other requests."""
        return not 0 <= transfer.easy.info(pycurl.CONTENT_LENGTH_DOWNLOAD_T) <= self.request.chunk_size // 2
