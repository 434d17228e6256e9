"""What the service says about an object, and what we say to create one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from stitchfs import crc32c
from stitchfs.http.congestion import StreamLimit
from stitchfs.options.keys import Encryption
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import delaying_forks

Json = dict[str, Any]
Content = tuple[int, int | None]  # a size and a CRC32C
Acl = str | list[Json] | None  # a predefined ACL's name, or entries

_SETTABLE = (
    "contentType", "contentEncoding", "contentDisposition", "contentLanguage",
    "cacheControl", "customTime", "metadata", "storageClass", "contexts",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class ObjectInfo:
    """One generation of an object. From a listing, it has only the fields that were asked for."""

    bucket: str
    resource: Json

    @property
    def key(self) -> str:
        return str(self.resource["name"])

    @property
    def name(self) -> str:
        return f"{self.bucket}/{self.resource['name']}"

    @property
    def path(self) -> ObjectPath:
        """The name, whichever generation holds it."""
        return ObjectPath(self.bucket, self.key)

    @property
    def pinned(self) -> ObjectPath:
        """This generation and no other."""
        return ObjectPath(self.bucket, self.key, self.generation)

    @property
    def size(self) -> int:
        return int(self.resource.get("size", 0))

    @property
    def generation(self) -> int:
        return int(self.resource["generation"])

    @property
    def metageneration(self) -> int | None:
        return int(text) if (text := self.resource.get("metageneration")) else None

    @property
    def crc(self) -> int | None:
        return crc32c.decode(text) if (text := self.resource.get("crc32c")) else None

    @property
    def metadata(self) -> dict[str, str]:
        return self.resource.get("metadata") or {}

    @property
    def gzip(self) -> bool:
        return is_gzip(self.resource.get("contentEncoding"))

    @property
    def storage_class(self) -> str:
        return str(self.resource.get("storageClass", "STANDARD"))

    @property
    def rapid(self) -> bool:
        return self.storage_class == "RAPID"

    @property
    def unfinalized(self) -> bool:
        """Whether this generation can still grow, as one in a zonal bucket can."""
        return self.resource.get("storageClass") == "RAPID" and "timeFinalized" not in self.resource

    @property
    def kms_key_name(self) -> str | None:
        """Without the key's version, which the service reports but does not accept."""
        return str(self.resource.get("kmsKeyName", "")).partition("/cryptoKeyVersions/")[0] or None

    @property
    def key_sha256(self) -> str | None:
        """Of its customer-supplied key."""
        return (self.resource.get("customerEncryption") or {}).get("keySha256")

    @property
    def acl(self) -> Acl:
        """As it can be sent again. `None` under uniform access, or if the role may not see it."""
        acl: Acl = self.resource.get("acl") or None
        return [{"entity": entry["entity"], "role": entry["role"]} for entry in acl] if isinstance(acl, list) else acl

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.resource["timeCreated"])

    @property
    def updated(self) -> datetime:
        return datetime.fromisoformat(self.resource["updated"])

    @property
    def deleted(self) -> datetime | None:
        """When it was deleted or overwritten. `None` while it is live."""
        text = self.resource.get("timeDeleted") or self.resource.get("softDeleteTime")
        return datetime.fromisoformat(text) if text else None

    @property
    def soft_deleted(self) -> bool:
        return "softDeleteTime" in self.resource

    def public_fields(self) -> Json:
        """What `info` and the command show. Most listings have no ACLs, so they leave those out everywhere."""
        fields = dict(self.resource)
        fields.pop("acl", None)
        fields.pop("owner", None)
        return fields

    def settable_fields(self) -> Json:
        """What a new generation loses unless it is sent again."""
        return {name: self.resource[name] for name in _SETTABLE if self.resource.get(name)}

    def at_size(self, size: int, crc: int | None) -> ObjectInfo:
        """This generation, as it is when it has that many bytes."""
        resource = {**self.resource, "size": str(size), "crc32c": crc32c.encode(crc or 0)}
        if crc is None:
            del resource["crc32c"]
        return ObjectInfo(self.bucket, resource)

    def holds(self, size: int, crc: int | None) -> bool:
        """Proof of these bytes, which an absent checksum is not."""
        return self.size == size and crc is not None and self.crc == crc

    def differs_from(self, size: int, crc: int | None) -> bool:
        """Proof of other bytes."""
        return self.size != size or (crc is not None and self.crc not in (None, crc))


