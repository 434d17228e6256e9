"""Calls on one object's metadata: stat, patch and delete."""

from stitchfs.testing import _acls as acls
from stitchfs.testing import _rules as rules
from stitchfs.testing._access import denied
from stitchfs.testing._drafts import check_supported
from stitchfs.testing._encryption import reveals_checksums
from stitchfs.testing._messages import Json, Reply, Request, invalid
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
    old, changes = obj.fields, request.json()
    fields = rules.settable_fields(rules.merge_patch(old if request.method == "PATCH" else {}, changes))
    check_supported(obj.bucket, changes)
    fields.pop("acl", None)
    fields |= _acl_after_patch(request, obj, changes)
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


def _acl_after_patch(request: Request, obj: Object, changes: Json) -> Json:
    entries = acls.requested(obj.bucket, changes, request.query.get("predefinedAcl"))
    if entries is None:
        return {"acl": obj.fields["acl"]} if "acl" in obj.fields else {}
    if not acls.allows(request.caller, "setIamPolicy", obj):
        raise denied("storage.objects.setIamPolicy")
    acls.check_prevention(obj.bucket, entries)
    return acls.as_fields(obj.bucket, entries, obj.fields.get("owner", {}).get("entity", request.caller.entity))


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
