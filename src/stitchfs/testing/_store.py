"""The server's state, and the rules that every write passes."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stitchfs.testing import _rules as rules
from stitchfs.testing._access import Access, denied
from stitchfs.testing._content import Content
from stitchfs.testing._messages import ApiError, Json, Reply, Request, invalid, not_found
from stitchfs.testing._model import Bucket, CachedObject, Draft, Object, Rewrite, UploadSession, XmlUpload

_KEY_VERSION = "/cryptoKeyVersions/"


@dataclass(eq=False)
class Settings:
    latency: float = 0.0
    bandwidth: float | None = None
    write_interval: float = 0.0
    page_size: int = 1000
    md5: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("latency", "write_interval") and not value >= 0:
            raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
        if name == "bandwidth" and value is not None and not 0 < value < math.inf:
            raise ValueError(f"bandwidth must be a positive number of bytes a second, not {value!r}")
        if name == "page_size" and not (isinstance(value, int) and value > 0):
            raise ValueError(f"page_size must be a positive integer, not {value!r}")
        super().__setattr__(name, value)


class Store:
    """Not thread-safe: the service holds one lock around each request, which makes every request atomic."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.access = Access(self.now)
        self.buckets: dict[str, Bucket] = {}
        self.sessions: dict[str, UploadSession] = {}
        self.xml_uploads: dict[str, XmlUpload] = {}
        self.rewrites: dict[str, Rewrite] = {}
        self.edge_cache: dict[tuple[str, str], CachedObject] = {}
        self.replays: OrderedDict[tuple[str, ...], tuple[float, Reply]] = OrderedDict()
        self.clock_offset = 0.0
        self._generation = 0

    def now(self) -> float:
        return time.time() + self.clock_offset

    def next_generation(self) -> int:
        self._generation = max(self._generation + 1, int(self.now() * 1e6))
        return self._generation

    def bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise not_found("The specified bucket does not exist.")
        bucket = self.buckets[name]
        for operation in [operation for operation in bucket.running if operation.due <= self.now()]:
            bucket.finish(operation)
        return bucket

    def enter(self, request: Request, permission: str, name: str = "", bucket_name: str = "") -> Bucket:
        """Find the bucket of a request whose caller has `storage.<permission>` on `name`."""
        bucket = self.bucket(bucket_name or request.bucket)
        if bucket.option("billing", "requesterPays"):
            self.access.require_payer(request)
        self.access.require(request, f"storage.{permission}", name)
        return bucket

    def enter_to_create(self, request: Request) -> Bucket:
        bucket = self.enter(request, "objects.create", request.name)
        if bucket.zonal:
            raise invalid(f"Bucket {bucket.name} is zonal: it accepts writes of appendable objects over gRPC.")
        return bucket

    def may_overwrite(self, request: Request) -> bool:
        return self.access.allows(request, "storage.objects.delete", request.name)

    def check_write(self, bucket: Bucket, name: str, conditions: Mapping[str, Any], overwrite: bool) -> None:
        """Raise unless a new generation of `name` may be written now."""
        bucket.check_unlocked(name)
        self.check_rate(bucket, name, "write")
        previous = bucket.live.get(name)
        rules.check_preconditions(conditions, previous)
        if previous:
            if not overwrite:
                raise denied("storage.objects.delete")
            previous.check_removable(self.now())

    def write(self, bucket: Bucket, draft: Draft, content: Content, md5: str | None) -> Object:
        """Commit a write that has passed `check_write`."""
        self.note_change(bucket, draft.name, "write")
        return self.insert(bucket, draft, content, md5)

    def insert(self, bucket: Bucket, draft: Draft, content: Content, md5: str | None) -> Object:
        now = self.now()
        generation = self.next_generation()
        obj = Object(bucket, draft.name, content, md5, draft.fields, draft.storage_class, generation, now, now, now)
        bucket.insert(obj)
        return obj

    def check_rate(self, bucket: Bucket, name: str, kind: str) -> None:
        last = bucket.last_change.get((name, kind))
        if last is not None and self.now() - last < self.settings.write_interval:
            raise rules.name_rate_exceeded(bucket.name, name)

    def note_change(self, bucket: Bucket, name: str, kind: str) -> None:
        if self.settings.write_interval:
            bucket.last_change[name, kind] = self.now()


def draft_object(
    bucket: Bucket,
    name: str,
    resource: Json,
    *,
    acl: str | None = None,
    kms_key: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Draft:
    """Check what a client asks of a new object, and fill in the bucket's defaults."""
    rules.check_object_name(name, bucket.hierarchical)
    fields = with_acl(bucket, rules.settable_fields(resource), acl)
    if bucket.fields.get("defaultEventBasedHold"):
        fields.setdefault("eventBasedHold", True)

    if kms_key and _KEY_VERSION in str(kms_key):
        raise invalid("A Cloud KMS key name must not include a key version.")
    if digest := (headers or {}).get("x-goog-encryption-key-sha256"):
        fields["customerEncryption"] = {"encryptionAlgorithm": "AES256", "keySha256": digest}
    elif kms_key := kms_key or bucket.option("encryption", "defaultKmsKeyName"):
        fields["kmsKeyName"] = f"{kms_key}{_KEY_VERSION}1"

    storage_class = str(resource.get("storageClass") or bucket.fields["storageClass"]).upper()
    if storage_class not in rules.STORAGE_CLASSES and storage_class != bucket.fields["storageClass"]:
        raise invalid(f"Invalid storage class: {storage_class!r}")
    return Draft(name, fields, "STANDARD" if bucket.option("autoclass", "enabled") else storage_class)


def with_acl(bucket: Bucket, fields: Json, predefined: str | None) -> Json:
    if predefined:
        fields = fields | {"acl": rules.predefined_acl(predefined)}
    if fields.get("acl") and bucket.uniform_access:
        raise invalid("Cannot set an object ACL when uniform bucket-level access is enabled.")
    return fields


def check_customer_key(obj: Object, digest: str | None) -> None:
    """Reading an object needs the customer-supplied key that it was written with, and no other."""
    expected = obj.fields.get("customerEncryption", {}).get("keySha256")
    if digest == expected:
        return
    if digest is None:
        reason, state = "resourceIsEncryptedWithCustomerEncryptionKey", "is encrypted by a"
    elif expected is None:
        reason, state = "resourceNotEncryptedWithCustomerEncryptionKey", "is not encrypted by a"
    else:
        reason, state = "customerEncryptionKeyIsIncorrect", "is encrypted by another"
    raise ApiError(400, reason, f"The target object {state} customer-supplied encryption key.")
