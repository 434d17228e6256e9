"""One gRPC call: its headers, and the latency, log and faults of each of its messages."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import grpc
from multidict import CIMultiDict

from stitchfs.testing._content import EMPTY, Content
from stitchfs.testing._faults import READ_OPS, Fault
from stitchfs.testing._grpc.protos import BUCKET_PREFIX, bucket_name
from stitchfs.testing._messages import GRPC, ApiError, Request, invalid
from stitchfs.testing._pacer import Pacer
from stitchfs.testing._record import Record
from stitchfs.testing._service import Service, injected_error
from stitchfs.testing._traffic import Traffic

_ROUTING_HEADER = "x-goog-request-params"


class Call:
    """Treats each message from the client as one request. A `ConnectionError` ends the call as a lost connection."""

    def __init__(self, service: Service, traffic: Traffic, context: grpc.ServicerContext) -> None:
        self.service, self.traffic = service, traffic
        self._metadata = CIMultiDict(
            (key, value) for key, value in context.invocation_metadata() if isinstance(value, str)
        )
        self._headers = {key.lower(): ", ".join(self._metadata.getall(key)) for key in self._metadata}
        self._routing = self._headers.get(_ROUTING_HEADER, "").split("&")
        self._port = int(context.peer().rpartition(":")[2] or 0)
        self._pacer = Pacer(service.settings.bandwidth)
        self._inbox: queue.SimpleQueue[tuple[float, bytes | None]] = queue.SimpleQueue()
        self._next: tuple[float, bytes | None] | None = None
        self._stalled = threading.Lock()
        self._ended = threading.Event()
        if not context.add_callback(self._ended.set):
            self._ended.set()

    def listen(self, messages: Iterator[bytes]) -> None:
        """Note when each message arrives, so that those in flight together wait out the latency together."""

        def pump() -> None:
            with suppress(grpc.RpcError):
                for message in messages:
                    self.pace(len(message))
                    with self._stalled:  # a stalled server takes no more, and so the client's sends block
                        self._inbox.put((time.monotonic() + self.service.settings.latency, message))
            self._inbox.put((time.monotonic() + self.service.settings.latency, None))

        threading.Thread(target=pump, name="stitchfs-emulator-stream", daemon=True).start()

    def has_message(self) -> bool:
        """Whether `receive` would return at once."""
        if self._next is None and not self._inbox.empty():
            self._next = self._inbox.get()
        return self._next is not None and self._next[0] <= time.monotonic()

    def receive(self) -> bytes | None:
        """The next message, or None once the client has sent its last."""
        (due, message), self._next = self._next or self._inbox.get(), None
        if (wait := due - time.monotonic()) > 0:
            time.sleep(wait)
        if message is None and self._ended.is_set():
            raise ConnectionResetError
        return message

    def request(self, op: str, bucket: str, name: str, query: dict[str, str], body: Content = EMPTY) -> Request:
        return Request(GRPC, "", self._headers, body, query, op, bucket.removeprefix(BUCKET_PREFIX), name)

    @contextmanager
    def handling(self, request: Request) -> Iterator[tuple[Record, Fault | None]]:
        """Log a message and hold the store for it, between the faults that come before and after its effect."""
        service = self.service
        with service.lock:
            fault = service.schedule.take_fault(request)
            record = self.traffic.arrive(request, self._metadata, request.body.size, fault, self._port)
        kind = fault.kind if fault else None
        if fault and kind == "stall" and fault.after is None:
            self.stall(fault.seconds)
        with service.lock:
            callbacks = service.schedule.take_callbacks(request)
        for callback in callbacks:
            self.traffic.call(callback)
        if kind == "reset":
            raise ConnectionResetError
        loses_reply = kind == "drop_reply" or (kind == "cut" and request.op not in READ_OPS)
        try:
            if fault and kind == "status":
                raise injected_error(request, fault, fault.status)
            with service.lock:
                yield record, fault
            record.status = 200
        except ApiError as error:
            record.status = error.status
            if not loses_reply:
                raise
        if loses_reply:
            raise ConnectionResetError

    def admit(self, request: Request, bucket: str) -> None:
        """Check what every call must bring: a routing header that names its bucket, and credentials."""
        name = bucket_name(bucket)
        # Generated clients escape the slashes, and those written by hand do not.
        if f"bucket={bucket}" not in (part.replace("%2F", "/") for part in self._routing):
            raise invalid(f"An {_ROUTING_HEADER} header with bucket={BUCKET_PREFIX}{name} is required.")
        self.service.store.access.authenticate(request)

    def is_routed(self, request: Request) -> bool:
        """Whether this connection has ever brought the bucket's routing token to such a stream."""
        routed, route = self.service.store.routed, (self._port, request.bucket, request.op in READ_OPS)
        if f"routing_token={self.routing_token(request)}" in self._routing:
            routed.add(route)
        return route in routed

    def reroute(self, request: Request) -> str:
        """Make this connection bring the token again, and return it."""
        self.service.store.routed.discard((self._port, request.bucket, request.op in READ_OPS))
        return self.routing_token(request)

    def routing_token(self, request: Request) -> str:
        # With characters that a client would spoil by escaping them.
        return f"zone/{self.service.store.bucket(request.bucket).generation:x}+a=="

    def pace(self, size: int) -> None:
        if delay := self._pacer.delay(size):
            self._ended.wait(delay)

    def stall(self, seconds: float | None) -> None:
        with self._stalled:
            if seconds is None:
                self._ended.wait()
                raise ConnectionResetError
            time.sleep(seconds)
