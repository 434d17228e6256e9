"""A limit on bandwidth. No I/O."""

import time

CHUNK_SIZE = 2**19  # in which large bodies pass between the engine and a caller

_SMALLEST_CHUNK = 2**12
_CHUNKS_A_SECOND = 64
_BURST_SECONDS = 0.05  # of unused time that is kept, so that waking late does not lower the rate


class Throttle:
    """One direction's bytes a second, over all the requests that share it, first come first served."""

    def __init__(self, rate: float) -> None:
        self.chunk_size = min(max(int(rate / _CHUNKS_A_SECOND), _SMALLEST_CHUNK), CHUNK_SIZE)
        self._rate = rate
        self._booked_until = 0.0

    def book(self, size: int) -> float:
        """The seconds to wait, for `size` more bytes. Only the engine's thread calls it."""
        now = time.monotonic()
        self._booked_until = max(self._booked_until, now - _BURST_SECONDS) + size / self._rate
        return self._booked_until - now
