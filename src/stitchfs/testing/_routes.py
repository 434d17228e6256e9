"""From a method and a raw URL to an operation, a bucket and a name."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from stitchfs.testing import _buckets as buckets
from stitchfs.testing import _copies as copies
from stitchfs.testing import _downloads as downloads
from stitchfs.testing import _folders as folders
from stitchfs.testing import _listing as listing
from stitchfs.testing import _managed_folders as managed_folders
from stitchfs.testing import _objects as objects
from stitchfs.testing import _uploads as uploads
from stitchfs.testing import _xml as xml
from stitchfs.testing._messages import ApiError, Reply, Request, Selection, invalid, not_found
from stitchfs.testing._mime import split_upload
from stitchfs.testing._resources import OBJECT_SCHEMA, page_schema
from stitchfs.testing._restore import restore
from stitchfs.testing._store import Store


class Handler(NamedTuple):
    run: Callable[[Store, Request], Reply]
    schema: Selection | None = None  # what `fields=` may name


HANDLERS = {
    "create_bucket": Handler(buckets.create, buckets.BUCKET_SCHEMA),
    "get_bucket": Handler(buckets.get, buckets.BUCKET_SCHEMA),
    "list_buckets": Handler(buckets.list_all, page_schema(buckets.BUCKET_SCHEMA)),
    "patch_bucket": Handler(buckets.patch, buckets.BUCKET_SCHEMA),
    "delete_bucket": Handler(buckets.delete),
    "storage_layout": Handler(buckets.storage_layout, buckets.LAYOUT_SCHEMA),
    "download": Handler(downloads.download),
    "stat": Handler(objects.stat, OBJECT_SCHEMA),
    "list": Handler(listing.list_objects, page_schema(OBJECT_SCHEMA)),
    "patch": Handler(objects.patch, OBJECT_SCHEMA),
    "delete": Handler(objects.delete),
    "upload": Handler(uploads.upload, OBJECT_SCHEMA),
    "start_upload": Handler(uploads.start, OBJECT_SCHEMA),
    "upload_chunk": Handler(uploads.put_chunk, OBJECT_SCHEMA),
    "cancel_upload": Handler(uploads.cancel, OBJECT_SCHEMA),
    "compose": Handler(copies.compose, OBJECT_SCHEMA),
    "rewrite": Handler(copies.rewrite, copies.REWRITE_SCHEMA),
    "copy": Handler(copies.copy, OBJECT_SCHEMA),
    "move": Handler(copies.move, OBJECT_SCHEMA),
    "restore": Handler(restore, OBJECT_SCHEMA),
    "create_folder": Handler(folders.create, folders.FOLDER_SCHEMA),
    "get_folder": Handler(folders.get, folders.FOLDER_SCHEMA),
    "list_folders": Handler(folders.list_all, page_schema(folders.FOLDER_SCHEMA)),
    "delete_folder": Handler(folders.delete),
    "rename_folder": Handler(folders.rename, folders.OPERATION_SCHEMA),
    "get_operation": Handler(folders.get_operation, folders.OPERATION_SCHEMA),
    "create_managed_folder": Handler(managed_folders.create, folders.FOLDER_SCHEMA),
    "get_managed_folder": Handler(managed_folders.get, folders.FOLDER_SCHEMA),
    "list_managed_folders": Handler(managed_folders.list_all, page_schema(folders.FOLDER_SCHEMA)),
    "delete_managed_folder": Handler(managed_folders.delete),
    "xml_download": Handler(xml.download),
    "xml_list": Handler(xml.list_objects),
    "xml_upload": Handler(xml.upload),
    "xml_delete": Handler(xml.delete),
    "xml_start_upload": Handler(xml.start_upload),
    "xml_upload_part": Handler(xml.upload_part),
    "xml_finish_upload": Handler(xml.finish_upload),
    "xml_cancel_upload": Handler(xml.cancel_upload),
}
OPS = frozenset({*HANDLERS, "batch"})

_JSON_ROUTES = {
    "b/{bucket}/o/{name}": {
        "GET": "stat",
        "HEAD": "stat",
        "PATCH": "patch",
        "PUT": "patch",
        "DELETE": "delete",
    },
    "b/{bucket}/o/?": {"GET": "list"},
    "b/{bucket}/o/{name}/compose": {"POST": "compose"},
    "b/{source_bucket}/o/{source_name}/rewriteTo/b/{bucket}/o/{name}": {"POST": "rewrite"},
    "b/{source_bucket}/o/{source_name}/copyTo/b/{bucket}/o/{name}": {"POST": "copy"},
    "b/{bucket}/o/{source_name}/moveTo/o/{name}": {"POST": "move"},
    "b/{bucket}/o/{name}/restore": {"POST": "restore"},
    "b/?": {"GET": "list_buckets", "POST": "create_bucket"},
    "b/{bucket}/?": {"GET": "get_bucket", "PATCH": "patch_bucket", "DELETE": "delete_bucket"},
    "b/{bucket}/storageLayout": {"GET": "storage_layout"},
    "b/{bucket}/folders/?": {"GET": "list_folders", "POST": "create_folder"},
    "b/{bucket}/folders/{name}": {"GET": "get_folder", "DELETE": "delete_folder"},
    "b/{bucket}/folders/{source_name}/renameTo/folders/{name}": {"POST": "rename_folder"},
    "b/{bucket}/operations/{name}": {"GET": "get_operation"},
    "b/{bucket}/managedFolders/?": {"GET": "list_managed_folders", "POST": "create_managed_folder"},
    "b/{bucket}/managedFolders/{name}": {"GET": "get_managed_folder", "DELETE": "delete_managed_folder"},
}
_JSON_PATTERNS = [
    (re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template)), ops) for template, ops in _JSON_ROUTES.items()
]
_API = re.compile(r"/(?:(download|upload|resumable/upload|batch)/)?storage/v1(?:/(.*))?")
_UPLOAD = re.compile(r"b/([^/]+)/o/?")
_ABSOLUTE = re.compile(r"\Ahttps?://[^/]*")
_UNMODELLED = re.compile(r"b/[^/]+/(?:o/[^/]+/(?:acl|iam)\b|(?!o/))|projects/")


def route(store: Store, request: Request, target: str) -> None:
    """Fill in what the request asks for. Names are percent-decoded once and never normalised."""
    path, _, query = _ABSOLUTE.sub("", target).partition("?")
    try:
        target.encode()
        request.query.update(parse_qsl(query, keep_blank_values=True, errors="strict"))
        if not (api := _API.fullmatch(path)):
            _route_xml(request, path)
            return
        if request.headers.get("content-encoding") == "gzip" and request.body:
            request.body = downloads.gunzip(request.body)
        if api[1] == "batch" and not api[2] and request.method == "POST":
            request.op = "batch"
        elif api[1] in (None, "download"):
            _route_json(request, api[2] or "", media_only=api[1] == "download")
        else:
            _route_upload(store, request, api[2] or "")
    except UnicodeError:
        raise invalid("The URL is not percent-encoded UTF-8.") from None


def _decode(segment: str) -> str:
    return unquote(segment, errors="strict")


def _choose(request: Request, ops: dict[str, str]) -> None:
    if request.method not in ops:
        raise ApiError(405, "methodNotAllowed", f"{request.method} is not allowed here.")
    request.op = ops[request.method]


def _route_json(request: Request, path: str, media_only: bool) -> None:
    for pattern, ops in _JSON_PATTERNS:
        if match := pattern.fullmatch(path):
            for attribute, segment in match.groupdict().items():
                setattr(request, attribute, _decode(segment))
            _choose(request, ops)
            break
    else:
        # A 404 for a call that the service does have would read as "no such object".
        if _UNMODELLED.match(path):
            raise invalid(f"The emulator does not model {request.method} /storage/v1/{path}.")
        raise not_found("Not Found")
    if request.op == "stat" and request.query.get("alt") == "media":
        request.op = "download"
    elif media_only:
        raise invalid("A download needs an object and alt=media.")
    elif request.op == "create_bucket":
        request.bucket = str(request.json().get("name") or "")
    elif request.op in ("create_folder", "create_managed_folder"):
        request.name = str(request.json().get("name") or "")


def _route_upload(store: Store, request: Request, path: str) -> None:
    if not (match := _UPLOAD.fullmatch(path)):
        raise not_found("Not Found")
    request.bucket, request.name = _decode(match[1]), request.query.get("name", "")
    if "upload_id" in request.query:
        _choose(request, {"PUT": "upload_chunk", "POST": "upload_chunk", "DELETE": "cancel_upload"})
        if session := store.sessions.get(request.query["upload_id"]):
            request.name = session.draft.name
        return
    kind, content_type = request.query.get("uploadType", "media"), request.headers.get("content-type")
    _choose(request, {"POST": "start_upload" if kind == "resumable" else "upload"})
    if kind == "media":
        request.media_type = content_type
    elif kind == "multipart":
        request.metadata, request.media_type, request.body = split_upload(content_type or "", request.body)
        request.name = request.name or str(request.metadata.get("name") or "")
    elif kind == "resumable":
        request.name = request.name or str(request.json().get("name") or "")
    else:
        raise invalid(f"Invalid uploadType: {kind!r}")


def _route_xml(request: Request, path: str) -> None:
    bucket, _, name = path.removeprefix("/").partition("/")
    request.bucket, request.name = _decode(bucket), _decode(name)
    if not name:
        ops = {"GET": "xml_list"}
    elif "uploadId" in request.query:
        ops = {"PUT": "xml_upload_part", "POST": "xml_finish_upload", "DELETE": "xml_cancel_upload"}
    elif "uploads" in request.query:
        ops = {"POST": "xml_start_upload"}
    else:
        ops = {"GET": "xml_download", "HEAD": "xml_download", "PUT": "xml_upload", "DELETE": "xml_delete"}
    _choose(request, ops)
