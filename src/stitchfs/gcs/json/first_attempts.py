"""Small calls tried once without a thread each: many from one thread, or one on an event loop.

With a thread each, small requests spend more on passing the GIL around than on their own work. There are no
retries, hedges or resumptions here: whatever does not simply succeed is left to the ordinary path.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import pycurl

from stitchfs import metrics
from stitchfs.gcs.auth import CredentialsError
from stitchfs.gcs.json.api import WRITE_STALL, Api, Call
from stitchfs.http.connection import TICK_MS, Connection, Stillness
from stitchfs.http.retry import PUSHBACK, Transient
from stitchfs.http.transport import Response, Transfer
from stitchfs.runtime.tasks import FILES, check_cancelled

_Tag = TypeVar("_Tag")
Accepts = Callable[[_Tag, Response], bool]

LARGEST_REPLY = 8 * 2**20  # a larger one gains from slices, and is dropped at its headers
# Calls are sent and replies taken by turns, a few at a time: quick replies free their connections for reuse,
# and the service has the next calls to work on while the caller deals with these.
_TURN = 16
_LATE_SECONDS = 1.0


class Credit:
    """Whether first attempts pay. One that fails has cost a round trip, which twenty successes make up for."""

    def __init__(self, setbacks: float) -> None:
        self._left = setbacks

    def __bool__(self) -> bool:
        return self._left > 0

    def note(self, *, success: bool) -> None:
        self._left = min(self._left + 0.05, 8) if success else max(self._left - 1, -1)


@contextmanager
def open_volley(api: Api, width: int, accepts: Accepts[_Tag]) -> Iterator[Volley[_Tag] | None]:
    """Gives `None` while another thread has one."""
    width = min(width, api.room, FILES.size)
    with api.transport.wide_connection(width) as connection:
        opened = Volley(api, connection, width, accepts) if connection else None
        try:
            yield opened
        finally:
            if opened:
                opened.abandon()


def volley(
    api: Api, calls: Iterable[Call], width: int, accepts: Accepts[int]
) -> Generator[tuple[int, Response], None, None]:
    """The index and reply of each call whose reply is accepted. After trouble, no more calls are sent."""
    waiting = enumerate(calls)
    with open_volley(api, width, accepts) as opened:
        while opened is not None:
            for _ in range(_TURN):
                if not (opened.has_room() and (numbered := next(waiting, None))):
                    break
                opened.add(*numbered)
            if not opened:
                return
            yield from ((index, response) for index, response in opened.turn(TICK_MS) if response)


async def on_loop(api: Api, call: Call) -> Response | None:
    """Gives `None` at once if it would have to sign in, make a first connection, or back off."""
    credentials = api.identity.headers_at_hand()
    if credentials is None or not api.in_full_swing:
        return None
    with api.transport.idle_connection() as connection:
        if connection is None:
            return None
        flight, answered = _Flight(api, connection, call, credentials), False
        try:
            stillness = Stillness(connection, api.clock)
            while True:
                stirred, running = connection.pump(receiving=False, tick_ms=0)
                if not running:
                    break
                if stillness.measure(stirred) >= flight.longest_silence:
                    call.unanswered_for = stillness.seconds
                    return None
                await connection.stirring()
            answered = not connection.multi.info_read()[2]
        finally:
            response = flight.land(answered=answered)
    return response


def _patience(api: Api) -> float:
    """The longest wait for a token or a read. It comes on top of the ordinary path's timeout."""
    return min(5.0, api.timeout / 10)


