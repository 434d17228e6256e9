"""Calls on one object's metadata: stat, patch and delete."""

from stitchfs.testing import _rules as rules
from stitchfs.testing._messages import Reply, Request, invalid
from stitchfs.testing._model import Object
from stitchfs.testing._resources import etag, object_reply
from stitchfs.testing._store import Store, with_acl


def find(store: Store, request: Request, permission: str) -> Object:
    """The object that a request names, once its permission and preconditions hold."""
    bucket = store.enter(request, permission, request.name)
    obj = bucket.find(request.name, request.number("generation"))
    rules.check_preconditions(request.query, obj)
    rules.check_etag(request.headers, etag(obj))
    return obj


def stat(store: Store, request: Request) -> Reply:
    return object_reply(request, find(store, request, "objects.get"))


def patch(store: Store, request: Request) -> Reply:
    """PATCH merges into the settable fields, and PUT replaces them."""
    obj = find(store, request, "objects.update")
    obj.bucket.check_unlocked(obj.name)
    store.check_rate(obj.bucket, obj.name, "patch")
    old = obj.fields
    fields = rules.settable_fields(rules.merge_patch(old if request.method == "PATCH" else {}, request.json()))
    fields = with_acl(obj.bucket, fields, request.query.get("predefinedAcl"))
    if fields.get("customTime", "") < old.get("customTime", ""):
        raise invalid("Custom time cannot be removed or moved to an earlier time.")

    obj.fields = fields | {key: value for key, value in old.items() if key not in rules.SETTABLE_FIELDS}
    obj.metageneration += 1
    obj.updated = store.now()
    if old.get("eventBasedHold") and not fields.get("eventBasedHold"):
        obj.retained_from = obj.updated
    store.note_change(obj.bucket, obj.name, "patch")
    return object_reply(request, obj)


def delete(store: Store, request: Request) -> Reply:
    return delete_found(store, request, find(store, request, "objects.delete"))


def delete_found(store: Store, request: Request, obj: Object) -> Reply:
    obj.bucket.check_unlocked(obj.name)
    store.check_rate(obj.bucket, obj.name, "write")
    obj.check_removable(store.now())
    store.note_change(obj.bucket, obj.name, "write")
    if request.number("generation"):
        obj.bucket.destroy(obj)
    else:
        obj.bucket.remove(obj, store.now())
    return Reply(204)
