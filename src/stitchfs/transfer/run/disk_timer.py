"""Whether a disk is quick enough to be served by one thread. More would only slow a quick one down."""

import time
import types
from collections.abc import Generator
from typing import Any, TypeVar

from stitchfs.runtime.tasks import Work

_Result = TypeVar("_Result")

_QUICK_SECONDS = 0.002  # for each file
_SPARE_SECONDS = 0.2  # how far the disk may fall behind that


class DiskTimer:
    """Times what coroutines do between their waits, which for a small file is mostly the disk's work."""

    def __init__(self) -> None:
        self._spare = _SPARE_SECONDS

    @property
    def keeps_up(self) -> bool:
        return self._spare > 0

    @types.coroutine
    def timed(self, work: Work[_Result]) -> Generator[Any, None, _Result]:
        self._spare = min(self._spare + _QUICK_SECONDS, _SPARE_SECONDS)
        while True:
            started = time.monotonic()
            try:
                awaited = work.send(None)
            except StopIteration as stop:
                result: _Result = stop.value
                return result
            finally:
                self._spare -= time.monotonic() - started
            yield awaited
