"""Object ACLs: which one a new object gets, and who may see or change it."""

from stitchfs.testing._messages import ApiError, Caller, Json, conflict, invalid
from stitchfs.testing._model import Bucket, Object

_MAX_ENTRIES = 100
_PREDEFINED = {
    "private": [],
    "publicRead": [("allUsers", "READER")],
    "authenticatedRead": [("allAuthenticatedUsers", "READER")],
    "bucketOwnerRead": [("project-owners-0", "READER")],
    "bucketOwnerFullControl": [("project-owners-0", "OWNER")],
    "projectPrivate": [("project-owners-0", "OWNER"), ("project-editors-0", "OWNER"), ("project-viewers-0", "READER")],
}


def predefined(name: str) -> list[Json]:
    """Its entries, less the owner's."""
    if name not in _PREDEFINED:
        raise invalid(f"Invalid predefined ACL: {name!r}")
    return [{"entity": entity, "role": role} for entity, role in _PREDEFINED[name]]


_PROJECT_PRIVATE = predefined("projectPrivate")


def checked(entries: object) -> list[Json]:
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("entity"), str) and entry.get("role") in ("OWNER", "READER")
        for entry in entries
    ):
        raise invalid("Each ACL entry needs an entity, and the role OWNER or READER.")
    return [{"entity": entry["entity"], "role": entry["role"]} for entry in entries]


def requested(bucket: Bucket, resource: Json, predefined_name: str | None) -> list[Json] | None:
    """The entries that a request asks for, if any. An empty list in the body is ignored."""
    if predefined_name and resource.get("acl"):
        raise conflict("Cannot provide both a predefinedAcl and access controls.")
    if not (predefined_name or resource.get("acl")):
        return None
    entries = predefined(predefined_name) if predefined_name else checked(resource["acl"])
    if bucket.uniform_access:
        raise invalid("Cannot set an object ACL when uniform bucket-level access is enabled.")
    return entries


def check_prevention(bucket: Bucket, entries: list[Json] | None) -> None:
    prevented = bucket.option("iamConfiguration", "publicAccessPrevention") == "enforced"
    if prevented and any(entry["entity"] in ("allUsers", "allAuthenticatedUsers") for entry in entries or ()):
        message = (
            "The member bindings allUsers and allAuthenticatedUsers are not allowed "
            "since public access prevention is enforced."
        )
        raise ApiError(412, "conditionNotMet", message)


def as_fields(bucket: Bucket, entries: list[Json] | None, owner: str) -> Json:
    """The `acl` and `owner` of an object. With no entries it gets the bucket's default. The owner is always put in."""
    if bucket.uniform_access:
        return {}
    if entries is None:
        entries = bucket.fields.get("defaultObjectAcl", _PROJECT_PRIVATE)
    acl = [{"entity": owner, "role": "OWNER"}, *(entry for entry in entries if entry["entity"] != owner)]
    if len(acl) > _MAX_ENTRIES:
        raise invalid(f"An ACL has at most {_MAX_ENTRIES} entries.")
    return {"acl": acl, "owner": {"entity": owner}}


def allows(caller: Caller, permission: str, obj: Object) -> bool:
    """Whether the caller may read (`getIamPolicy`) or change (`setIamPolicy`) the ACL, as any OWNER in it may."""
    owns = {"entity": caller.entity, "role": "OWNER"} in obj.fields.get("acl", ())
    return not obj.bucket.uniform_access and (owns or caller.may(f"storage.objects.{permission}", obj.name))


def is_public(obj: Object) -> bool:
    return not obj.bucket.uniform_access and any(entry["entity"] == "allUsers" for entry in obj.fields.get("acl", ()))
