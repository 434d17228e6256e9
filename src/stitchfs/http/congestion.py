"""How much to have under way at once. No I/O."""

import math
import time
from collections import deque
from collections.abc import Generator

_FEWEST_REQUESTS = 4
_NO_LIMIT = 1024
_DOUBLING_SECONDS = 0.5
_PEAK_SECONDS = 1.0

_SAMPLE_SECONDS = 0.18  # four of the engine's ticks
_SAMPLES_BETWEEN_TRIALS = 50
_SOON_SECONDS = 2.0


class Window:
    """The requests in flight to one place, such as a bucket.

    There is no limit until the place refuses some. A refusal takes one request off it, and each further one in a row
    four times as many. It doubles twice a second, as replies come. So overload is met at once, and stray refusals cost
    next to nothing.
    """

    def __init__(self) -> None:
        self.in_flight = 0
        self._peak, self._peak_time = 0, 0.0
        self._refusals = 0  # in a row
        self._limit, self._limit_time = math.inf, 0.0
        self._replies: deque[tuple[float, bool]] = deque(maxlen=_NO_LIMIT)  # when each came, and if it was refused
        self._usual_wait = 0.2

    def has_room(self) -> bool:
        while self._replies:
            self._adjust(*self._replies.popleft())
        return self.in_flight + 1 <= self._limit

    def enter(self, now: float) -> None:
        self.in_flight += 1
        if self.in_flight >= self._peak or now - self._peak_time > _PEAK_SECONDS:
            self._peak, self._peak_time = self.in_flight, now

    def leave(self) -> None:
        self.in_flight -= 1

    def refused(self) -> None:
        """Callers use this and `accepted`, from any thread. The other methods are the engine's."""
        self._replies.append((time.monotonic(), True))

    def accepted(self) -> None:
        if self._limit < math.inf or self._replies:
            self._replies.append((time.monotonic(), False))

    @property
    def hedge_after(self) -> float:
        """A reply this late is a straggler, not part of a general slowness that a second request would feed."""
        return max(0.5, 5 * self._usual_wait)

    def answered_after(self, seconds: float) -> None:
        self._usual_wait += (seconds - self._usual_wait) / 16

    def _adjust(self, now: float, refused: bool) -> None:
        self._limit *= math.exp2(min((now - self._limit_time) / _DOUBLING_SECONDS, 10))
        self._limit, self._limit_time = self._limit if self._limit < _NO_LIMIT else math.inf, now
        if refused:
            self._limit = max(min(self._limit, self._peak) - 4**self._refusals, _FEWEST_REQUESTS)
        self._refusals = min(self._refusals + 1, 4) if refused else 0


class StreamLimit:
    """How many of one object's parts send at once: only as many as add throughput.

    On a narrow link, parts that share it all finish at the very end, and an interruption loses them all. All start
    together, since that is right for a fast link. If they will not finish soon, half as many are tried, and kept if
    they do as well. Now and then twice as many are tried, and kept if they do better. Each rate is the median of
    three samples, so that one stall or burst decides nothing.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self._seconds = 0.0
        self._sent = self._streams = self._unsent = 0
        self._rates: deque[float] = deque(maxlen=3)
        self._steps = self._decide()

    def observe(self, seconds: float, sent: int, streams: int, unsent: int) -> None:
        """In `seconds`, `sent` bytes have left. `streams` parts still have `unsent` bytes between them."""
        self._seconds += seconds
        self._sent += sent
        if self._seconds >= _SAMPLE_SECONDS:
            self._rates.append(self._sent / self._seconds)
            self._seconds, self._sent, self._streams, self._unsent = 0.0, 0, streams, unsent
            next(self._steps)

    def _decide(self) -> Generator[None, None, None]:
        """Each `yield` waits for the next sample."""
        yield from _samples(3)  # buffers along the way swallow the first bytes, so the first is left out
        while True:
            if self._width > 1 and self._unsent > self._rate * _SOON_SECONDS:
                if (yield from self._try(self._width // 2, 0.75)):
                    continue
            elif self._width == self._streams:  # there is nothing to try, for now
                yield
                continue
            yield from _samples(_SAMPLES_BETWEEN_TRIALS)
            while self._width < self._streams:
                if not (yield from self._try(self._width * 2, 1.25)):
                    break
            yield from _samples(_SAMPLES_BETWEEN_TRIALS)

    def _try(self, width: int, gain: float) -> Generator[None, None, bool]:
        """Keep `width` if its rate is more than `gain` times the usual one."""
        before, usual, self.limit = self.limit, self._rate, width
        yield from _samples(3)
        if (tried := self._rate) <= usual * gain:
            self.limit = before
            yield from _samples(3)  # the link itself may have slowed, so measure the usual rate again
            if tried <= self._rate * gain:
                return False
            self.limit = width
            self._rates.extend([tried] * 3)
        return True

    @property
    def _width(self) -> int:
        return min(self.limit or self._streams, self._streams)

    @property
    def _rate(self) -> float:
        return sorted(self._rates)[1]


def _samples(count: int) -> Generator[None, None, None]:
    for _ in range(count):
        yield
