"""Up to a hundred deletes in one request."""

import os
import re
from collections.abc import Sequence

from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs.bucket import Deletion
from stitchfs.gcs.json.api import Api, Call, object_route, once
from stitchfs.gcs.resources import Attempts, Json
from stitchfs.http.messages import Headers, Response, Transient
from stitchfs.http.payload import Payload

_NO_BATCHES = (404, 405, 501)  # some gateways and emulators lack them, and that 404 is about no object
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_PART = re.compile(rb"^HTTP/1\.[01] (\d{3}).*?(?:\r?\n\r?\n(.*))?\Z", re.MULTILINE | re.DOTALL)


class DeleteCalls(Api):
    async def delete(self, deletions: Sequence[Deletion]) -> list[OSError | None]:
        await self.wait_for_appends(*(deletion.path for deletion in deletions))
        if len(deletions) == 1:
            return [await self._delete_one(deletions[0])]

        if self.client.requester_pays:  # each call in the batch names the project
            await self.client.prepare()
        errors: list[OSError | None] = [None] * len(deletions)
        pending = dict(enumerate(deletions))
        retries = self.client.retries(deletions[0].path)
        while pending:
            whole, fault = Attempts(), None
            try:
                response = await self.attempt(self._batch(list(pending.values()), whole), retries)
                if response.status in _NO_BATCHES:
                    for index, deletion in pending.items():
                        errors[index] = await self._delete_one(deletion)
                    break
                if len(replies := _replies(response)) != len(pending):
                    whole.record_unclear()
                    raise Transient(f"a batch of {len(pending)} calls got {len(replies)} replies")
                for index, reply in zip(list(pending), replies, strict=True):
                    refusal = self.refusal(reply, pending[index].path) if reply.status >= 300 else None
                    if isinstance(refusal, Transient):
                        fault = refusal
                        pending[index].attempts.record(reply.status)
                    # A token can expire in the middle of a batch. The rest, sent by themselves, have it replaced.
                    elif reply.status != 401 or _all_rejected(response):
                        errors[index] = refusal if isinstance(refusal, OSError) else None
                        del pending[index]
                        self.state.window.accepted()
                        retries.progressed()
            except Transient as transient:
                fault = transient
            for index, deletion in list(pending.items()):
                if whole.maybe_committed:
                    deletion.attempts.record_unclear()
                if deletion.attempts.maybe_committed and not deletion.repeatable:
                    errors[index] = failure(UnknownOutcomeError, pending.pop(index).path, str(fault))
            if fault and pending:
                await retries.wait(fault)
        return errors

    async def _delete_one(self, deletion: Deletion) -> OSError | None:
        path = deletion.path
        call = Call("delete", "DELETE", object_route(path), path, _conditions(deletion), headers=once())
        call.attempts, call.repeatable = deletion.attempts, deletion.repeatable
        try:
            await self.send(call)
        except OSError as error:
            return error
        return None

    def _batch(self, deletions: Sequence[Deletion], attempts: Attempts) -> Call:
        boundary = os.urandom(16).hex()
        parts = []
        for number, deletion in enumerate(deletions):
            parts.append(
                f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <stitchfs+{number}>\r\n\r\n"
                f"DELETE {self.target(object_route(deletion.path), _conditions(deletion))} HTTP/1.1\r\n\r\n\r\n"
            )
        body = Payload([f"{''.join(parts)}--{boundary}--\r\n".encode()])
        headers = [f"Content-Type: multipart/mixed; boundary={boundary}"]
        call = Call("batch", "POST", "/batch/storage/v1", deletions[0].path, {}, body, headers, _NO_BATCHES, attempts)
        call.rejected_inside = _all_rejected
        return call


def _conditions(deletion: Deletion) -> Json:
    return {"generation": deletion.path.generation, "ifGenerationMatch": deletion.if_generation}


def _all_rejected(response: Response) -> bool:
    """The service checks the token call by call, and answers 200 for the batch."""
    return b" 401" in response.body and {reply.status for reply in _replies(response)} == {401}


def _replies(response: Response) -> list[Response]:
    boundary = _BOUNDARY.search(response.headers.get("content-type", ""))
    parts = response.body.split(b"--" + boundary[1].encode()) if boundary else []
    return [Response(int(found[1]), Headers(), found[2] or b"") for part in parts if (found := _PART.search(part))]
