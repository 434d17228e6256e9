"""Folders of a bucket with a hierarchical namespace, and their long-running operations."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from urllib.parse import quote

from stitchfs.testing import _rules as rules
from stitchfs.testing._listing import decode_token, encode_token, page_limit
from stitchfs.testing._messages import Json, Reply, Request, Selection, conflict, invalid, not_found
from stitchfs.testing._model import Bucket, Folder, Operation, parents
from stitchfs.testing._resources import document_reply
from stitchfs.testing._store import Store

FOLDER_SCHEMA: Selection = dict.fromkeys(
    ["kind", "id", "selfLink", "name", "bucket", "metageneration", "createTime", "updateTime"]
)
OPERATION_SCHEMA: Selection = dict.fromkeys(["kind", "name", "selfLink", "done", "metadata", "response", "error"])

# An operation takes effect when it is first polled, or else after this many seconds.
_OPERATION_SECONDS = 1.0


def create(store: Store, request: Request) -> Reply:
    name = folder_name(request.name)
    bucket = _enter(store, request, "folders.create", name)
    bucket.check_unlocked(name)
    _check_vacant(bucket, name, needs_parent=not request.flag("recursive"))
    for folder in parents(name):
        bucket.add_folder(folder, store.now())
    return document_reply(request, _resource(request, bucket, name))


def get(store: Store, request: Request) -> Reply:
    bucket, name = _find(store, request, "folders.get", request.name)
    return document_reply(request, _resource(request, bucket, name))


def list_all(store: Store, request: Request) -> Reply:
    prefix, delimiter = request.query.get("prefix", ""), request.query.get("delimiter", "")
    bucket = _enter(store, request, "folders.list", prefix)
    if delimiter not in ("", "/") or (prefix and not prefix.endswith("/")):
        raise invalid("The delimiter can only be '/', and a prefix must end with it.")
    start, end = request.query.get("startOffset", ""), request.query.get("endOffset")
    after, _ = decode_token(request.query.get("pageToken"))
    matching = (
        name
        for name in bucket.folder_names.under(prefix)
        if name > after and name >= start and not (end and name >= end)
        if not (delimiter and "/" in name[len(prefix) : -1])
    )
    limit = page_limit(store, request.number("pageSize"))
    items = [_resource(request, bucket, name) for name in islice(matching, limit + 1)]
    return page_reply(request, "storage#folders", items, limit)


def delete(store: Store, request: Request) -> Reply:
    bucket, name = _find(store, request, "folders.delete", request.name)
    bucket.check_unlocked(name)
    if any(bucket.live_names.under(name)) or any(other != name for other in bucket.folder_names.under(name)):
        raise conflict("The folder you tried to delete is not empty.")
    if name in bucket.managed_folders:
        raise conflict("The folder you tried to delete has a managed folder at its path.")
    bucket.remove_folder(name)
    return Reply(204)


def rename(store: Store, request: Request) -> Reply:
    bucket, source = _find(store, request, "folders.rename", request.source_name, "ifSource")
    target = folder_name(request.name)
    store.access.require(request, "storage.folders.create", target)
    bucket.check_unlocked(source)
    bucket.check_unlocked(target)
    _check_vacant(bucket, target, needs_parent=True)
    if target.startswith(source):
        raise invalid("A folder cannot be moved into itself.")

    def run() -> Json:
        for name in list(bucket.folder_names.under(source)):
            bucket.add_folder(target + name.removeprefix(source), bucket.folders[name].created)
            bucket.remove_folder(name)
        for name in list(bucket.managed_folder_names.under(source)):
            bucket.add_managed_folder(target + name.removeprefix(source), bucket.remove_managed_folder(name))
        for name in list(bucket.live_names.under(source)):
            obj = bucket.live[name]
            bucket.destroy(obj)
            bucket.insert(replace(obj, name=target + name.removeprefix(source)))
        return _resource(request, bucket, target)

    return _begin(store, request, bucket, (source, target), run)


def get_operation(store: Store, request: Request) -> Reply:
    bucket = store.enter(request, "bucketOperations.get")
    if request.name not in bucket.operations:
        raise not_found("No such operation.")
    if (operation := bucket.operations[request.name]).response is None:
        bucket.finish(operation)
    return _operation_reply(request, bucket, request.name)


def folder_name(name: str) -> str:
    name = name if name.endswith("/") else name + "/"
    rules.check_object_name(name, hierarchical=True)
    if any(part in ("", ".", "..") for part in name[:-1].split("/")):
        raise invalid(f"Invalid folder name: {name!r}")
    return name


def folder_resource(request: Request, kind: str, bucket: Bucket, name: str, folder: Folder) -> Json:
    return {
        "kind": f"storage#{kind}",
        "id": f"{bucket.name}/{name}",
        "selfLink": f"{request.origin}/storage/v1/b/{bucket.name}/{kind}s/{quote(name, safe='')}",
        "name": name,
        "bucket": bucket.name,
        "metageneration": str(folder.metageneration),
        "createTime": rules.timestamp(folder.created),
        "updateTime": rules.timestamp(folder.created),
    }


def page_reply(request: Request, kind: str, items: list[Json], limit: int) -> Reply:
    """Answer with the first `limit` folders, and a token if there are more."""
    token = encode_token((items[limit - 1]["name"], 0)) if len(items) > limit else None
    return document_reply(request, {"kind": kind, "nextPageToken": token, "items": items[:limit]})


def _enter(store: Store, request: Request, permission: str, name: str) -> Bucket:
    bucket = store.enter(request, permission, name)
    if not bucket.hierarchical:
        raise conflict("The bucket does not support hierarchical namespace.")
    return bucket


def _find(store: Store, request: Request, permission: str, name: str, stem: str = "if") -> tuple[Bucket, str]:
    name = name if name.endswith("/") else name + "/"
    bucket = _enter(store, request, permission, name)
    if name not in bucket.folders:
        raise not_found("The folder does not exist.")
    conditions = {key: value for key, value in request.query.items() if "Metageneration" in key}
    rules.check_preconditions(conditions, bucket.folders[name], stem)
    return bucket, name


def _check_vacant(bucket: Bucket, name: str, needs_parent: bool) -> None:
    if name in bucket.folders:
        raise conflict("The folder already exists.")
    if needs_parent and any(parent not in bucket.folders for parent in parents(name[:-1])):
        raise conflict("The parent folder does not exist.")


def _resource(request: Request, bucket: Bucket, name: str) -> Json:
    return folder_resource(request, "folder", bucket, name, bucket.folders[name])


def _begin(store: Store, request: Request, bucket: Bucket, locked: tuple[str, ...], run: Callable[[], Json]) -> Reply:
    operation_id = secrets.token_urlsafe(12)
    bucket.operations[operation_id] = operation = Operation(locked, store.now() + _OPERATION_SECONDS, run)
    bucket.running.append(operation)
    return _operation_reply(request, bucket, operation_id)


def _operation_reply(request: Request, bucket: Bucket, operation_id: str) -> Reply:
    response = bucket.operations[operation_id].response
    document = {
        "kind": "storage#operation",
        "name": f"projects/_/buckets/{bucket.name}/operations/{operation_id}",
        "selfLink": f"{request.origin}/storage/v1/b/{bucket.name}/operations/{operation_id}",
        "done": response is not None,
        "response": response,
    }
    return document_reply(request, document)
