"""Up to a hundred deletes in one request."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from stitchfs.errors import ConflictError
from stitchfs.gcs.json import objects
from stitchfs.gcs.json.api import Api, Call, Doubt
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


def delete(api: Api, deletions: Sequence[Deletion]) -> list[OSError | None]:
    """The error of each deletion, in order. Those that fail for the moment are sent again."""
    if len(deletions) == 1:
        return [_delete_one(api, deletions[0])]

    outcomes: list[OSError | None] = [None] * len(deletions)
    pending = dict(enumerate(deletions))
    retries, doubt = api.retries(deletions[0].path), Doubt()
    while True:
        try:
            response = api.attempt(_call(api, list(pending.values()), doubt), retries)
            if response.status in _NO_BATCHES:
                for index, deletion in pending.items():
                    outcomes[index] = _delete_one(api, deletion)
                return outcomes
            if len(replies := _replies(response)) != len(pending):
                doubt.raised = True
                raise Transient(f"a batch of {len(pending)} calls got {len(replies)} replies")
            fault = None
            for index, reply in zip(list(pending), replies, strict=True):
                refusal = api.refusal(reply, pending[index].path) if reply.status >= 300 else None
                if isinstance(refusal, Transient):
                    fault = refusal
                    continue
                already_done = doubt.raised and isinstance(refusal, FileNotFoundError | ConflictError)
                if isinstance(refusal, OSError) and not already_done:
                    outcomes[index] = refusal
                del pending[index]
                retries.progressed()
            if fault is None:
                return outcomes
            doubt.raised = True
            raise fault
        except Transient as transient:
            retries.wait(transient)


def _delete_one(api: Api, deletion: Deletion) -> OSError | None:
    try:
        objects.delete(api, deletion.path, deletion.if_generation)
    except OSError as error:
        return error
    return None


def _call(api: Api, deletions: Sequence[Deletion], doubt: Doubt) -> Call:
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
    call = Call("batch", "POST", "/batch/storage/v1", deletions[0].path, {}, body, headers, _NO_BATCHES, doubt)

    def rejected_inside(response: Response) -> bool:
        """The service checks the token call by call, so it can expire in the middle of a batch."""
        statuses = {reply.status for reply in _replies(response)} if b" 401" in response.body else set()
        doubt.raised |= statuses > {401}
        return 401 in statuses

    call.rejected_inside = rejected_inside
    return call


def _replies(response: Response) -> list[Response]:
    boundary = _BOUNDARY.search(response.headers.get("content-type", ""))
    parts = response.body.split(b"--" + boundary[1].encode()) if boundary else []
    return [Response(int(found[1]), {}, found[2] or b"") for part in parts if (found := _PART.search(part))]
