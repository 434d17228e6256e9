"""Bucket calls, managed folders, and the folders of buckets with a hierarchical namespace."""

from collections.abc import Iterator

from stitchfs.errors import Refused, UnknownOutcomeError, failure
from stitchfs.gcs.json.api import Api, Attempts, Call, Json, parse_json
from stitchfs.gcs.resources import bucket_route, escape
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath

_NO_MANAGED_FOLDERS = (400, 404, 405, 412, 501)


def get(api: Api, bucket: str) -> Json:
    return api.json(Call("get_bucket", "GET", bucket_route(bucket), ObjectPath(bucket)))


def layout(api: Api, bucket: str) -> Json:
    """The kind of bucket. Unlike `get`, it needs only the permission to list objects."""
    return api.json(Call("storage_layout", "GET", f"{bucket_route(bucket)}/storageLayout", ObjectPath(bucket)))


def list_all(api: Api) -> Iterator[Json]:
    return _pages(api, Call("list_buckets", "GET", "/storage/v1/b", "gs://", {"project": _project(api)}))


def create(api: Api, bucket: str, fields: Json, query: Json) -> None:
    query = {"project": _project(api), **query}
    _create(
        api,
        Call("create_bucket", "POST", "/storage/v1/b", ObjectPath(bucket), query, {**fields, "name": bucket}),
    )


def patch(api: Api, bucket: str, fields: Json) -> None:
    api.send(Call("patch_bucket", "PATCH", bucket_route(bucket), ObjectPath(bucket), body=fields))


def delete(api: Api, bucket: str) -> None:
    _delete(api, Call("delete_bucket", "DELETE", bucket_route(bucket), ObjectPath(bucket)))


def get_folder(api: Api, folder: ObjectPath) -> Json:
    return api.json(Call("get_folder", "GET", _folder_route(folder), folder))


def list_folders(api: Api, under: ObjectPath) -> Iterator[ObjectPath]:
    route = f"{bucket_route(under.bucket)}/folders"
    for folder in _pages(api, Call("list_folders", "GET", route, under, {"prefix": under.key or None})):
        yield ObjectPath(under.bucket, folder["name"])


def create_folder(api: Api, folder: ObjectPath) -> None:
    route = f"{bucket_route(folder.bucket)}/folders"
    _create(api, Call("create_folder", "POST", route, folder, {"recursive": True}, {"name": folder.key}))


def delete_folder(api: Api, folder: ObjectPath) -> None:
    _delete(api, Call("delete_folder", "DELETE", _folder_route(folder), folder))


def list_managed_folders(api: Api, under: ObjectPath) -> Iterator[ObjectPath]:
    """A bucket without uniform access has none, and answers 412. Other servers do not know the call."""
    route, query = f"{bucket_route(under.bucket)}/managedFolders", {"prefix": under.key or None}
    for folder in _pages(api, Call("list_managed_folders", "GET", route, under, query, expected=_NO_MANAGED_FOLDERS)):
        yield ObjectPath(under.bucket, folder["name"])


def delete_managed_folder(api: Api, folder: ObjectPath) -> None:
    route = f"{bucket_route(folder.bucket)}/managedFolders/{escape(folder.key)}"
    _delete(api, Call("delete_managed_folder", "DELETE", route, folder))


def rename_folder(api: Api, source: ObjectPath, target: ObjectPath, attempts: Attempts) -> None:
    route = f"{_folder_route(source)}/renameTo/folders/{escape(target.key)}"
    operation = api.json(Call("rename_folder", "POST", route, source, body=Payload(), attempts=attempts))
    route = f"{bucket_route(source.bucket)}/operations/{escape(operation['name'].rpartition('/')[2])}"
    pause = 0.05
    while not operation.get("done"):
        api.clock.sleep(pause)
        pause = min(pause * 2, 2)
        try:
            operation = api.json(Call("get_operation", "GET", route, source))
        except OSError as error:
            cause = f"The rename began, but its end cannot be seen ({error.strerror})"
            raise failure(UnknownOutcomeError, source, cause) from error
    if "error" in operation:
        raise failure(OSError, source, f"The rename failed: {operation['error'].get('message')}")


def _folder_route(folder: ObjectPath) -> str:
    return f"{bucket_route(folder.bucket)}/folders/{escape(folder.key)}"


def _project(api: Api) -> str:
    if project := api.project:
        return project
    if api.url.endswith(".googleapis.com"):
        raise ValueError("Listing or making buckets needs a project: pass project=, or set GOOGLE_CLOUD_PROJECT")
    return "none"  # emulators want one, but any will do


def _pages(api: Api, call: Call) -> Iterator[Json]:
    while True:
        reply = api.send(call)
        page = {} if reply.status in call.expected else parse_json(reply, call.subject)
        yield from page.get("items") or ()
        if not page.get("nextPageToken"):
            return
        call.query = {**call.query, "pageToken": page["nextPageToken"]}


def _create(api: Api, call: Call) -> None:
    call.attempts = Attempts()
    try:
        api.send(call)
    except Refused as error:
        if error.status != 409:
            raise
        if not call.attempts.maybe_committed:
            raise failure(FileExistsError, call.subject, str(error.strerror)) from None


def _delete(api: Api, call: Call) -> None:
    call.attempts = Attempts()
    try:
        api.send(call)
    except FileNotFoundError:
        if not call.attempts.maybe_committed:
            raise
