"""Bucket calls."""

import base64

from stitchfs.testing import _acls as acls
from stitchfs.testing import _rules as rules
from stitchfs.testing._listing import page_limit
from stitchfs.testing._messages import ApiError, Json, Reply, Request, Selection, conflict, integer, invalid
from stitchfs.testing._model import Bucket
from stitchfs.testing._resources import document_reply
from stitchfs.testing._store import Store

SETTABLE_FIELDS: dict[str, type] = {
    **dict.fromkeys(["location", "locationType", "storageClass", "rpo"], str),
    **dict.fromkeys(["acl", "cors", "defaultObjectAcl"], list),
    **dict.fromkeys(["autoclass", "billing", "customPlacementConfig", "encryption", "ipFilter"], dict),
    **dict.fromkeys(["hierarchicalNamespace", "iamConfiguration", "labels", "lifecycle", "logging"], dict),
    **dict.fromkeys(["objectRetention", "retentionPolicy", "softDeletePolicy", "versioning", "website"], dict),
    "defaultEventBasedHold": bool,
}
_FIXED_AT_CREATION = ("location", "locationType", "customPlacementConfig", "hierarchicalNamespace")
_MULTI_REGIONS = ("US", "EU", "ASIA")
_LONGEST_SOFT_DELETE = 90 * 24 * 3600

BUCKET_SCHEMA: Selection = dict.fromkeys(
    [
        *SETTABLE_FIELDS,
        *("kind", "id", "selfLink", "name", "projectNumber", "generation", "metageneration", "etag"),
        *("timeCreated", "updated", "owner", "satisfiesPZS", "satisfiesPZI"),
        *("softDeleteTime", "hardDeleteTime"),
    ]
)
LAYOUT_SCHEMA: Selection = dict.fromkeys(["kind", "bucket", *_FIXED_AT_CREATION])


def add_bucket(store: Store, name: str, resource: Json) -> Bucket:
    rules.check_bucket_name(name)
    if name in store.buckets:
        raise conflict(f"The bucket {name} already exists.")
    now = store.now()
    fields = _checked({"location": "US", "storageClass": "STANDARD"}, resource, now)
    fields["location"] = fields["location"].upper()
    fields.setdefault("locationType", "multi-region" if fields["location"] in _MULTI_REGIONS else "region")
    if fields["locationType"] == "zone" or fields["storageClass"] == "RAPID":
        fields |= {
            "locationType": "zone",
            "storageClass": "RAPID",
            "hierarchicalNamespace": {"enabled": True},
        }
    elif store.soft_delete:
        fields.setdefault("softDeletePolicy", _soft_delete_policy({"retentionDurationSeconds": rules.WEEK}, now))
    bucket = Bucket(name, fields, now, now, store.next_generation())
    _check_combination(bucket, fields)
    if bucket.zonal:
        store.note_zonal_bucket()
    store.buckets[name] = bucket
    return bucket


def bucket_resource(bucket: Bucket, origin: str) -> Json:
    return {
        "kind": "storage#bucket",
        "id": bucket.name,
        "selfLink": f"{origin}/storage/v1/b/{bucket.name}",
        "name": bucket.name,
        "projectNumber": "0",
        "generation": str(bucket.generation),
        "metageneration": str(bucket.metageneration),
        "etag": base64.b64encode(bucket.metageneration.to_bytes(4)).decode(),
        "timeCreated": rules.timestamp(bucket.created),
        "updated": rules.timestamp(bucket.updated),
        **bucket.fields,
    }


def create(store: Store, request: Request) -> Reply:
    _require_project(request)
    store.access.require(request, "storage.buckets.create")
    return _reply(request, add_bucket(store, request.bucket, _requested(request)))


def get(store: Store, request: Request) -> Reply:
    bucket = store.enter(request, "buckets.get")
    rules.check_preconditions(request.query, bucket)
    return _reply(request, bucket)


def list_all(store: Store, request: Request) -> Reply:
    _require_project(request)
    store.access.require(request, "storage.buckets.list")
    prefix, after = request.query.get("prefix", ""), request.query.get("pageToken", "")
    names = sorted(name for name in store.buckets if name.startswith(prefix) and name > after)
    page = names[: page_limit(store, request.number("maxResults"))]
    document = {
        "kind": "storage#buckets",
        "nextPageToken": page[-1] if len(page) < len(names) else None,
        "items": [bucket_resource(store.buckets[name], request.origin) for name in page],
    }
    return document_reply(request, document)


