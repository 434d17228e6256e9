"""The limit on bandwidth."""

import time

LARGEST_WRITE = 1024 * 1024
_CATCH_UP = 0.05  # seconds of lag that a stream may make up, so that late timers do not lower the rate


class Pacer:
    """Holds one stream to a number of bytes a second."""

    def __init__(self, bandwidth: float | None) -> None:
        self._bandwidth = bandwidth
        self._due = time.monotonic()
        self.step = min(max(int(bandwidth / 50), 1), LARGEST_WRITE) if bandwidth else LARGEST_WRITE

    def delay(self, size: int) -> float:
        """The seconds to wait for `size` more bytes. Waits too short to time are carried forward."""
        if not self._bandwidth:
            return 0.0
        now = time.monotonic()
        self._due = max(self._due, now - _CATCH_UP) + size / self._bandwidth
        return self._due - now if self._due - now > 0.001 else 0.0
