"""Calls to the JSON API: addressed, signed in, retried, measured, and turned into results or errors."""

from __future__ import annotations

import json
import logging
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import pycurl

from stitchfs import metrics
from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs.auth import CredentialsError
from stitchfs.gcs.bucket import Bucket, NameIsBusy
from stitchfs.gcs.client import signing_in
from stitchfs.gcs.refusals import NameBusy, Overloaded, redacted, refusal
from stitchfs.gcs.resources import Attempts, Json
from stitchfs.http import client as http
from stitchfs.http.congestion import StreamLimit
from stitchfs.http.messages import Request, Response, Sink, Transient, Unreachable
from stitchfs.http.payload import Payload
from stitchfs.http.retry import RetryState
from stitchfs.options.keys import CustomerKey
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import unique_hex
from stitchfs.runtime.threads import in_thread
from stitchfs.version import __version__

logger = logging.getLogger("stitchfs")

_READ_STALL = 10.0
_WRITE_STALL = 30.0  # committing takes the service longer, and a resend costs more
_LONGEST_STALL = 120.0
_PLAIN = re.compile(r"[\w./~-]*", re.ASCII)  # most names, for which `quote` is a twentieth of a small read
_HEADERS = (f"User-Agent: stitchfs/{__version__}", "Expect:")
_NO_REDIRECTS = (pycurl.MAXREDIRS, 0)  # libcurl keeps the token from another host, but would show it a key


@dataclass(slots=True)
class Call:
    """One call of the API, which may take several requests."""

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
    busy_is_conflict: bool = False
    slow: bool = False  # the service works on it in silence, so it may be silent for most of the timeout
    key: CustomerKey | None = None
    source_key: CustomerKey | None = None  # of a copy
    linger: bool = False
    streams: StreamLimit | None = None
    open_sink: Callable[[Response], Awaitable[Sink]] | None = None
    on_sent: Callable[[int], object] | None = None
    rejected_inside: Callable[[Response], bool] | None = None  # finds a 401 that the status does not show

    @property
    def moves_data(self) -> bool:
        """Only objects' bytes count towards a bandwidth limit, so that a commit never queues behind them."""
        return self.open_sink is not None or (isinstance(self.body, Payload) and self.operation != "batch")


