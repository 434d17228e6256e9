"""Whether a disk is quick enough to be served by one thread. More would only slow a quick one down."""

import time

_QUICK_SECONDS = 0.001  # for each file
_SPARE_SECONDS = 0.1  # how far the disk may fall behind that


class Pace:
    """Times each `with` block, and is false once they have fallen behind."""

    def __init__(self) -> None:
        self._spare = _SPARE_SECONDS

    def __bool__(self) -> bool:
        return self._spare > 0

    def __enter__(self) -> None:
        self._started = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._spare = min(self._spare + _QUICK_SECONDS - (time.monotonic() - self._started), _SPARE_SECONDS)
