"""The JSON form of an object."""

import base64
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from stitchfs.testing import _acls as acls
from stitchfs.testing import _soft_deleted as soft_deleted
from stitchfs.testing._fields import select
from stitchfs.testing._messages import Caller, Json, Reply, Request, Selection, json_reply
from stitchfs.testing._model import Object
from stitchfs.testing._rules import SETTABLE_FIELDS, timestamp

# One function a field, given the object and the server's origin, so that a listing computes only
# what `fields=` names. None leaves the field out.
_Getter = Callable[[Object, str], Any]


def etag(obj: Object) -> str:
    return base64.b64encode(obj.generation.to_bytes(8) + obj.metageneration.to_bytes(4)).decode()


def _path(obj: Object) -> str:
    return f"storage/v1/b/{obj.bucket.name}/o/{quote(obj.name, safe='')}"


def _optional_time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def _stored(key: str) -> _Getter:
    return lambda obj, _: obj.fields.get(key)


_COMPUTED: dict[str, _Getter] = {
    "kind": lambda obj, _: "storage#object",
    "id": lambda obj, _: f"{obj.bucket.name}/{obj.name}/{obj.generation}",
    "selfLink": lambda obj, origin: f"{origin}/{_path(obj)}",
    "mediaLink": lambda obj, origin: f"{origin}/download/{_path(obj)}?generation={obj.generation}&alt=media",
    "name": lambda obj, _: obj.name,
    "bucket": lambda obj, _: obj.bucket.name,
    "generation": lambda obj, _: str(obj.generation),
    "metageneration": lambda obj, _: str(obj.metageneration),
    "storageClass": lambda obj, _: obj.storage_class,
    "size": lambda obj, _: str(obj.listed.size),
    "md5Hash": lambda obj, _: obj.md5,
    "crc32c": lambda obj, _: obj.listed.crc32c_base64(),
    "etag": lambda obj, _: etag(obj),
    "timeCreated": lambda obj, _: timestamp(obj.created),
    "updated": lambda obj, _: timestamp(obj.updated),
    "timeStorageClassUpdated": lambda obj, _: timestamp(obj.created),
    "timeFinalized": lambda obj, _: _optional_time(obj.finalized),
    "timeDeleted": lambda obj, _: _optional_time(obj.deleted),
    "retentionExpirationTime": lambda obj, _: _optional_time(obj.retained_until()),
}
_STORED = [*SETTABLE_FIELDS, *soft_deleted.FIELDS, "componentCount", "kmsKeyName", "customerEncryption", "owner"]
_GETTERS = _COMPUTED | {key: _stored(key) for key in _STORED}

OBJECT_SCHEMA: Selection = dict.fromkeys(_GETTERS)


def render(objects: Sequence[Object], origin: str, selection: Selection | None, viewer: Caller | None) -> list[Json]:
    """The resources of `objects`, with the ACLs that `viewer` may see."""
    getters = None if selection is None or "*" in selection else [(key, _GETTERS[key]) for key in selection]
    resources = [
        {key: value for key, get in getters or _COMPUTED.items() if (value := get(obj, origin)) is not None}
        for obj in objects
    ]
    if getters and selection and not selection.keys() & {"acl", "owner"}:
        return select(resources, selection) if any(selection.values()) else resources
    for obj, resource in zip(objects, resources, strict=True):
        resource.update({} if getters else obj.fields)
        if not (viewer and acls.allows(viewer, "getIamPolicy", obj)):
            resource.pop("acl", None)
            resource.pop("owner", None)
    return select(resources, selection) if getters else resources


def acl_viewer(request: Request) -> Caller | None:
    """Only the full projection has ACLs. A patch has it by default, and a compose cannot ask for it."""
    projection = request.query.get("projection", "full" if request.op == "patch" else "noAcl")
    return request.caller if projection == "full" and request.op != "compose" else None


def hide_checksums(resource: Json) -> None:
    resource.pop("crc32c", None)
    resource.pop("md5Hash", None)


def object_resource(request: Request, obj: Object, selection: Selection | None = None, checksums: bool = True) -> Json:
    resource = render([obj], request.origin, selection, acl_viewer(request))[0]
    if not checksums:
        hide_checksums(resource)
    return resource


def object_reply(request: Request, obj: Object, checksums: bool = True) -> Reply:
    return json_reply(object_resource(request, obj, request.fields, checksums))


def copy_reply(request: Request, obj: Object) -> Reply:
    """Answer with an object made of others. Under a key, nothing promises that it comes with checksums."""
    return object_reply(request, obj, checksums=not obj.has_own_key)


def document_reply(request: Request, document: Json) -> Reply:
    """Answer with the requested fields of a document. The service leaves out empty lists."""
    present = {key: value for key, value in document.items() if value is not None and value != []}
    return json_reply(select(present, request.fields))


def page_schema(item: Selection) -> Selection:
    return {"kind": None, "nextPageToken": None, "prefixes": None, "unreachable": None, "items": item}
