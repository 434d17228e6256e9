"""Calls on one object's metadata: stat, patch and delete."""

from stitchfs.testing import _rules as rules
from stitchfs.testing._drafts import check_acl, check_supported, with_acl
from stitchfs.testing._encryption import reveals_checksums
from stitchfs.testing._messages import Reply, Request, invalid
from stitchfs.testing._model import Object
from stitchfs.testing._resources import etag, object_reply
from stitchfs.testing._restore import find_soft_deleted
from stitchfs.testing._store import Store


def find(store: Store, request: Request, permission: str) -> Object:
    """The object that a request names, once its permission and preconditions hold."""
    bucket = store.enter(request, permission, request.name)
    if "softDeleted" in request.query and request.op == "stat" and request.flag("softDeleted"):
        obj = find_soft_deleted(store, request, bucket)
    else:
        obj = bucket.find(request.name, request.number("generation"))
    rules.check_preconditions(request.query, obj)
    rules.check_etag(request.headers, etag(obj))
    return obj


def stat(store: Store, request: Request) -> Reply:
    obj = find(store, request, "objects.get")
    return object_reply(request, obj, reveals_checksums(obj, request.headers))


def patch(store: Store, request: Request) -> Reply:
    """PATCH merges into the settable fields, and PUT replaces them."""
    obj = find(store, request, "objects.update")
    obj.bucket.check_unlocked(obj.name)
    store.check_rate(obj.bucket, obj.name, "patch")
    checksums = reveals_checksums(obj, request.headers)
    old, changes = obj.fields, with_acl(request.json(), request.query.get("predefinedAcl"))
    fields = rules.settable_fields(rules.merge_patch(old if request.method == "PATCH" else {}, changes))
    check_supported(obj.bucket, changes)
    if changes.get("acl"):
        check_acl(obj.bucket, fields)
    if fields.get("customTime", "") < old.get("customTime", ""):
        raise invalid("Custom time cannot be removed or moved to an earlier time.")

    obj.fields = fields | {key: value for key, value in old.items() if key not in rules.SETTABLE_FIELDS}
    obj.metageneration += 1
    obj.updated = store.now()
    if old.get("eventBasedHold") and not fields.get("eventBasedHold"):
        obj.retained_from = obj.updated
    store.note_change(obj.bucket, obj.name, "patch")
    store.notify("OBJECT_METADATA_UPDATE", obj)
    return object_reply(request, obj, checksums)


def delete(store: Store, request: Request) -> Reply:
    return delete_found(store, request, find(store, request, "objects.delete"))


def delete_found(store: Store, request: Request, obj: Object) -> Reply:
    obj.bucket.check_unlocked(obj.name)
    store.check_rate(obj.bucket, obj.name, "write")
    obj.check_removable(store.now())
    store.note_change(obj.bucket, obj.name, "write")
    if request.number("generation"):
        obj.bucket.remove_generation(obj, store.now())
        store.notify("OBJECT_DELETE", obj)
    else:
        obj.bucket.remove(obj, store.now())
        store.notify_removal(obj)
    return Reply(204)
