"""The one retry policy: jittered back-off, within a bound on time without progress."""

import logging
import random
import time

from stitchfs import metrics
from stitchfs.errors import ChecksumError, failure
from stitchfs.http import client
from stitchfs.http.messages import Transient

logger = logging.getLogger("stitchfs")

# Damage that repeats this often is not the network's.
CHECKSUM_ATTEMPTS = 4

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 8.0
# The operating system's generator: users seed `random`, and forked workers would back off in step.
jitter = random.SystemRandom().uniform


class Clock:
    """Time as retries see it. Tests run it faster."""

    def __init__(self, speed: float = 1.0) -> None:
        self.speed = speed

    def now(self) -> float:
        return time.monotonic() * self.speed

    async def sleep(self, seconds: float) -> None:
        await client.sleep(seconds / self.speed)


class RetryState:
    """How much longer one operation keeps trying.

    Only silence and back-off use up `timeout`. Time in which bytes moved does not, nor time for which the process
    was stopped or its caller was busy.
    """

    def __init__(self, subject: object, timeout: float, clock: Clock, counters: metrics.Metrics) -> None:
        self._subject = subject
        self._timeout = timeout
        self._clock = clock
        self._counters = counters
        self._corruptions = 0
        self.disconnected = False  # whether the last attempt lost its connection
        self.progressed()

    def progressed(self) -> None:
        """Something has been gained for good, so the wait starts anew."""
        self._failures = 0
        self._longest_silence = 0.0
        self._remaining = self._timeout

    def stall(self, usual: float) -> float:
        """How long an attempt may be silent. It doubles, so that a call that is only slow ends at last."""
        return min(max(usual, 2 * self._longest_silence), self._remaining)

    async def wait(self, fault: Transient) -> None:
        """Back off before another attempt, or raise the error that the user should see."""
        self._remaining -= fault.idle
        self._longest_silence = max(self._longest_silence, fault.idle)
        self._corruptions += fault.corrupt
        self.disconnected = fault.disconnected
        expired = self._remaining < min(_FIRST_DELAY, self._timeout / 10)
        if fault.corrupt and (expired or self._corruptions >= CHECKSUM_ATTEMPTS):
            raise failure(ChecksumError, self._subject, str(fault)) from None
        if expired:
            raise failure(TimeoutError, self._subject, f"No progress in {self._timeout:g} s ({fault})") from None
        ceiling = min(_FIRST_DELAY * 2 ** min(self._failures, 10), _LONGEST_DELAY)
        self._failures += 1
        # Never sleep through the whole of the time that is left: keep some for a last attempt.
        delay = min(jitter(ceiling / 4, ceiling), self._remaining / 2)
        self._remaining -= delay
        logger.debug("retrying %r in %.2f s: %s", str(self._subject), delay, fault)
        metrics.count(self._counters, "retries")
        await self._clock.sleep(delay)
