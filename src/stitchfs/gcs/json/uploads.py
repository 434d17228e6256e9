"""The two upload protocols: one multipart request, or a resumable session."""

from __future__ import annotations

import errno
import json
from contextlib import suppress
from urllib.parse import urljoin

from stitchfs import crc32c
from stitchfs.errors import ChecksumError, failure
from stitchfs.gcs.bucket import CHUNK_ALIGNMENT, OnSent, SessionLost, UploadSession
from stitchfs.gcs.json.api import Api, Call, bucket_route, once, parse_json
from stitchfs.gcs.json.encryption import KeyedCalls
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.payload import Payload
from stitchfs.runtime.forking import unique_hex
from stitchfs.runtime.futures import shielded


class UploadCalls(KeyedCalls):
    async def insert(self, to: Destination, payload: Payload, on_sent: OnSent | None = None) -> ObjectInfo:
        await self.wait_for_appends(to.path)
        boundary, crc = unique_hex(), await payload.checksum()
        to.attempts.content = payload.size, crc
        resource = json.dumps({**to.resource(), "name": to.path.key, "crc32c": crc32c.encode(crc)})
        opening = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{resource}\r\n"
            f"--{boundary}\r\nContent-Type: {to.fields.get('contentType', 'application/octet-stream')}\r\n\r\n"
        )
        call = Call(
            "upload",
            "POST",
            f"/upload{bucket_route(self.name)}/o",
            to.path,
            _query("multipart", to),
            Payload([opening.encode(), *payload.pieces, f"\r\n--{boundary}--\r\n".encode()]),
            (f"Content-Type: multipart/related; boundary={boundary}", *once()),
            attempts=to.attempts,
            busy_is_conflict=to.busy_is_conflict,
            linger=to.temporary,
            streams=to.streams,
            on_sent=on_sent and (lambda sent: on_sent(min(sent, payload.size))),
        )
        return self.client.keys.note(to.result(await self.json(self.encrypting(call, to))))

    async def open_session(self, to: Destination, url: str | None = None) -> UploadSession:
        if url:
            return _Session(self, to, url, is_new=False)
        route, query = f"/upload{bucket_route(self.name)}/o", _query("resumable", to)
        call = Call("start_upload", "POST", route, to.path, query, {**to.resource(), "name": to.path.key})
        if not (url := (await self.send(self.encrypting(call, to))).headers.get("location")):
            raise failure(OSError, to.path, "The service opened no upload session")
        return _Session(self, to, urljoin(self.client.url, url), is_new=True)


def _query(kind: str, to: Destination) -> Json:
    # The reply then shows the ACL that the bucket gave, which a second sync keeps.
    return {"uploadType": kind, "projection": None if to.temporary else "full", **to.query()}


class _Session:
    """A resumable upload, which goes on from however much the service says that it holds."""

    makes_temporary = False

    def __init__(self, api: Api, to: Destination, url: str, *, is_new: bool) -> None:
        self._api = api
        self._to = to
        self.url = url
        self.offset = 0  # how much the service has said that it holds
        self._in_step = is_new  # whether that is still so
        self._result: ObjectInfo | None = None

    async def send(self, payload: Payload, start: int, on_sent: OnSent | None = None) -> None:
        await self._persist(payload, start, None, on_sent)

    async def finish(self, payload: Payload, start: int, crc: int, on_sent: OnSent | None = None) -> ObjectInfo:
        await self._api.wait_for_appends(self._to.path)
        await self._persist(payload, start, crc, on_sent)
        assert self._result is not None
        return self._result

    async def cancel(self) -> None:
        brief = type(self._api)(self._api.client.with_timeout(1), self._api.name)
        with suppress(OSError), shielded():  # an abandoned session costs nothing, and expires in a week
            await brief.send(Call("cancel_upload", "DELETE", self.url, self._to.path, body=Payload()))

    async def _persist(self, payload: Payload, start: int, crc: int | None, on_sent: OnSent | None) -> None:
        end = start + payload.size
        retries = self._api.client.retries(self._to.path)
        while self._result is None and (crc is not None or self.offset < end):
            before, sending = self.offset, self._in_step
            call = self._chunk(payload, start, crc, on_sent) if sending else self._put("*/*", Payload())
            try:
                self._in_step = False
                response = await self._api.attempt(call, retries)
                if response.status in (404, 410, 499):
                    raise self._lost()
                if response.status != 308:
                    self._result = self._to.result(parse_json(response, self._to.path))
                    return
                self.offset = int(response.headers.get("range", "-").rpartition("-")[2] or -1) + 1
                if self.offset < start:
                    raise self._lost()
                self._in_step = True
                if self.offset > before:
                    retries.progressed()
                elif sending:
                    raise Transient("the service kept none of a chunk")
            except Transient as fault:
                if fault.corrupt:  # the damage is in bytes that the session has kept
                    raise failure(ChecksumError, self._to.path, str(fault)) from None
                await retries.wait(fault)

    def _chunk(self, payload: Payload, start: int, crc: int | None, on_sent: OnSent | None) -> Call:
        end = start + payload.size
        # The service may keep any amount, yet only the last chunk may be of any size. It ignores an overlap.
        first = self.offset - (self.offset % CHUNK_ALIGNMENT if crc is None else 0)
        span = f"{first}-{end - 1}" if first < end else "*"
        call = self._put(f"{span}/{'*' if crc is None else end}", payload.slice(first - start))
        call.on_sent = on_sent and (lambda sent: on_sent(first + sent))
        if crc is not None:
            call.headers = (*call.headers, f"X-Goog-Hash: crc32c={crc32c.encode(crc)}")
            call.attempts = self._to.attempts
            call.attempts.content = end, crc
        return call

    def _put(self, content_range: str, body: Payload) -> Call:
        headers = (f"Content-Range: bytes {content_range}", "Content-Type:")
        return Call("upload_chunk", "PUT", self.url, self._to.path, {}, body, headers, (308, 404, 410, 499))

    def _lost(self) -> SessionLost:
        return failure(SessionLost, self._to.path, "The service has lost the upload session", errno.ECONNRESET)
