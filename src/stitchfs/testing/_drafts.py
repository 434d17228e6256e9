"""What a new object will be: the client's wishes, the bucket's defaults, and the policies that refuse it."""

from stitchfs.testing import _encryption as encryption
from stitchfs.testing import _rules as rules
from stitchfs.testing._messages import ApiError, Json, Request, conflict, invalid
from stitchfs.testing._model import Bucket, Draft

_NOT_IN_ZONAL_BUCKETS = ("temporaryHold", "eventBasedHold", "retention", "customerEncryption")


def draft_object(
    bucket: Bucket, name: str, resource: Json, kms_key: str | None = None, customer_key: str | None = None
) -> Draft:
    """Check the fields of a new object, and fill in the bucket's defaults."""
    rules.check_object_name(name, bucket.hierarchical)
    fields = rules.settable_fields(resource)
    _check_uniform_access(bucket, fields)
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
    """Draft the object that a request asks for, if the bucket's policies allow it."""
    customer_key = encryption.customer_key(request.headers)
    draft = draft_object(bucket, request.name, with_acl(resource, acl), kms_key, customer_key)
    check_policies(bucket, draft.fields)
    return draft


def with_acl(resource: Json, predefined: str | None) -> Json:
    if not predefined:
        return resource
    if resource.get("acl"):
        raise conflict("Cannot provide both a predefinedAcl and access controls.")
    return resource | {"acl": rules.predefined_acl(predefined)}


def check_policies(bucket: Bucket, fields: Json) -> None:
    check_supported(bucket, fields)
    if "acl" in fields:
        check_acl(bucket, fields)
    if "encryption" in bucket.fields:
        encryption.check_enforcement(bucket, fields)


def check_supported(bucket: Bucket, fields: Json) -> None:
    if bucket.zonal and (absent := [key for key in _NOT_IN_ZONAL_BUCKETS if fields.get(key)]):
        raise invalid(f"An object in a zonal bucket cannot have {absent[0]}.")


def check_acl(bucket: Bucket, fields: Json) -> None:
    _check_uniform_access(bucket, fields)
    prevented = bucket.option("iamConfiguration", "publicAccessPrevention") == "enforced"
    if prevented and (rules.acl_names(fields, "allUsers") or rules.acl_names(fields, "allAuthenticatedUsers")):
        message = (
            "The member bindings allUsers and allAuthenticatedUsers are not allowed "
            "since public access prevention is enforced."
        )
        raise ApiError(412, "conditionNotMet", message)


def _check_uniform_access(bucket: Bucket, fields: Json) -> None:
    if fields.get("acl") and bucket.uniform_access:
        raise invalid("Cannot set an object ACL when uniform bucket-level access is enabled.")
