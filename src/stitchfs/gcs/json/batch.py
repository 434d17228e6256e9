"""Up to a hundred deletes or patches in one request."""

import json
import os
import re
from collections.abc import Sequence

from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs.bucket import Deletion, Patch
from stitchfs.gcs.json.api import Api, Call, object_route, once
from stitchfs.gcs.resources import Attempts
from stitchfs.http.messages import Headers, Response, Transient
from stitchfs.http.payload import Payload

_NO_BATCHES = (404, 405, 501)  # some gateways and emulators lack them, and that 404 is about no object
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_PART = re.compile(rb"^HTTP/1\.[01] (\d{3}).*?(?:\r?\n\r?\n(.*))?\Z", re.MULTILINE | re.DOTALL)


class BatchCalls(Api):
    async def delete(self, deletions: Sequence[Deletion]) -> list[OSError | None]:
        await self.wait_for_appends(*(deletion.path for deletion in deletions))
        return await self._send_together([_delete(deletion) for deletion in deletions])

    async def patch_all(self, patches: Sequence[Patch]) -> list[OSError | None]:
        await self.wait_for_appends(*(patch.base.path for patch in patches))
        return await self._send_together([_patch(patch) for patch in patches])

    async def _send_together(self, calls: Sequence[Call]) -> list[OSError | None]:
        if len(calls) == 1:
            return [await self._send_alone(calls[0])]

        if self.client.requester_pays:  # each call in the batch names the project
            await self.client.prepare()
        errors: list[OSError | None] = [None] * len(calls)
        pending = dict(enumerate(calls))
        retries = self.client.retries(calls[0].subject)
        while pending:
            whole, fault = Attempts(), None
            try:
                response = await self.attempt(self._batch(list(pending.values()), whole), retries)
                if response.status in _NO_BATCHES:
                    for index, call in pending.items():
                        errors[index] = await self._send_alone(call)
                    break
                if len(replies := _replies(response)) != len(pending):
                    whole.record_unclear()
                    raise Transient(f"a batch of {len(pending)} calls got {len(replies)} replies")
                for (index, call), reply in zip(list(pending.items()), replies, strict=True):
                    refusal = self.refusal(reply, call.subject) if reply.status >= 300 else None
                    if isinstance(refusal, Transient):
                        fault = refusal
                        _attempts(call).record(reply.status)
                    # A token can expire in the middle of a batch. The rest, sent by themselves, have it replaced.
                    elif reply.status != 401 or _all_rejected(response):
                        errors[index] = refusal if isinstance(refusal, OSError) else None
                        del pending[index]
                        self.state.window.accepted()
                        retries.progressed()
            except Transient as transient:
                fault = transient
            for index, call in list(pending.items()):
                if whole.maybe_committed:
                    _attempts(call).record_unclear()
                if _attempts(call).maybe_committed and not call.repeatable:
                    errors[index] = failure(UnknownOutcomeError, pending.pop(index).subject, str(fault))
            try:
                if fault and pending:
                    await retries.wait(fault)
            except TimeoutError as timeout:
                if len(pending) == len(calls):  # nothing gets through, so the caller should send no more
                    raise
                for index, call in pending.items():
                    errors[index] = failure(TimeoutError, call.subject, str(timeout.strerror))
                break
        return errors

    async def _send_alone(self, call: Call) -> OSError | None:
        call.headers = once()
        try:
            await self.send(call)
        except OSError as error:
            return error
        return None

    def _batch(self, calls: Sequence[Call], attempts: Attempts) -> Call:
        boundary = os.urandom(16).hex()
        parts = []
        for number, call in enumerate(calls):
            text = json.dumps(call.body) if call.body else ""  # in ASCII, and on one line
            about = f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n" if text else ""
            parts.append(
                f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <stitchfs+{number}>\r\n\r\n"
                f"{call.method} {self.target(call.route, call.query)} HTTP/1.1\r\n{about}\r\n{text}\r\n"
            )
        body = Payload([f"{''.join(parts)}--{boundary}--\r\n".encode()])
        headers = [f"Content-Type: multipart/mixed; boundary={boundary}"]
        batch = Call("batch", "POST", "/batch/storage/v1", calls[0].subject, {}, body, headers, _NO_BATCHES, attempts)
        batch.rejected_inside = _all_rejected
        return batch


def _delete(deletion: Deletion) -> Call:
    path = deletion.path
    query = {"generation": path.generation, "ifGenerationMatch": deletion.if_generation}
    call = Call("delete", "DELETE", object_route(path), path, query, attempts=deletion.attempts)
    call.repeatable = deletion.repeatable
    return call


def _patch(patch: Patch) -> Call:
    base, path = patch.base, patch.base.path
    query = {
        "generation" if base.deleted else "ifGenerationMatch": base.generation,
        "ifMetagenerationMatch": base.metageneration,
        "fields": "generation",  # nobody reads the reply
    }
    return Call("patch", "PATCH", object_route(path), path, query, patch.fields, attempts=patch.attempts)


def _attempts(call: Call) -> Attempts:
    assert call.attempts
    return call.attempts


def _all_rejected(response: Response) -> bool:
    """The service checks the token call by call, and answers 200 for the batch."""
    return b" 401" in response.body and {reply.status for reply in _replies(response)} == {401}


def _replies(response: Response) -> list[Response]:
    boundary = _BOUNDARY.search(response.headers.get("content-type", ""))
    parts = response.body.split(b"--" + boundary[1].encode()) if boundary else []
    return [Response(int(found[1]), Headers(), found[2] or b"") for part in parts if (found := _PART.search(part))]
