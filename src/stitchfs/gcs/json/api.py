"""Calls to the JSON API: addressed, signed in, retried, measured, and turned into results or errors."""

from __future__ import annotations

import copy
import json
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from stitchfs import metrics
from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs import endpoint
from stitchfs.gcs.auth import CredentialsError, Identity
from stitchfs.gcs.refusals import redacted, refusal
from stitchfs.http.payload import Payload
from stitchfs.http.retry import PUSHBACK, Clock, RetryState, Throttle, Transient
from stitchfs.http.transport import SILENT, Exchange, Response, Sink, Transport, Unreachable
from stitchfs.options import Options
from stitchfs.runtime.forking import ForkAware, unique_hex
from stitchfs.version import __version__

logger = logging.getLogger("stitchfs")

Json = dict[str, Any]

_READ_STALL = 10.0
WRITE_STALL = 30.0  # committing takes the service longer, and a resend costs more
_LONGEST_STALL = 120.0
_HEADERS = (f"User-Agent: stitchfs/{__version__}", "Expect:")


@dataclass(slots=True)
class Attempts:
    """What is known of the requests sent so far for one write. `ops.write.outcome` draws the conclusions."""

    maybe_committed: bool = False  # one of them may have taken effect without our hearing so
    started: float | None = None  # before the first, by the `Api`'s clock
    content: tuple[int, int | None] | None = None  # the size and CRC32C of the object that it would make


@dataclass(slots=True)
class Call:
    operation: str  # its name in metrics and logs
    method: str
    route: str = field(repr=False)  # from the endpoint's root, or an upload session's whole URL
    subject: object  # what errors name
    query: Mapping[str, object] = field(default_factory=dict)
    body: Json | Payload | None = None
    headers: Collection[str] = ()
    expected: Collection[int] = ()  # statuses other than 2xx that are answers, not errors
    attempts: Attempts | None = None
    repeatable: bool = True  # if not, once it may have been committed it ends in `UnknownOutcomeError`
    stall: float = 0.0  # how long it may be silent before it is sent again; by default, as reads or writes may
    linger: bool = False
    open_sink: Callable[[Response], Sink] | None = None
    on_sent: Callable[[int], object] | None = None
    rejected_inside: Callable[[Response], bool] | None = None  # finds a 401 that the status does not show
    unanswered_for: float = 0.0  # by a first attempt, whose wait counts toward the timeout

    def __post_init__(self) -> None:
        self.stall = self.stall or (_READ_STALL if self.method == "GET" else WRITE_STALL)


