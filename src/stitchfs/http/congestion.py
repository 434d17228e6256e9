"""How much to have under way at once. No I/O."""

import math
import threading
import time

_FEWEST_REQUESTS = 4
_NO_LIMIT = 1024
_DOUBLING_SECONDS = 0.5
_PEAK_SECONDS = 1.0

_SAMPLE_SECONDS = 0.5
_SAMPLES_BETWEEN_TRIALS = 20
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
        self._lock = threading.RLock()
        self._usual_wait = 0.2

    def has_room(self) -> bool:
        return self.in_flight + 1 <= self._limit

    def enter(self, now: float) -> None:
        self.in_flight += 1
        if self.in_flight >= self._peak or now - self._peak_time > _PEAK_SECONDS:
            self._peak, self._peak_time = self.in_flight, now

    def leave(self) -> None:
        self.in_flight -= 1

    def refused(self) -> None:
        """Callers use this and `accepted`, from any thread. The other methods are the engine's."""
        with self._lock:
            self._grow()
            self._limit = max(min(self._limit, self._peak) - 4**self._refusals, _FEWEST_REQUESTS)
            self._refusals = min(self._refusals + 1, 4)

    def accepted(self) -> None:
        if self._limit < math.inf:
            with self._lock:
                self._grow()
                self._refusals = 0

    @property
    def hedge_after(self) -> float:
        """A reply this late is a straggler, not part of a general slowness that a second request would feed."""
        return max(0.5, 5 * self._usual_wait)

    def answered_after(self, seconds: float) -> None:
        self._usual_wait += (seconds - self._usual_wait) / 16

    def _grow(self) -> None:
        now = time.monotonic()
        self._limit *= math.exp2(min((now - self._limit_time) / _DOUBLING_SECONDS, 10))
        self._limit, self._limit_time = self._limit if self._limit < _NO_LIMIT else math.inf, now


class StreamLimit:
    """How many of one object's parts send at once: only as many as add throughput.

    On a narrow link, parts that share it all finish at the very end, and an interruption loses them all. All start
    together, since that is right for a fast link. If they will not finish soon, half as many are tried, and kept if
    they do as well. Now and then twice as many are tried, and kept if they do better.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self._seconds = 0.0
        self._sent = 0
        self._before_trial: tuple[int, float] | None = None  # the limit and its throughput
        self._narrowing = True
        self._rest = 1  # buffers along the way swallow the first bytes

    def observe(self, seconds: float, sent: int, streams: int, unsent: int) -> None:
        """In `seconds`, `sent` bytes have left. `streams` parts still have `unsent` bytes between them."""
        self._seconds += seconds
        self._sent += sent
        if self._seconds < _SAMPLE_SECONDS:
            return
        rate, self._seconds, self._sent = self._sent / self._seconds, 0.0, 0
        trial, self._before_trial = self._before_trial, None
        if trial and rate <= trial[1] * (0.75 if self._narrowing else 1.25):
            self.limit = trial[0]
            self._end_trials()
        elif self._rest:
            self._rest -= 1
        else:
            width = min(self.limit or streams, streams)
            if (width > 1 and unsent > rate * _SOON_SECONDS) if self._narrowing else width < streams:
                self._before_trial, self.limit = (width, rate), width // 2 if self._narrowing else width * 2
            else:
                self._end_trials()

    def _end_trials(self) -> None:
        self._narrowing, self._rest = not self._narrowing, _SAMPLES_BETWEEN_TRIALS
