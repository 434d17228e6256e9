"""The JSON form of an object."""

import base64
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from stitchfs.testing import _soft_deleted as soft_deleted
from stitchfs.testing._fields import select
from stitchfs.testing._messages import Json, Reply, Request, Selection, json_reply
from stitchfs.testing._model import Object
from stitchfs.testing._rules import SETTABLE_FIELDS, predefined_acl, timestamp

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


def _acl(obj: Object, _: str) -> Any:
    return None if obj.bucket.uniform_access else obj.fields.get("acl") or predefined_acl("projectPrivate")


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
_STORED = [*SETTABLE_FIELDS, *soft_deleted.FIELDS, "componentCount", "kmsKeyName", "customerEncryption"]
_NEVER_SET = ["owner"]
_GETTERS = _COMPUTED | {key: _stored(key) for key in _STORED + _NEVER_SET} | {"acl": _acl}

OBJECT_SCHEMA: Selection = dict.fromkeys(_GETTERS)


def render(objects: Iterable[Object], origin: str, selection: Selection | None, full: bool) -> list[Json]:
    """The resources of `objects`. Only the `full` projection has ACLs."""
    if selection is None or "*" in selection:
        return [_render_whole(obj, origin, full) for obj in objects]
    getters = [(key, _GETTERS[key]) for key in selection if full or key != "acl"]
    resources = [{key: value for key, get in getters if (value := get(obj, origin)) is not None} for obj in objects]
    return select(resources, selection) if any(selection.values()) else resources


def _render_whole(obj: Object, origin: str, full: bool) -> Json:
    resource = {key: value for key, get in _COMPUTED.items() if (value := get(obj, origin)) is not None}
    resource.update(obj.fields)
    resource.pop("acl", None)
    if full and (acl := _acl(obj, origin)):
        resource["acl"] = acl
    return resource


def hide_checksums(resource: Json) -> None:
    resource.pop("crc32c", None)
    resource.pop("md5Hash", None)


def object_resource(request: Request, obj: Object, selection: Selection | None = None, checksums: bool = True) -> Json:
    resource = render([obj], request.origin, selection, request.query.get("projection") == "full")[0]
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
