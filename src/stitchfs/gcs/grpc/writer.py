"""Writing at the end of one appendable object, across as many streams as it takes."""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from functools import reduce
from typing import Any

from stitchfs import crc32c, metrics
from stitchfs.errors import ConflictError, Refused, failure
from stitchfs.gcs.bucket import MESSAGE_SIZE, OnSent
from stitchfs.gcs.client import Client, signing_in
from stitchfs.gcs.grpc.channels import NoGrpc
from stitchfs.gcs.grpc.stream import Ended, Stream, routing
from stitchfs.gcs.refusals import error_for, redacted
from stitchfs.gcs.resources import Attempts, Destination
from stitchfs.http.client import pay
from stitchfs.http.messages import Transient
from stitchfs.http.payload import Payload
from stitchfs.http.retry import RetryState
from stitchfs.runtime.threads import in_thread

logger = logging.getLogger("stitchfs")

_FLUSH_EVERY = 16  # messages: the most that a broken stream makes us send again
_STALL = 30.0
_PROMPT_REDIRECTS = 3  # more in a row are a fault, and are backed off from


class ObjectWriter:
    """The one writer of an object: it creates it, or takes over the generation that `to.path` names.

    Every message says where in the object its bytes lie, and after a break the service says how many it has. So
    nothing is skipped or doubled, however often a write is tried again. It serves one call at a time.
    """

    def __init__(self, client: Client, to: Destination) -> None:
        self.size = 0  # how much the service has said is durable
        self.crc: int | None = None  # of that much, if it said
        self.generation = to.path.generation
        self.has_connected = False
        self._client = client
        self._to = to
        self._handle = b""
        self._token = ""
        self._finalized = False
        self._stream: Stream | None = None
        self._replies: deque[Any] = deque()
        self._sent = 0  # bytes of data in this attempt
        self._pid = os.getpid()

    async def write(
        self,
        payload: Payload,
        start: int,
        attempts: Attempts | None = None,
        on_sent: OnSent | None = None,
        *,
        finalize: bool = False,
        crc: int | None = None,
    ) -> None:
        """Make `payload`, which lies at `start`, durable. To `finalize`, the service first checks `crc`.

        `ConflictError` means that we are no longer the writer. With `attempts`, bytes past `start` are taken for ours
        only if an earlier attempt may have left them.
        """
        retries, redirects, signed_in_again = self._client.retries(self._to.path), 0, False
        while True:
            before = self.size
            try:
                return await self._attempt(payload, start, attempts, retries, on_sent, finalize, crc)
            except NoGrpc as obstacle:
                raise obstacle.for_write(self._to.path) from None
            except Transient as unsent:
                fault = unsent
            except Ended as end:
                if end.redirect and self._follow(end.redirect) and (redirects := redirects + 1) <= _PROMPT_REDIRECTS:
                    continue
                if end.status == 401 and not signed_in_again and (signed_in_again := await self._sign_in_again()):
                    continue
                if not isinstance(error := self._error(end), Transient):
                    raise error from None
                fault, fault.idle = error, end.idle
            if self.size > before:
                retries.progressed()
            await retries.wait(fault)

    def close(self) -> None:
        """Leave the object appendable."""
        if self._stream and self._pid == os.getpid():
            self._stream.close()
        self._stream = None

    async def _attempt(
        self,
        payload: Payload,
        start: int,
        attempts: Attempts | None,
        retries: RetryState,
        on_sent: OnSent | None,
        finalize: bool,
        crc: int | None,
    ) -> None:
        started, self._sent, end = time.perf_counter(), 0, start + payload.size
        try:
            stream = await self._connected(retries.stall(_STALL))
            if self.size < start:
                raise failure(OSError, self._to.path, "The service has lost bytes that it had acknowledged")
            if self.size > start and attempts and not attempts.maybe_committed:  # the service would skip ours
                raise failure(ConflictError, self._to.path, "Another writer has appended to the object")
            if self.size < end or (finalize and not self._finalized):
                await self._send(stream, payload.slice(self.size - start), on_sent, finalize, crc)
            while not (self._finalized if finalize else self.generation and self.size >= end):
                await stream.wait_for(self._replies.__len__)
                self._absorb()
        except BaseException as error:
            # Only an outright refusal shows that a message had no effect, and it says nothing of earlier ones.
            if attempts and self._sent:
                attempts.started = attempts.started or self._client.clock.now()
                attempts.record(error.status if isinstance(error, Ended) and self._sent <= MESSAGE_SIZE else 0)
            if self._stream:
                self._stream.cancel()
                self._absorb()
            raise
        finally:
            seconds = time.perf_counter() - started
            metrics.record_request(self._client.metrics, "write_stream", seconds, self._sent, 0)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("write_stream %r: %d of %d bytes in %.3f s", str(self._to.path), self.size, end, seconds)

    async def _connected(self, stall: float) -> Stream:
        """A stream on which `size` is current."""
        self._absorb()
        if (stream := self._stream) and not stream.ended:
            stream.stall = stall
            return stream
        path, self._replies = self._to.path, deque()
        self._client.identity.check_may_write(path)
        where = routing(path.bucket, self._token, appendable=True)
        stream = self._stream = await Stream.open(
            self._client, "BidiWriteObject", where, path, stall, self._replies.append
        )
        from stitchfs.gcs.grpc import stubs

        self.has_connected = True
        if self.generation is None:  # the data need not wait for the answer
            stream.send(stubs.creation(self._to).SerializeToString())
            return stream
        spec = {
            "bucket": stubs.bucket_path(path.bucket),
            "object_": path.key,
            "generation": self.generation,
            "routing_token": self._token or None,
            "write_handle": {"handle": self._handle} if self._handle else None,
        }
        stream.send(stubs.WriteRequest(append_object_spec=spec, state_lookup=True).SerializeToString())
        while not self._absorb():
            await stream.wait_for(self._replies.__len__)
        return stream

    async def _send(
        self, stream: Stream, rest: Payload, on_sent: OnSent | None, finalize: bool, crc: int | None
    ) -> None:
        from stitchfs.gcs.grpc import stubs

        first = self.size
        throttle = self._client.throttle(up=True)
        step = throttle.chunk_size if throttle else MESSAGE_SIZE
        for number, at in enumerate(range(0, rest.size or 1, step), 1):
            if throttle:
                await pay(throttle, min(step, rest.size - at))
            if stream.backlog > 1:
                await stream.wait_for(lambda: stream.backlog < 2)
            if stream.ended:
                raise stream.ended
            part, request = rest.slice(at, at + step), stubs.WriteRequest(write_offset=first + at)
            if (last := at + part.size == rest.size) and finalize:
                request.finish_write = True
                if crc is not None:
                    request.object_checksums.crc32c = crc
            elif last or number % _FLUSH_EVERY == 0:
                request.flush = request.state_lookup = True
            data = list(part.chunks())
            self._sent += part.size
            stream.send(stubs.with_data(request, data, reduce(crc32c.extend, data, 0)))
            if on_sent:
                on_sent(first + at + part.size)

    def _absorb(self) -> bool:
        """Take in the replies so far. Returns whether any told the size."""
        told = False
        while self._replies:
            reply = self._replies.popleft()
            told |= reply.WhichOneof("write_status") is not None
            self._handle = reply.write_handle.handle or self._handle
            if reply.HasField("resource"):
                from stitchfs.gcs.grpc.stubs import object_info

                info = object_info(self._to.path.bucket, reply.resource)
                self.generation, self.size = info.generation, info.size
                self._finalized = "timeFinalized" in info.resource
                self.crc = info.crc if self._finalized else None  # until then it may lag
            elif reply.HasField("persisted_size"):
                checksums = reply.persisted_data_checksums
                self.size, self.crc = reply.persisted_size, checksums.crc32c if checksums.HasField("crc32c") else None
        return told

    def _follow(self, redirect: Any) -> bool:
        """Without a handle, nothing has happened, and the same request goes again."""
        self._token = redirect.routing_token or self._token
        if redirect.write_handle.handle:
            self._handle, self.generation = redirect.write_handle.handle, redirect.generation or self.generation
        return bool(redirect.routing_token)

    async def _sign_in_again(self) -> bool:
        assert self._stream is not None
        try:
            with signing_in(self._to.path):
                return await in_thread(self._client.identity.replace, self._stream.credentials, self._stream.stall)
        except Transient as fault:
            raise failure(ConnectionError, self._to.path, str(fault)) from None

    def _error(self, end: Ended) -> Exception:
        message = redacted(str(end)).rstrip(".")
        if end.status == 412:  # a creation has no precondition, so only a policy can fail it
            return failure(ConflictError if self.generation else Refused, self._to.path, message)
        advice = self._client.identity.explain_denial(end.status)
        return error_for(end.status, message, "", f"gRPC {end.code}", self._to.path, advice)