@dataclass(slots=True)
class Attempts:
    """The requests sent so far for one write. It alone knows whether that may have been committed.

    Whoever sends a request tells it how that ended. `ops.write.outcome` settles the doubt by looking at the object.
    """

    started: float | None = None  # before the first, by the client's clock
    content: Content | None = None  # of the object that it would make
    key_sha256: str | None = None  # and of that object's customer-supplied key
    _unclear: bool = False

    @property
    def maybe_committed(self) -> bool:
        return self._unclear

    def record(self, status: int) -> None:
        """A request reached the service, and ended with this HTTP status. 0 stands for no reply."""
        if status in (0, 408) or (status >= 500 and status != 501):
            self.record_unclear()

    def record_unclear(self) -> None:
        self._unclear = True

    def rule_out(self) -> None:
        """It has been shown that none of the requests took effect, or ever will."""
        self._unclear = False


@dataclass(frozen=True, slots=True)
class Destination:
    """A generation to be written, and the conditions under which it may be."""

    path: ObjectPath
    fields: Json = field(default_factory=dict)
    encryption: Encryption = None  # if none, the client's default, and then the bucket's
    acl: Acl = None  # if none, the bucket's default
    if_generation: int | None = None
    if_metageneration: int | None = None
    attempts: Attempts = field(default_factory=Attempts)
    streams: StreamLimit | None = None  # for a part: shared with the other parts of its object
    appendable: bool = False  # left unfinalised, in a bucket that has such objects
    busy_is_conflict: bool = False  # an insert that meets the name's write limit fails, and is not sent again

    @property
    def temporary(self) -> bool:
        return self.path.stands_for is not None

    @property
    def predefined_acl(self) -> str | None:
        return self.acl if isinstance(self.acl, str) else None

    def for_temporary(self, path: ObjectPath) -> Destination:
        """A new temporary object with this one's class and key, as compose requires, and with its ACL."""
        fields = {"storageClass": self.fields["storageClass"]} if "storageClass" in self.fields else {}
        return Destination(path, fields, self.encryption, self.acl, if_generation=0)

    def query(self, acl: str = "predefinedAcl") -> Json:
        conditions = {"ifGenerationMatch": self.if_generation, "ifMetagenerationMatch": self.if_metageneration}
        return {**conditions, acl: self.predefined_acl}

    def resource(self) -> Json:
        return {**self.fields, "acl": self.acl} if isinstance(self.acl, list) else self.fields

    def result(self, reply: Json) -> ObjectInfo:
        """The generation that was written. The next one needs its ACL, which not every reply shows."""
        return ObjectInfo(self.path.bucket, {"acl": self.acl, **reply} if self.acl else reply)


def joined(sources: Sequence[ObjectInfo]) -> Content:
    size, crc = sum(source.size for source in sources), 0
    for source in sources:
        if source.crc is None:
            return size, None
        crc = crc32c.combine(crc, source.crc, source.size)
    return size, crc


def reply_time(date: str) -> datetime | None:
    """The service's time in a `Date` header, which is rounded down to a second."""
    with delaying_forks():
        from email.utils import parsedate  # the command starts faster without it

    parsed = parsedate(date)
    return datetime(*parsed[:6], tzinfo=UTC) if parsed else None


def is_gzip(content_encoding: str | None) -> bool:
    return (content_encoding or "").lower() == "gzip"