class _Flight:
    def __init__(self, api: Api, connection: Connection, call: Call, credentials: Collection[str]) -> None:
        self._api = api
        self._connection = connection
        self.call = call
        self._started = time.perf_counter()
        self.launched = api.clock.now()
        # A write that is given up early could land after the caller's next one.
        stall = _patience(api) if call.method == "GET" else min(WRITE_STALL, api.timeout)
        self._exchange = exchange = api.exchange(call, credentials, stall)
        self.longest_silence = min(exchange.stall, exchange.hedge_after or exchange.stall)
        self._transfer = Transfer(exchange, api.transport.settings)
        self.easy = self._transfer.easy
        self.easy.setopt(pycurl.MAXFILESIZE, LARGEST_REPLY)
        connection.add(self.easy)

    def land(self, *, answered: bool) -> Response:
        """With no whole reply, the status is 0."""
        exchange, buffer = self._exchange, self._transfer.buffer
        exchange.sent, exchange.received = int(self.easy.getinfo(pycurl.SIZE_UPLOAD_T)), buffer.tell()
        self._connection.remove(self.easy)
        response = self._transfer.response() if answered else Response(0, {})
        response.body = buffer.getvalue()
        self._api.record(self.call, exchange, response.status, time.perf_counter() - self._started)
        if response.status >= 500 or response.status in PUSHBACK:
            metrics.count(self._api.metrics, "retries")
        return response


class Volley(Generic[_Tag]):
    """Calls under way together, each with a tag of the caller's. They move only during `turn`."""

    def __init__(self, api: Api, connection: Connection, width: int, accepts: Accepts[_Tag]) -> None:
        self._api = api
        self._connection = connection
        self._width = width
        self._accepts = accepts
        self._flights: dict[pycurl.Curl, tuple[_Tag, _Flight]] = {}
        self._credentials: Collection[str] = ()
        self._credit = Credit(4)
        self._open = True  # to more calls
        self._stillness = Stillness(connection, api.clock)
        self._changed = False  # since the last look at the connection

    def __len__(self) -> int:
        return len(self._flights)

    @property
    def lags(self) -> bool:
        """Whether a reply is late. Silence is timed for the volley as a whole, so more calls would hide a stall."""
        late = self._api.clock.now() - min(_LATE_SECONDS, _patience(self._api))
        return bool(self._flights) and self._oldest().launched < late

    def has_room(self) -> bool:
        """Ask before each `add`: this also keeps the token fresh. After trouble, there is never room again."""
        if not self._open or len(self) >= self._width:
            return False
        try:
            self._credentials = self._api.identity.headers(_patience(self._api))
        except (CredentialsError, Transient):
            self._open = False
        return self._open

    def add(self, tag: _Tag, call: Call) -> None:
        flight = _Flight(self._api, self._connection, call, self._credentials)
        self._flights[flight.easy] = tag, flight
        self._changed = True

    def turn(self, wait_ms: int) -> list[tuple[_Tag, Response | None]]:
        """Some of the calls that have ended, each with its reply if that was accepted."""
        check_cancelled()
        changed, connection = self._changed, self._connection
        stirred, _ = connection.pump(receiving=False, tick_ms=0 if changed else wait_ms)
        # The time that the caller took over calls and replies is not the service's silence.
        if self._stillness.measure(stirred or changed) >= self._oldest().longest_silence:
            for _, flight in self._flights.values():
                flight.call.unanswered_for = self._stillness.seconds
            return [(tag, None) for tag in self.abandon()]
        _, answered, failed = connection.multi.info_read(_TURN)
        self._changed = bool(answered or failed)
        return [self._land(easy, easy in answered) for easy in [*answered, *(failure[0] for failure in failed)]]

    def abandon(self) -> list[_Tag]:
        self._open, tags = False, [tag for tag, _ in self._flights.values()]
        while self._flights:
            self._flights.popitem()[1][1].land(answered=False)
        return tags

    def _oldest(self) -> _Flight:
        return next(iter(self._flights.values()))[1]

    def _land(self, easy: pycurl.Curl, answered: bool) -> tuple[_Tag, Response | None]:
        tag, flight = self._flights.pop(easy)
        response = flight.land(answered=answered)
        accepted = self._accepts(tag, response)
        self._credit.note(success=accepted)
        # Backing off, signing in again and raising errors are for the ordinary path.
        if not self._credit or response.status in PUSHBACK or (not accepted and 400 <= response.status < 500):
            self._open = False
        return tag, response if accepted else None
