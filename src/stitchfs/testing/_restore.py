"""Calls on soft-deleted objects: finding one, and restoring it."""

from stitchfs.testing import _acls as acls
from stitchfs.testing import _soft_deleted as soft_deleted
from stitchfs.testing._drafts import check_policies
from stitchfs.testing._messages import ApiError, Reply, Request, invalid, not_found
from stitchfs.testing._model import Bucket, Draft, Object
from stitchfs.testing._resources import copy_reply
from stitchfs.testing._store import Store


def restore(store: Store, request: Request) -> Reply:
    """Copy a soft-deleted generation to a new live one. The preconditions are about the live object."""
    bucket = store.enter(request, "objects.restore", request.name)
    store.access.require(request, "storage.objects.create", request.name)
    if not bucket.soft_delete_seconds:  # the documentation says 412, but the service is reported to answer 400
        raise invalid("The bucket does not have a soft delete policy.")
    # The documentation says this of a live generation too, but there the service is reported to answer 404.
    if any(obj.generation == request.number("generation") for obj in bucket.noncurrent.get(request.name, ())):
        raise ApiError(412, "objectNotSoftDeleted", "The object is not soft-deleted.")
    source = find_soft_deleted(store, request, bucket)
    entries = None
    if request.flag("copySourceAcl"):
        if bucket.uniform_access:
            raise invalid("Cannot copy an object's ACL when uniform bucket-level access is enabled.")
        store.access.require(request, "storage.objects.setIamPolicy", request.name)
        acls.check_prevention(bucket, entries := source.fields.get("acl"))
    fields = {key: value for key, value in source.fields.items() if key not in (*soft_deleted.FIELDS, "acl", "owner")}
    fields |= acls.as_fields(bucket, entries, request.caller.entity)
    check_policies(bucket, fields)
    store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
    draft = Draft(request.name, fields, source.storage_class)
    return copy_reply(request, store.write(bucket, draft, source.content, source.md5))


def find_soft_deleted(store: Store, request: Request, bucket: Bucket) -> Object:
    if not (generation := request.number("generation")):
        raise ApiError(400, "required", "A soft-deleted object must be named with its generation.")
    open_soft_deleted(store, bucket)
    token = request.query.get("restoreToken")
    for obj in bucket.soft_deleted.versions(request.name):
        if obj.generation == generation and token in (None, obj.fields.get("restoreToken")):
            return obj
    raise not_found(f"No such object: {bucket.name}/{request.name}")


def open_soft_deleted(store: Store, bucket: Bucket) -> None:
    """Raise unless the bucket has a policy, and forget what the policy no longer keeps."""
    if not bucket.soft_delete_seconds:
        raise invalid("Soft delete policy is required to list or get soft-deleted objects.")
    bucket.soft_deleted.expire(store.now())
