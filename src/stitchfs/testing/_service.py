"""One request in, one reply out: dispatch, errors, idempotency tokens and faults of the payload."""

import html
import random
import threading
from collections.abc import Callable
from http.client import responses

from stitchfs.testing import _batch as batch
from stitchfs.testing import _fields as fields
from stitchfs.testing import _rules as rules
from stitchfs.testing import _xml as xml
from stitchfs.testing._faults import DOWNLOAD_OPS, UPLOAD_OPS, Fault, Schedule
from stitchfs.testing._messages import ApiError, Reply, Request, invalid, json_reply, text_reply
from stitchfs.testing._record import Notification
from stitchfs.testing._routes import HANDLERS, route
from stitchfs.testing._store import Settings, Store
from stitchfs.testing._uploads import lose_session

_DEDUPLICATED_OPS = frozenset({"upload", "patch", "move", "delete"})
_DEDUPLICATION_SECONDS = 120
_SESSION_OPS = frozenset({"upload_chunk", "cancel_upload"})
_UNBATCHABLE_OPS = UPLOAD_OPS | DOWNLOAD_OPS | _SESSION_OPS | {"start_upload", "batch"}
_INJECTED_REASONS = {
    400: "invalid",
    401: "authError",
    403: "forbidden",
    404: "notFound",
    408: "requestTimeout",
    409: "conflict",
    410: "gone",
    412: "conditionNotMet",
    429: "rateLimitExceeded",
}


class Service:
    """The whole server but for the network. Hold `lock` to touch `store` or `schedule`."""

    def __init__(
        self, settings: Settings, seed: int, notifications: list[Notification] | None, soft_delete: bool
    ) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.on_zonal_bucket: Callable[[], None] | None = None
        self._seed, self._notifications, self._soft_delete = seed, notifications, soft_delete
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.store = Store(self.settings, self._notifications, self._soft_delete, self._note_zonal_bucket)
            self.schedule = Schedule(random.Random(self._seed))
            self._batch_order = random.Random(self._seed)

    def route(self, request: Request, target: str) -> Reply | None:
        """Work out what a request asks for. A reply means that it is malformed."""
        try:
            route(self.store, request, target)
        except ApiError as error:
            return _error_reply(request, error)
        return None

    def handle(self, request: Request, fault: Fault | None) -> Reply:
        with self.lock:
            try:
                if fault:
                    self._sabotage(request, fault)
                reply = self._dispatch(request)
            except ApiError as error:
                return _error_reply(request, error)
        if fault and fault.kind == "flip" and request.op in DOWNLOAD_OPS:
            reply.body = reply.body.flipped(fault.after)
        return reply

    def _note_zonal_bucket(self) -> None:
        if self.on_zonal_bucket:
            self.on_zonal_bucket()

    def _sabotage(self, request: Request, fault: Fault) -> None:
        match fault.kind:
            case "status":
                error = injected_error(request, fault, fault.status)
                if fault.status == 410:  # which always means that the session's bytes are lost
                    lose_session(self.store, request, error)
                raise error
            case "flip":
                request.body = request.body.flipped(fault.after)
            case "partial":
                size = request.body.size
                request.keep = size // 2 if fault.after is None else min(fault.after, size - 1)
            case "expire":
                lose_session(self.store, request, injected_error(request, fault, 410))

    def _dispatch(self, request: Request) -> Reply:
        if request.op == "batch":  # each of its calls is authenticated, and refused, by itself
            return self._run_batch(request)
        if request.op not in _SESSION_OPS:  # a session's URI is its credential
            self.store.access.authenticate(request)
        handler = HANDLERS[request.op]
        if handler.schema and (selection := request.query.get("fields")):
            request.fields = fields.parse(selection, handler.schema)
        token = request.headers.get("x-goog-gcs-idempotency-token")
        if not token or request.op not in _DEDUPLICATED_OPS:
            return handler.run(self.store, request)

        replays, now = self.store.replays, self.store.now()
        while replays and next(iter(replays.values()))[0] <= now:
            replays.popitem(last=False)
        key = (token, request.op, request.bucket, request.name)
        if key not in replays:
            replays[key] = now + _DEDUPLICATION_SECONDS, handler.run(self.store, request)
        return replays[key][1]

    def _run_batch(self, request: Request) -> Reply:
        calls = batch.read_calls(request)
        # The service runs the calls in any order, and answers in the order given.
        order = self._batch_order.sample(range(len(calls)), len(calls))
        replies = {index: self._run_call(calls[index]) for index in order}
        return batch.write_replies(calls, [replies[index] for index in range(len(calls))])

    def _run_call(self, call: batch.Call) -> Reply:
        request = call.request
        if refusal := self.route(request, call.target):
            return refusal
        if request.op in _UNBATCHABLE_OPS or request.op.startswith("xml_"):
            return _error_reply(request, invalid("A batch takes only JSON API calls without media."))
        return self.handle(request, self.schedule.take_fault(request, in_batch=True))


def injected_error(request: Request, fault: Fault, status: int) -> ApiError:
    usual = {
        409: f"The metadata for object {request.name} was edited during the operation. Try again.",
        410: "The upload session is no longer valid." if request.op in _SESSION_OPS else None,
        412: rules.precondition_failed().message,
        429: rules.name_rate_exceeded(request.bucket, request.name).message,
    }.get(status) or f"{responses.get(status, 'Error')} (injected fault)"
    reason = fault.reason or _INJECTED_REASONS.get(status, "backendError")
    return ApiError(status, reason, usual if fault.message is None else fault.message)


def _error_reply(request: Request, error: ApiError) -> Reply:
    if error.status in (204, 304):
        reply = Reply(error.status)
    elif request.op.startswith("xml_"):
        reply = xml.error_reply(error)
    elif request.op == "download":
        reply = text_reply(html.escape(error.message), "text/html; charset=UTF-8", error.status)
    else:
        detail = {"message": error.message, "domain": "global", "reason": error.reason}
        if error.reason == "conditionNotMet":  # also where a policy is the cause, so that only the message tells
            detail |= {"locationType": "header", "location": "If-Match"}
        document = {"error": {"code": error.status, "message": error.message, "errors": [detail]}}
        reply = json_reply(document, error.status)
    reply.headers |= error.headers
    return reply
