"""The one retry policy: jittered back-off, a bound on time without progress, fewer requests after a 429."""

import logging
import queue
import random
import threading
import time
from contextlib import suppress

from stitchfs import metrics
from stitchfs.errors import ChecksumError, failure
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.tasks import check_cancelled

logger = logging.getLogger("stitchfs")

# Damage that repeats this often is not the network's.
CHECKSUM_ATTEMPTS = 4

PUSHBACK = (429, 503)

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 8.0
_TICK = 0.05
# The operating system's generator: users seed `random`, and forked workers would back off in step.
jitter = random.SystemRandom().uniform


class Clock:
    """Time as retries see it. Tests run it faster."""

    def __init__(self, speed: float = 1.0) -> None:
        self._speed = speed

    def now(self) -> float:
        return time.monotonic() * self._speed

    def sleep(self, seconds: float) -> None:
        until = self.now() + seconds
        while (left := until - self.now()) > 0:
            check_cancelled()
            time.sleep(min(left / self._speed, _TICK))


class Transient(Exception):
    """A failure that another attempt may not meet. It never reaches the user."""

    def __init__(self, cause: str, *, idle: float = 0.0, corrupt: bool = False) -> None:
        super().__init__(cause)
        self.idle = idle  # how long nothing had moved
        self.corrupt = corrupt


class RetryState:
    """How much longer one operation keeps trying. `progressed` starts the wait anew."""

    def __init__(self, subject: object, timeout: float, clock: Clock, counters: metrics.Metrics) -> None:
        self._subject = subject
        self._timeout = timeout
        self._clock = clock
        self._counters = counters
        self._corruptions = 0
        self.progressed()

    def progressed(self) -> None:
        self._failures = 0
        self._longest_silence = 0.0
        self._deadline: float | None = None

    @property
    def remaining(self) -> float:
        return self._timeout if self._deadline is None else self._deadline - self._clock.now()

    def stall(self, usual: float) -> float:
        """How long an attempt may be silent. It doubles, so that a call that is only slow ends at last."""
        return min(max(usual, 2 * self._longest_silence), self.remaining)

    def wait(self, fault: Transient) -> None:
        """Back off before another attempt, or raise the error that the user should see."""
        if self._deadline is None:
            self._deadline = self._clock.now() - fault.idle + self._timeout
        self._longest_silence = max(self._longest_silence, fault.idle)
        self._corruptions += fault.corrupt
        if self._corruptions >= CHECKSUM_ATTEMPTS:
            raise failure(ChecksumError, self._subject, str(fault)) from None
        ceiling = min(_FIRST_DELAY * 2 ** min(self._failures, 10), _LONGEST_DELAY)
        self._failures += 1
        # Never sleep through the whole of the time that is left: keep some for a last attempt.
        delay = min(jitter(ceiling / 4, ceiling), self.remaining / 2)
        if self.remaining < min(_FIRST_DELAY, self._timeout / 10):
            if fault.corrupt:
                raise failure(ChecksumError, self._subject, str(fault)) from None
            raise failure(TimeoutError, self._subject, f"No progress in {self._timeout:g} s ({fault})") from None
        logger.debug("retrying %r in %.2f s: %s", str(self._subject), delay, fault)
        metrics.count(self._counters, "retries")
        self._clock.sleep(delay)


class Throttle(ForkAware):
    """Limits requests in flight: half as many after the service pushes back, then slowly more.

    Ctrl-C can come between any two lines. So there is no lock to be left held, at the price of a rare
    request too many, and a place belongs to a thread, whose next request reclaims it.
    """

    _FEWEST = 4
    _UNLIMITED = 1024.0

    def _renew(self) -> None:
        self._vacancy: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.limit = self._UNLIMITED
        self._in_flight: set[int] = set()
        self._epoch = 0

    @property
    def holds_back(self) -> bool:
        return self.limit < self._UNLIMITED

    def enter(self) -> int:
        thread = threading.get_ident()
        while len(self._in_flight) >= self.limit and thread not in self._in_flight:
            check_cancelled()
            with suppress(queue.Empty):
                self._vacancy.get(timeout=_TICK)
        self._in_flight.add(thread)
        return self._epoch

    def leave(self, epoch: int, *, pushed_back: bool) -> None:
        if not pushed_back:
            self.limit = min(self.limit + 0.25, self._UNLIMITED)
        elif epoch == self._epoch:  # requests that were sent together halve the limit once
            self._epoch += 1
            self.limit = max(len(self._in_flight) / 2, self._FEWEST)
        self._in_flight.discard(threading.get_ident())
        if self._vacancy.empty():
            self._vacancy.put(None)
