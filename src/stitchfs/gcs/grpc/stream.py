"""One two-way gRPC call, awaited through our futures and timed by its progress."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from stitchfs.gcs.client import Client, signing_in
from stitchfs.gcs.grpc import channels
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Future
from stitchfs.runtime.threads import in_thread

_TICK = 0.1
_LINGER = 5.0  # for the service to end a stream after we have

# As Google's API guidelines pair them. Any other code means that the call broke.
_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "FAILED_PRECONDITION": 412,
    "OUT_OF_RANGE": 416,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
}


class Ended(Exception):
    """A stream ended before what was awaited. `status` is the JSON API's for the same cause."""

    def __init__(self, code: str, message: str, *, redirect: Any = None, idle: float = 0.0) -> None:
        super().__init__(message)
        self.code = code
        self.status = _HTTP_STATUS.get(code, 500)
        self.redirect = redirect
        self.idle = idle


class Stream:
    """Any thread may send and wait. No wait outlasts `stall` seconds in which no message moved.

    grpcio takes the requests on a thread of its own, and we take the replies on another, where `on_reply` runs.
    Calls start and are cancelled on the pool: Ctrl-C inside grpcio would leave the channel locked for good.
    """

    def __init__(self, client: Client, route: channels.Route, credentials: tuple[str, ...], stall: float) -> None:
        self.credentials = credentials
        self.stall = stall
        self.keep_for: float | None = None  # the seconds after which it is cancelled if nobody is waiting
        self.ended: Ended | None = None
        self._route = route
        self._speed = client.clock.speed
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._waiters: dict[Future[None], Callable[[], object]] = {}
        self._idle = 0.0
        self._call: Any = None

    @classmethod
    async def open(
        cls, client: Client, method: str, routing: str, subject: object, stall: float, on_reply: Callable[[Any], object]
    ) -> Stream:
        """`routing` tells the service's front end where the call belongs. Raises `NoGrpc`."""
        with signing_in(subject):
            credentials = await client.credentials(stall)
        route = channels.route_to(client.endpoint)
        channel = await channels.channel(route)
        from stitchfs.gcs.grpc.stubs import REPLIES

        stream = cls(client, route, credentials, stall)
        headers = [(name.lower(), value) for name, _, value in (line.partition(": ") for line in credentials)]

        def begin() -> None:
            start = channel.stream_stream(f"/google.storage.v2.Storage/{method}", None, REPLIES[method].FromString)
            stream._call = start(stream._requests(), metadata=[*headers, ("x-goog-request-params", routing)])
            threading.Thread(target=stream._listen, args=[on_reply], name="stitchfs-grpc", daemon=True).start()
            _watchdog.watch(stream)

        try:
            await in_thread(begin)
        except RuntimeError as error:  # Python starts no threads while it shuts down
            stream.cancel()
            raise channels.NoGrpc(f"It needs a thread: {error}") from None
        return stream

    @property
    def backlog(self) -> int:
        """How many messages grpcio has yet to take. It takes them as fast as the service does."""
        return self._outbox.qsize()

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    async def wait_for(self, condition: Callable[[], object]) -> None:
        """`condition` is tried on other threads too, each time that a message moves. Raises `Ended`."""
        if condition():
            return
        if not self._waiters:
            self._idle = 0.0
        self._waiters[woken := Future[None]()] = condition
        try:
            if not (self.ended or condition()):
                await woken
        finally:
            del self._waiters[woken]
        if self.ended and not condition():
            raise self.ended

    def close(self) -> None:
        """Tell the service that no more will come, without waiting for its answer."""
        self.keep_for, self._idle = _LINGER, 0.0
        self._outbox.put(None)

    def cancel(self, why: Ended | None = None) -> None:
        self.ended = self.ended or why or Ended("CANCELLED", "The stream was cancelled")
        with suppress(queue.Empty):
            while True:
                self._outbox.get_nowait()
        in_thread(self._abort)
        self._moved()

    def tick(self) -> None:
        """Counted rather than read from a clock, since time for which the process was stopped is no silence."""
        self._idle += _TICK * self._speed
        if self._waiters:
            if self._idle > self.stall:
                channels.retire(self._route)
                self.cancel(Ended("DEADLINE_EXCEEDED", f"Nothing moved for {self.stall:g} s", idle=self.stall))
        elif self.keep_for is not None and self._idle > self.keep_for:
            self.cancel()

    def _abort(self) -> None:
        if self._call:
            self._call.cancel()
        self._outbox.put(None)  # frees grpcio's thread

    def _requests(self) -> Iterator[bytes]:
        while (message := self._outbox.get()) is not None:
            if not self.ended:  # or it could leave before the call is aborted
                self._moved()
                yield message

    def _listen(self, on_reply: Callable[[Any], object]) -> None:
        import grpc

        from stitchfs.gcs.grpc.stubs import redirect_in

        why = Ended("OK", "The service ended the stream early")
        try:
            for reply in self._call:
                if self.ended:
                    break
                on_reply(reply)
                self._moved()
        except grpc.RpcError as error:
            why = Ended(error.code().name, error.details() or "", redirect=redirect_in(error.trailing_metadata()))
        finally:
            self.cancel(why)

    def _moved(self) -> None:
        self._idle = 0.0
        for woken, condition in self._waiters.copy().items():
            if self.ended or condition():
                woken.finish()


class _Watchdog(ForkAware):
    """One thread that times every stream, for as long as there is any."""

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._streams: list[Stream] = []

    def watch(self, stream: Stream) -> None:
        with self._lock:
            if not self._streams:
                threading.Thread(target=self._run, name="stitchfs-grpc-watchdog", daemon=True).start()
            self._streams.append(stream)

    def _run(self) -> None:
        while True:
            time.sleep(_TICK)
            with self._lock:
                self._streams = [stream for stream in self._streams if not stream.ended]
                if not (streams := self._streams.copy()):
                    return
            for stream in streams:
                stream.tick()


_watchdog = _Watchdog()


def routing(bucket: str, token: str, *, appendable: bool = False) -> str:
    """The service wants the token back exactly as it gave it, unescaped."""
    parts = [
        f"bucket=projects/_/buckets/{bucket}",
        appendable and "appendable=true",
        token and f"routing_token={token}",
    ]
    return "&".join(part for part in parts if part)