def patch(store: Store, request: Request) -> Reply:
    bucket = store.enter(request, "buckets.update")
    rules.check_preconditions(request.query, bucket)
    changes = {key: value for key, value in _requested(request).items() if key not in _FIXED_AT_CREATION}
    fields = _checked(bucket.fields, changes, store.now())
    _check_combination(bucket, fields)
    bucket.fields, bucket.updated = fields, store.now()
    bucket.metageneration += 1
    return _reply(request, bucket)


def delete(store: Store, request: Request) -> Reply:
    bucket = store.enter(request, "buckets.delete")
    rules.check_preconditions(request.query, bucket)
    if bucket.live or bucket.noncurrent or bucket.managed_folders:
        raise conflict("The bucket you tried to delete is not empty.")
    del store.buckets[bucket.name]
    return Reply(204)


def storage_layout(store: Store, request: Request) -> Reply:
    bucket = store.enter(request, "objects.list", request.query.get("prefix", ""))
    layout = {key: bucket.fields.get(key) for key in _FIXED_AT_CREATION}
    return document_reply(request, {"kind": "storage#storageLayout", "bucket": bucket.name, **layout})


def _reply(request: Request, bucket: Bucket) -> Reply:
    return document_reply(request, bucket_resource(bucket, request.origin))


def _requested(request: Request) -> Json:
    name = request.query.get("predefinedDefaultObjectAcl")
    return request.json() | ({"defaultObjectAcl": acls.predefined(name)} if name else {})


def _require_project(request: Request) -> None:
    if not request.query.get("project"):
        raise ApiError(400, "required", "Required parameter: project")


def _checked(old: Json, changes: Json, now: float) -> Json:
    fields = rules.merge_patch(old, {key: changes[key] for key in SETTABLE_FIELDS if key in changes})
    fields = {"location": "US", "storageClass": "STANDARD"} | fields
    for key, value in fields.items():
        if not isinstance(value, SETTABLE_FIELDS[key]):
            raise invalid(f"Invalid value for {key}: {value!r}")
    fields["storageClass"] = fields["storageClass"].upper()
    if fields["storageClass"] not in {*rules.STORAGE_CLASSES, "RAPID"}:
        raise invalid(f"Invalid storage class: {fields['storageClass']!r}")
    if "defaultObjectAcl" in fields:
        fields["defaultObjectAcl"] = acls.checked(fields["defaultObjectAcl"])
    if policy := fields.get("retentionPolicy"):
        period = str(integer(policy.get("retentionPeriod"), "retentionPeriod"))
        fields["retentionPolicy"] = {
            "effectiveTime": rules.timestamp(now),
            **policy,
            "retentionPeriod": period,
        }
    if "softDeletePolicy" in fields:
        fields["softDeletePolicy"] = _soft_delete_policy(fields["softDeletePolicy"], now)
    return fields


def _soft_delete_policy(policy: Json, now: float) -> Json:
    seconds = integer(policy.get("retentionDurationSeconds", 0), "retentionDurationSeconds")
    if not seconds:
        return {"retentionDurationSeconds": "0"}
    if not rules.WEEK <= seconds <= _LONGEST_SOFT_DELETE:
        raise invalid("The soft delete retention duration must be 0, or from 7 to 90 days.")
    return {"effectiveTime": rules.timestamp(now), **policy, "retentionDurationSeconds": str(seconds)}


def _check_combination(bucket: Bucket, fields: Json) -> None:
    if bucket.hierarchical and fields.get("versioning", {}).get("enabled"):
        raise invalid("A bucket with a hierarchical namespace cannot have versioning.")
    if bucket.hierarchical and fields.get("retentionPolicy"):
        raise invalid("A bucket with a hierarchical namespace cannot have a retention policy.")
    if bucket.zonal and "effectiveTime" in fields.get("softDeletePolicy", {}):
        raise invalid("A zonal bucket cannot have soft delete.")
    if bucket.zonal and (fields.get("autoclass", {}).get("enabled") or fields.get("billing", {}).get("requesterPays")):
        raise invalid("A zonal bucket cannot have Autoclass or Requester Pays.")
