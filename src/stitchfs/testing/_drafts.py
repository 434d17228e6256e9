"""What a new object will be: the client's wishes, the bucket's defaults, and the policies that refuse it."""

from stitchfs.testing import _acls as acls
from stitchfs.testing import _encryption as encryption
from stitchfs.testing import _rules as rules
from stitchfs.testing._access import denied
from stitchfs.testing._messages import ANYONE, Json, Request, invalid
from stitchfs.testing._model import Bucket, Draft

_NOT_IN_ZONAL_BUCKETS = ("temporaryHold", "eventBasedHold", "retention", "customerEncryption")


def draft_object(
    bucket: Bucket, name: str, resource: Json, kms_key: str | None = None, customer_key: str | None = None
) -> Draft:
    """Check the fields of a new object, and fill in the bucket's defaults."""
    rules.check_object_name(name, bucket.hierarchical)
    fields = rules.settable_fields(resource)
    fields.pop("acl", None)
    fields |= acls.as_fields(bucket, acls.requested(bucket, resource, None), ANYONE.entity)
    fields |= encryption.key_fields(bucket, kms_key, customer_key)
    if bucket.fields.get("defaultEventBasedHold"):
        fields.setdefault("eventBasedHold", True)
    storage_class = str(resource.get("storageClass") or bucket.fields["storageClass"]).upper()
    if storage_class not in rules.STORAGE_CLASSES and storage_class != bucket.fields["storageClass"]:
        raise invalid(f"Invalid storage class: {storage_class!r}")
    return Draft(name, fields, "STANDARD" if bucket.option("autoclass", "enabled") else storage_class)


def draft_requested(
    bucket: Bucket, request: Request, resource: Json, *, acl: str | None = None, kms_key: str | None = None
) -> Draft:
    """Draft the object that a request asks for, if the bucket's policies allow it. The caller becomes its owner."""
    if resource.get("contexts") and not request.caller.may("storage.objects.createContext", request.name):
        raise denied("storage.objects.createContext")
    customer_key, entries = encryption.customer_key(request.headers), acls.requested(bucket, resource, acl)
    draft = draft_object(bucket, request.name, resource | {"acl": None}, kms_key, customer_key)
    draft.fields |= acls.as_fields(bucket, entries, request.caller.entity)
    acls.check_prevention(bucket, entries)
    check_policies(bucket, draft.fields)
    return draft


def check_policies(bucket: Bucket, fields: Json) -> None:
    check_supported(bucket, fields)
    if "encryption" in bucket.fields:
        encryption.check_enforcement(bucket, fields)


def check_supported(bucket: Bucket, fields: Json) -> None:
    if bucket.zonal and (absent := [key for key in _NOT_IN_ZONAL_BUCKETS if fields.get(key)]):
        raise invalid(f"An object in a zonal bucket cannot have {absent[0]}.")
