"""Read streams: many ranges of one generation on one call, and the true size of an object that grows."""

from __future__ import annotations

import itertools
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from stitchfs import crc32c, metrics
from stitchfs.gcs.client import Client
from stitchfs.gcs.grpc.channels import NoGrpc
from stitchfs.gcs.grpc.stream import Ended, Stream, routing
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Future
from stitchfs.runtime.threads import in_background

_STALL = 10.0
_KEEP_FOR = 5.0
_REDIRECTS = 3
_MOST_OBJECTS = 32  # each stream holds two threads


@dataclass(slots=True)
class _Range:
    position: int
    chunks: list[bytes] = field(default_factory=list)
    done: bool = False


class RangeStream:
    """One call that any thread may read from. It never retries: after any trouble, the JSON API does the work."""

    info: ObjectInfo | None = None  # as it was when the stream opened
    _stream: Stream

    def __init__(self, client: Client) -> None:
        self._client = client
        self._ranges: dict[int, _Range] = {}
        self._ids = itertools.count(1)

    @classmethod
    async def open(cls, client: Client, path: ObjectPath) -> RangeStream | None:
        token, started = "", time.perf_counter()
        for _ in range(_REDIRECTS):
            reader = cls(client)
            try:
                await reader._open(path, token)
                metrics.record_request(client.metrics, "read_stream", time.perf_counter() - started, 0, 0)
                return reader
            except Ended as end:
                if not (token := end.redirect and end.redirect.routing_token):
                    break
            except (NoGrpc, Transient):
                break
        return None

    @property
    def ended(self) -> bool:
        return self._stream.ended is not None

    async def read(self, start: int, end: int) -> list[bytes] | None:
        """Exactly those bytes, each chunk checked against its CRC32C, or `None`."""
        from stitchfs.gcs.grpc.stubs import ReadRequest

        read_id, started = next(self._ids), time.perf_counter()
        wanted = self._ranges[read_id] = _Range(start)
        span = {"read_offset": start, "read_length": end - start, "read_id": read_id}
        try:
            self._stream.send(ReadRequest(read_ranges=[span]).SerializeToString())
            await self._stream.wait_for(lambda: wanted.done)
        except Ended:
            return None
        finally:
            del self._ranges[read_id]
            seconds = time.perf_counter() - started
            metrics.record_request(self._client.metrics, "read_stream", seconds, 0, wanted.position - start)
        return wanted.chunks if wanted.position == end else None

    def close(self) -> None:
        self._stream.close()

    async def _open(self, path: ObjectPath, token: str) -> None:
        self._bucket, stall = path.bucket, min(_STALL, self._client.timeout / 2)
        where = routing(path.bucket, token)
        stream = self._stream = await Stream.open(self._client, "BidiReadObject", where, path, stall, self._on_reply)
        from stitchfs.gcs.grpc.stubs import ReadRequest, bucket_path

        stream.keep_for = _KEEP_FOR
        spec = {"bucket": bucket_path(path.bucket), "object_": path.key, "generation": path.generation}
        stream.send(ReadRequest(read_object_spec={**spec, "routing_token": token or None}).SerializeToString())
        await stream.wait_for(lambda: self.info)

    def _on_reply(self, reply: Any) -> None:
        if self.info is None and reply.HasField("metadata"):
            from stitchfs.gcs.grpc.stubs import object_info

            self.info = object_info(self._bucket, reply.metadata)
        for part in reply.object_data_ranges:
            if (wanted := self._ranges.get(part.read_range.read_id)) is None or wanted.done:
                continue
            checked = part.checksummed_data
            content = checked.content
            damaged = checked.HasField("crc32c") and checked.crc32c != crc32c.extend(0, content)
            if content and (damaged or part.read_range.read_offset != wanted.position):
                wanted.done = True  # short, so it is not used
                continue
            wanted.chunks.append(content)
            wanted.position += len(content)
            wanted.done = part.range_end


class _Streams(ForkAware):
    """The streams of the generations that are being read in many ranges. Each ends by itself when it falls idle."""

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._recent: dict[tuple[object, ObjectPath], Future[RangeStream | None] | None] = {}

    def get(self, client: Client, path: ObjectPath) -> RangeStream | None:
        """One range alone is cheaper without a stream. The second opens one, and no read waits for that."""
        key = client.identity, path
        with self._lock:
            seen = key in self._recent
            opening = self._recent.pop(key, None)
            stream = opening.result() if opening and opening.done and not opening.error else None
            if seen and (opening is None or (stream and stream.ended)):
                opening, stream = in_background(RangeStream.open, client, path), None
            self._recent[key] = opening
            if len(self._recent) > _MOST_OBJECTS and (oldest := self._recent.pop(next(iter(self._recent)))):
                oldest.add_done_callback(lambda done: done.error or not done.result() or done.result().close())
        return stream


streams = _Streams()
