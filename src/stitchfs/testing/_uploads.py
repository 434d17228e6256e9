"""Media, multipart and resumable uploads."""

import re
import secrets
from typing import Any
from urllib.parse import urlencode

from stitchfs.testing import _rules as rules
from stitchfs.testing._content import Content
from stitchfs.testing._drafts import draft_requested
from stitchfs.testing._messages import ApiError, Json, Reply, Request, integer, invalid, not_found
from stitchfs.testing._model import Bucket, Draft
from stitchfs.testing._pending import UploadSession
from stitchfs.testing._resources import document_reply, object_reply, object_resource
from stitchfs.testing._store import Store

_QUANTUM = 256 * 1024
_CONTENT_RANGE = re.compile(r"bytes (?:\*|(\d{1,19})-(\d{1,19}))/(?:\*|(\d{1,19}))", re.ASCII)


def upload(store: Store, request: Request) -> Reply:
    bucket = store.enter_to_create(request)
    resource = request.metadata or {}
    declared, sent = resource.get("contentType"), request.media_type
    if declared and sent and _essence(str(declared)) != _essence(sent):
        raise invalid(f"The Content-Type of the media ({sent}) differs from that in the metadata ({declared}).")
    draft = _draft(bucket, request, resource, request.media_type)
    # A multipart upload is checked against its metadata alone.
    claims = rules.hash_header(request.headers) if request.metadata is None else _claims(resource)
    md5 = rules.verify(request.body, claims, store.settings.md5)
    store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
    return object_reply(request, store.write(bucket, draft, request.body, md5))


def start(store: Store, request: Request) -> Reply:
    bucket = store.enter_to_create(request)
    resource = request.json()
    draft = _draft(bucket, request, resource, request.headers.get("x-upload-content-type"))
    session = UploadSession(
        bucket.name, draft, request.query, _claims(resource), store.may_overwrite(request), store.now()
    )
    if length := request.headers.get("x-upload-content-length"):
        session.total = integer(length, "X-Upload-Content-Length")
    upload_id = secrets.token_urlsafe(24)
    store.sessions[upload_id] = session
    query = urlencode(request.query | {"upload_id": upload_id})
    location = f"{request.origin}/upload/storage/v1/b/{bucket.name}/o?{query}"
    return Reply(headers={"Location": location, "X-GUploader-UploadID": upload_id})


def put_chunk(store: Store, request: Request) -> Reply:
    """Take a chunk, or answer a status query, which is a chunk without bytes."""
    session = _session(store, request)
    if session.outcome is None:
        _receive(session, request)
        if session.size != session.total:
            return _incomplete(session, request)
        _finish(store, session, request)
    return _outcome(session, request)


def cancel(store: Store, request: Request) -> Reply:
    session = _session(store, request)
    if session.outcome is None:
        session.end(ApiError(499, "clientClosedRequest", "The upload was cancelled."))
    return _outcome(session, request)


def lose_session(store: Store, request: Request, error: ApiError) -> None:
    if session := store.sessions.get(request.query.get("upload_id", "")):
        session.end(error)


def _draft(bucket: Bucket, request: Request, resource: Json, media_type: str | None) -> Draft:
    defaults = {
        "contentType": media_type or "application/octet-stream",
        "contentEncoding": request.query.get("contentEncoding"),
    }
    return draft_requested(
        bucket,
        request,
        resource | {key: value for key, value in defaults.items() if not resource.get(key)},
        acl=request.query.get("predefinedAcl"),
        kms_key=request.query.get("kmsKeyName") or resource.get("kmsKeyName"),
    )


def _essence(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _claims(resource: Json) -> list[tuple[str, Any]]:
    return [("crc32c", resource.get("crc32c")), ("md5", resource.get("md5Hash"))]


def _session(store: Store, request: Request) -> UploadSession:
    session = store.sessions.get(request.query["upload_id"])
    if session is None or store.now() - session.started > rules.WEEK:
        raise not_found("No such upload session.")
    return session


def _position(request: Request) -> tuple[int | None, int | None]:
    """The offset of a chunk and the size of the whole object, where the request states them."""
    header = request.headers.get("content-range")
    if header is None:
        return 0, request.body.size
    match = _CONTENT_RANGE.fullmatch(header)
    if not match:
        raise invalid(f"Failed to parse the Content-Range header: {header!r}")
    first, last, total = (None if group is None else int(group) for group in match.groups())
    length = 0 if first is None or last is None else last - first + 1
    if length != request.body.size or (first is not None and length < 1):
        raise invalid(f"Content-Range {header!r} does not describe a body of {request.body.size} bytes.")
    return first, total


def _receive(session: UploadSession, request: Request) -> None:
    offset, total = _position(request)
    if total is None:
        total = session.total
    elif session.total not in (None, total):
        raise invalid(f"The size of the upload was given as {session.total} bytes, and now as {total}.")
    offset = session.size if offset is None else offset
    end = offset + request.body.size
    if offset > session.size:
        raise invalid(f"The chunk starts at byte {offset}, but only {session.size} bytes have been received.")
    if total is not None and max(end, session.size) > total:
        raise invalid(f"The upload has more than its stated size of {total} bytes.")
    if end != total and 0 < request.body.size < _QUANTUM:
        raise invalid(f"A chunk other than the last must have at least {_QUANTUM} bytes.")

    if request.keep is not None or end != total:  # only the last chunk is kept past a multiple of the quantum
        end = (end if request.keep is None else offset + request.keep) // _QUANTUM * _QUANTUM
    if end > session.size:
        fresh = request.body.slice(session.size - offset, end - offset)
        session.pieces.append(fresh)
        session.size += fresh.size
    session.total = total


def _incomplete(session: UploadSession, request: Request) -> Reply:
    headers = {"Range": f"bytes=0-{session.size - 1}"} if session.size else {}
    if request.headers.get("x-guploader-no-308") == "yes":  # Go's HTTP client takes a 308 for a redirect
        return Reply(200, headers=headers | {"X-HTTP-Status-Code-Override": "308"})
    return Reply(308, headers=headers)


def _finish(store: Store, session: UploadSession, request: Request) -> None:
    content = Content.join(session.pieces)
    try:
        bucket = store.bucket(session.bucket)
        md5 = rules.verify(content, session.claims + rules.hash_header(request.headers), store.settings.md5)
        store.check_write(bucket, session.draft.name, session.conditions, session.may_overwrite)
    except ApiError as error:
        if error.status != 429:
            session.end(error)
        raise
    session.end(object_resource(request, store.write(bucket, session.draft, content, md5)))


def _outcome(session: UploadSession, request: Request) -> Reply:
    if isinstance(session.outcome, ApiError):
        raise session.outcome.with_traceback(None)
    assert session.outcome is not None
    return document_reply(request, session.outcome)