class Api:
    def __init__(self, options: Options) -> None:
        self.timeout = options.timeout
        self.identity = Identity(options)
        self.metrics = metrics.Metrics()
        self.clock = Clock()
        self._payer = options.requester_pays
        self._link = _Link(options, self.identity)

    def with_timeout(self, timeout: float) -> Api:
        """The same connections and credentials, with another bound on time without progress."""
        twin = copy.copy(self)
        twin.timeout = timeout
        return twin

    @property
    def url(self) -> str:
        with signing_in("gs://"):
            return self._link.open()[0]

    @property
    def transport(self) -> Transport:
        if opened := self._link.opened:
            return opened[1]
        with signing_in("gs://"):
            return self._link.open()[1]

    @property
    def room(self) -> int:
        """How many requests may be in flight, which is fewer after the service has pushed back."""
        return int(self._link.throttle.limit)

    @property
    def in_full_swing(self) -> bool:
        return self._link.opened is not None and not self._link.throttle.holds_back

    @property
    def project(self) -> str | None:
        with signing_in("gs://"):
            return self.identity.find().project

    @property
    def slow_stall(self) -> float:
        """For calls that the service works on in silence: most of the timeout, less time for one more attempt."""
        return min(self.timeout * 5 / 6, _LONGEST_STALL)

    def retries(self, subject: object) -> RetryState:
        return RetryState(subject, self.timeout, self.clock, self.metrics)

    def json(self, call: Call) -> Json:
        return parse_json(self.send(call), call.subject)

    def send(self, call: Call) -> Response:
        retries = self.retries(call.subject)
        if call.unanswered_for:
            retries.wait(Transient(SILENT, idle=call.unanswered_for))
        while True:
            try:
                return self.attempt(call, retries)
            except Transient as fault:
                if not call.repeatable and call.attempts and call.attempts.maybe_committed:
                    raise failure(UnknownOutcomeError, call.subject, str(fault)) from None
                retries.wait(fault)

    def attempt(self, call: Call, retries: RetryState) -> Response:
        """Send once. Callers that can do better than resend catch `Transient` themselves."""
        try:
            stall = retries.stall(call.stall)
            credentials = self.identity.headers(stall)
            response = self._perform(call, credentials, stall)
            rejected = response.status == 401 or (call.rejected_inside and call.rejected_inside(response))
            if rejected and self.identity.replace(credentials, stall):
                response = self._perform(call, self.identity.headers(stall), stall)
        except CredentialsError as error:
            raise failure(PermissionError, call.subject, str(error)) from None
        except Unreachable as error:
            raise failure(ConnectionError, call.subject, f"Cannot connect: {redacted(str(error))}") from None
        if 200 <= response.status < 300 or response.status in call.expected:
            return response
        raise self.refusal(response, call.subject)

    def refusal(self, response: Response, subject: object) -> Exception:
        return refusal(response, subject, self.identity.explain_denial(response.status))

    def target(self, route: str, query: Mapping[str, object]) -> str:
        """A route with its query string, billing project included. `None` values are left out."""
        if self._payer:
            query = {**query, "userProject": self._billing_project()}
        pairs = [f"{name}={_query_text(value)}" for name, value in query.items() if value is not None]
        return f"{route}?{'&'.join(pairs)}" if pairs else route

    def _billing_project(self) -> str | None:
        with signing_in("gs://"):
            return self.identity.billing_project()

    def exchange(self, call: Call, credentials: Collection[str], stall: float) -> Exchange:
        if call.attempts and call.attempts.started is None:
            call.attempts.started = self.clock.now()
        link = self._link
        root, _ = link.open()
        headers, body = [*_HEADERS, *credentials, *call.headers], call.body
        if isinstance(body, dict):
            headers.append("Content-Type: application/json; charset=UTF-8")
            body = Payload([json.dumps(body).encode()])
        elif body and not body.size:
            headers.append("Content-Type:")  # or libcurl would call it a form
        return Exchange(
            call.method,
            root + self.target(call.route, call.query) if call.route.startswith("/") else call.route,
            headers,
            body,
            stall,
            hedge_after=link.hedge_after if call.operation in ("download", "stat") else None,
            open_sink=call.open_sink,
            on_sent=call.on_sent,
            linger=call.linger,
        )

    def _perform(self, call: Call, credentials: Collection[str], stall: float) -> Response:
        exchange, link, status = self.exchange(call, credentials, stall), self._link, 0
        started = time.perf_counter()
        epoch = link.throttle.enter()
        try:
            response = link.open()[1].send(exchange, self.clock)
            status = response.status
            return response
        finally:
            link.throttle.leave(epoch, pushed_back=status in PUSHBACK)
            self.record(call, exchange, status, time.perf_counter() - started)

    def record(self, call: Call, exchange: Exchange, status: int, seconds: float) -> None:
        """What is to be learnt from an exchange that has ended. Without a reply, `status` is 0."""
        if call.attempts and exchange.reached_service and is_inconclusive(status):
            call.attempts.maybe_committed = True
        if exchange.hedge_after and exchange.first_byte_after is not None:
            self._link.observe(exchange.first_byte_after)
        if exchange.hedged:
            metrics.count(self.metrics, "hedges")
        metrics.record_request(self.metrics, call.operation, seconds, exchange.sent, exchange.received)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s %r: %s in %.3f s", call.operation, str(call.subject), status or "no reply", seconds)


class _Link(ForkAware):
    """What is learnt about the way to the service, shared by every `Api` of one filesystem."""

    def __init__(self, options: Options, identity: Identity) -> None:
        self._options = options
        self._identity = identity
        self.opened: tuple[str, Transport] | None = None
        self._endpoint: endpoint.Endpoint | None = None
        self._settings: endpoint.CurlSettings = []
        self._usual_wait = 0.2
        self.throttle = Throttle()
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def open(self) -> tuple[str, Transport]:
        if self._endpoint is None:
            with self._lock:
                self._endpoint = self._endpoint or endpoint.resolve(self._options, self._identity)
        settings = self._endpoint.curl_settings()
        with self._lock:
            if self.opened is None or settings is not self._settings:  # a new certificate needs new connections
                self.opened, self._settings = (self._endpoint.url, Transport(settings)), settings
            return self.opened

    @property
    def hedge_after(self) -> float:
        """A read this late is a straggler, not part of a general slowness that a second request would feed."""
        return max(0.5, 5 * self._usual_wait)

    def observe(self, wait: float) -> None:
        self._usual_wait += (wait - self._usual_wait) / 16


@contextmanager
def signing_in(subject: object) -> Iterator[None]:
    try:
        yield
    except CredentialsError as error:
        raise failure(PermissionError, subject, str(error)) from None


def parse_json(response: Response, subject: object) -> Json:
    try:
        parsed: Json = json.loads(response.body)
    except ValueError:
        raise failure(OSError, subject, "The reply is not JSON: is the endpoint Cloud Storage?") from None
    return parsed


def is_inconclusive(status: int) -> bool:
    """Whether a write that ended so may have been committed all the same. 0 stands for no reply."""
    return status in (0, 408) or (status >= 500 and status != 501)


def once() -> tuple[str]:
    """A header by which the service may recognise a resend. Nothing depends on its doing so."""
    return (f"X-Goog-Gcs-Idempotency-Token: {unique_hex()}",)


def _query_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else quote(str(value), safe="")