class Api(Bucket):
    """What every call of a `JsonBucket` is sent with."""

    async def json(self, call: Call) -> Json:
        return parse_json(await self.send(call), call.subject)

    async def send(self, call: Call) -> Response:
        retries = self.client.retries(call.subject)
        while True:
            try:
                return await self.attempt(call, retries)
            except Transient as fault:
                if call.attempts and call.attempts.maybe_committed and not call.repeatable:
                    raise failure(UnknownOutcomeError, call.subject, str(fault)) from None
                if call.busy_is_conflict and isinstance(fault, NameBusy):
                    raise failure(NameIsBusy, call.subject, str(fault)) from None
                await retries.wait(fault)

    async def attempt(self, call: Call, retries: RetryState) -> Response:
        """Send once. Callers that can do better than resend catch `Transient` themselves."""
        client, usual = self.client, _READ_STALL if call.method == "GET" else _WRITE_STALL
        stall = retries.stall(min(client.timeout * 5 / 6, _LONGEST_STALL) if call.slow else usual)
        if call.method != "GET":
            client.identity.check_may_write(call.subject)
        try:
            credentials = await client.credentials(stall)
            response = await self._perform(call, credentials, stall, retries.disconnected)
            rejected = response.status == 401 or (call.rejected_inside and call.rejected_inside(response))
            if rejected and await in_thread(client.identity.replace, credentials, stall):
                response = await self._perform(call, await client.credentials(stall), stall, False)
        except CredentialsError as error:
            raise failure(PermissionError, call.subject, str(error)) from None
        except Unreachable as error:
            raise failure(ConnectionError, call.subject, f"Cannot connect: {redacted(str(error))}") from None
        if 200 <= response.status < 300 or response.status in call.expected:
            if call.operation != "batch":  # whose calls may all have been refused
                self.state.window.accepted()
            return response
        raise self.refusal(response, call.subject)

    def refusal(self, response: Response, subject: object) -> Exception:
        """The error for a reply, whose warning about the bucket's load is heeded."""
        error = refusal(response, subject, self.client.identity.explain_denial(response.status))
        if isinstance(error, Overloaded):
            self.client.state_of(subject.bucket if isinstance(subject, ObjectPath) else self.name).window.refused()
        return error

    def target(self, route: str, query: Mapping[str, object]) -> str:
        """A route with its query string, billing project included. `None` values are left out."""
        if self.client.requester_pays:
            with signing_in("gs://"):
                query = {**query, "userProject": self.client.identity.billing_project()}
        pairs = [f"{name}={_query_text(value)}" for name, value in query.items() if value is not None]
        return f"{route}?{'&'.join(pairs)}" if pairs else route

    async def _perform(self, call: Call, credentials: Collection[str], stall: float, fresh: bool) -> Response:
        client, status, started = self.client, 0, time.perf_counter()
        if call.attempts and call.attempts.started is None:
            call.attempts.started = client.clock.now()
        endpoint, headers, body = client.endpoint, [*_HEADERS, *credentials, *call.headers], call.body
        settings = endpoint.curl_settings()
        if call.key or call.source_key:
            headers += _key_headers("X-Goog", call.key) + _key_headers("X-Goog-Copy-Source", call.source_key)
            settings = [*settings, _NO_REDIRECTS]
        if isinstance(body, dict):
            headers.append("Content-Type: application/json; charset=UTF-8")
            body = Payload([json.dumps(body).encode()])
        request = Request(
            call.method,
            endpoint.url + self.target(call.route, call.query) if call.route.startswith("/") else call.route,
            headers,
            body,
            settings,
            self.state.window,
            stall,
            client.clock.speed,
            hedge=call.operation in ("download", "stat"),
            fresh=fresh,
            linger=call.linger,
            streams=call.streams,
            throttle=client.throttle(up=call.method != "GET") if call.moves_data else None,
            open_sink=call.open_sink,
            on_sent=call.on_sent,
        )
        try:
            response = await http.send(request)
            status = response.status
            return response
        finally:
            seconds = time.perf_counter() - started
            if call.attempts and request.reached_server:
                call.attempts.record(status)
            if request.hedged:
                metrics.count(client.metrics, "hedges")
            metrics.record_request(client.metrics, call.operation, seconds, request.sent, request.received)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("%s %r: %s in %.3f s", call.operation, str(call.subject), status or "no reply", seconds)


def parse_json(response: Response, subject: object) -> Json:
    try:
        parsed: Json = json.loads(response.body)
    except ValueError:
        raise failure(OSError, subject, "The reply is not JSON: is the endpoint Cloud Storage?") from None
    return parsed


def once() -> tuple[str]:
    """A header by which the service may recognise a resend. Nothing depends on its doing so."""
    return (f"X-Goog-Gcs-Idempotency-Token: {unique_hex()}",)


def bucket_route(bucket: str) -> str:
    return f"/storage/v1/b/{bucket}"


def object_route(path: ObjectPath) -> str:
    return f"/storage/v1/b/{path.bucket}/o/{escape(path.key)}"


def escape(name: str) -> str:
    return name.replace("/", "%2F") if _PLAIN.fullmatch(name) else quote(name, safe="")


def _key_headers(prefix: str, key: CustomerKey | None) -> list[str]:
    values = {"Algorithm": "AES256", "Key": key.secret, "Key-Sha256": key.sha256} if key else {}
    return [f"{prefix}-Encryption-{name}: {value}" for name, value in values.items()]


def _query_text(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if text.isalnum() and text.isascii() else escape(text)
