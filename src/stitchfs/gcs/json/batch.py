"""Up to a hundred deletes in one request."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs.json import objects
from stitchfs.gcs.json.api import Api, Attempts, Call, is_inconclusive
from stitchfs.gcs.resources import object_route
from stitchfs.http.payload import Payload
from stitchfs.http.retry import Transient
from stitchfs.http.transport import Response
from stitchfs.paths import ObjectPath

MAX_BATCH_SIZE = 100

_NO_BATCHES = (404, 405, 501)  # some gateways and emulators lack them, and that 404 is about no object
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_PART = re.compile(rb"^HTTP/1\.[01] (\d{3}).*?(?:\r?\n\r?\n(.*))?\Z", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Deletion:
    """A `path` with a generation destroys that version. `if_generation` deletes as usual, conditionally."""

    path: ObjectPath
    if_generation: int | None = None
    attempts: Attempts = field(default_factory=Attempts, compare=False)
    private_name: bool = False  # nobody else writes to it, so there can be no newer object to spare

    @property
    def repeatable(self) -> bool:
        return bool(self.path.generation or self.if_generation or self.private_name)


def delete(api: Api, deletions: Sequence[Deletion]) -> list[OSError | None]:
    """The last reply to each deletion, in order. Those that fail for the moment are sent again.

    One that may have been committed and is not repeatable ends in `UnknownOutcomeError`.
    """
    if len(deletions) == 1:
        return [_delete_one(api, deletions[0])]

    errors: list[OSError | None] = [None] * len(deletions)
    pending = dict(enumerate(deletions))
    retries = api.retries(deletions[0].path)
    while pending:
        whole, fault = Attempts(), None
        try:
            response = api.attempt(_call(api, list(pending.values()), whole), retries)
            if response.status in _NO_BATCHES:
                for index, deletion in pending.items():
                    errors[index] = _delete_one(api, deletion)
                break
            if len(replies := _replies(response)) != len(pending):
                whole.maybe_committed = True
                raise Transient(f"a batch of {len(pending)} calls got {len(replies)} replies")
            for index, reply in zip(list(pending), replies, strict=True):
                refusal = api.refusal(reply, pending[index].path) if reply.status >= 300 else None
                if isinstance(refusal, Transient):
                    fault = refusal
                    pending[index].attempts.maybe_committed |= is_inconclusive(reply.status)
                # A token can expire in the middle of a batch. The rest, sent by themselves, have it replaced.
                elif reply.status != 401 or _all_rejected(response):
                    errors[index] = refusal if isinstance(refusal, OSError) else None
                    del pending[index]
                    retries.progressed()
        except Transient as transient:
            fault = transient
        for index, deletion in list(pending.items()):
            deletion.attempts.maybe_committed |= whole.maybe_committed
            if deletion.attempts.maybe_committed and not deletion.repeatable:
                errors[index] = failure(UnknownOutcomeError, pending.pop(index).path, str(fault))
        if fault and pending:
            retries.wait(fault)
    return errors


def _delete_one(api: Api, deletion: Deletion) -> OSError | None:
    attempts = None if deletion.private_name else deletion.attempts
    try:
        objects.delete(api, deletion.path, deletion.if_generation, attempts)
    except OSError as error:
        return error
    return None


def _call(api: Api, deletions: Sequence[Deletion], attempts: Attempts) -> Call:
    boundary = os.urandom(16).hex()
    parts = []
    for number, deletion in enumerate(deletions):
        query = {"generation": deletion.path.generation, "ifGenerationMatch": deletion.if_generation}
        parts.append(
            f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <stitchfs+{number}>\r\n\r\n"
            f"DELETE {api.target(object_route(deletion.path), query)} HTTP/1.1\r\n\r\n\r\n"
        )
    body = Payload([f"{''.join(parts)}--{boundary}--\r\n".encode()])
    headers = [f"Content-Type: multipart/mixed; boundary={boundary}"]
    call = Call("batch", "POST", "/batch/storage/v1", deletions[0].path, {}, body, headers, _NO_BATCHES, attempts)
    call.rejected_inside = _all_rejected
    return call


def _all_rejected(response: Response) -> bool:
    """The service checks the token call by call, and answers 200 for the batch."""
    return b" 401" in response.body and {reply.status for reply in _replies(response)} == {401}


def _replies(response: Response) -> list[Response]:
    boundary = _BOUNDARY.search(response.headers.get("content-type", ""))
    parts = response.body.split(b"--" + boundary[1].encode()) if boundary else []
    return [Response(int(found[1]), {}, found[2] or b"") for part in parts if (found := _PART.search(part))]
