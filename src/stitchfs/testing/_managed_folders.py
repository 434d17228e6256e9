"""Managed folders: names that carry an IAM policy, apart from objects and from hierarchical folders."""

from itertools import islice

from stitchfs.testing import _rules as rules
from stitchfs.testing._folders import folder_name, folder_resource, page_reply
from stitchfs.testing._listing import decode_token, page_limit
from stitchfs.testing._messages import ApiError, Json, Reply, Request, conflict, not_found
from stitchfs.testing._model import Bucket, Folder, parents
from stitchfs.testing._resources import document_reply
from stitchfs.testing._store import Store


def create(store: Store, request: Request) -> Reply:
    name = folder_name(request.name)
    bucket = _enter(store, request, "create", name)
    if name in bucket.managed_folders:
        raise conflict("The managed folder already exists.")
    bucket.add_managed_folder(name, Folder(store.now()))
    if bucket.hierarchical:
        for folder in parents(name):
            bucket.add_folder(folder, store.now())
    return document_reply(request, _resource(request, bucket, name))


def get(store: Store, request: Request) -> Reply:
    return document_reply(request, _resource(request, *_find(store, request, "get")))


def list_all(store: Store, request: Request) -> Reply:
    prefix = request.query.get("prefix", "")
    bucket = _enter(store, request, "list", prefix)
    after, _ = decode_token(request.query.get("pageToken"))
    limit = page_limit(store, request.number("pageSize"))
    names = islice((name for name in bucket.managed_folder_names.under(prefix) if name > after), limit + 1)
    return page_reply(request, "storage#managedFolders", [_resource(request, bucket, name) for name in names], limit)


def delete(store: Store, request: Request) -> Reply:
    bucket, name = _find(store, request, "delete")
    if request.flag("allowNonEmpty"):  # which changes who may read what is left
        store.access.require(request, "storage.managedFolders.setIamPolicy", name)
    elif any(bucket.live_names.under(name)) or any(other != name for other in bucket.managed_folder_names.under(name)):
        raise conflict("The managed folder you tried to delete is not empty.")
    bucket.remove_managed_folder(name)
    return Reply(204)


def _enter(store: Store, request: Request, verb: str, name: str) -> Bucket:
    bucket = store.enter(request, f"managedFolders.{verb}", name)
    if not bucket.uniform_access:
        message = "Uniform bucket-level access is required to be enabled on the bucket in order to use managed folders."
        raise ApiError(412, "conditionNotMet", message)
    return bucket


def _find(store: Store, request: Request, verb: str) -> tuple[Bucket, str]:
    name = request.name.removesuffix("/") + "/"
    bucket = _enter(store, request, verb, name)
    if name not in bucket.managed_folders:
        raise not_found("The managed folder does not exist.")
    rules.check_preconditions(request.query, bucket.managed_folders[name])
    return bucket, name


def _resource(request: Request, bucket: Bucket, name: str) -> Json:
    return folder_resource(request, "managedFolder", bucket, name, bucket.managed_folders[name])
