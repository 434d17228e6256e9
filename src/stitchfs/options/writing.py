"""The options of one write: the new object's fields, its precondition, and how it is sent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from stitchfs.options import checks
from stitchfs.options.checks import AppendMode
from stitchfs.options.filesystem import Options, ParallelUploads, check_parallel_uploads

MAX_METADATA_BYTES = 8 * 1024
COMMITS_KEY = "stitchfs-commits"
QUEUE_KEY = "stitchfs-queue"
RESERVED_KEYS = (COMMITS_KEY, QUEUE_KEY)

FIXED_KEYS = {
    "content_type": "contentType",
    "content_encoding": "contentEncoding",
    "cache_control": "cacheControl",
    "content_disposition": "contentDisposition",
    "content_language": "contentLanguage",
    "custom_time": "customTime",
}
_ACLS = (
    "authenticatedRead", "bucketOwnerFullControl", "bucketOwnerRead",
    "private", "projectPrivate", "publicRead", "publicReadWrite",
)  # fmt: skip
_STORAGE_CLASSES = (
    "STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE", "MULTI_REGIONAL", "REGIONAL", "DURABLE_REDUCED_AVAILABILITY",
)  # fmt: skip
_NAMES = frozenset({
    *FIXED_KEYS, "fixed_key_metadata", "metadata", "storage_class", "kms_key_name", "acl",
    "if_generation_match", "append_mode", "parallel_uploads", "keep_versions", "raw",
})  # fmt: skip


@dataclass(frozen=True)
class WriteOptions:
    NAMES = _NAMES

    append_mode: AppendMode
    parallel_uploads: ParallelUploads
    keep_versions: bool
    fields: Mapping[str, Any] = field(default_factory=dict)  # as the JSON API names them
    kms_key_name: str | None = None
    acl: str | None = None
    if_generation_match: int | None = None  # 0: only if the object does not exist
    if_metageneration_match: int | None = None  # ours, for updates in place
    raw: bool = False

    @property
    def changes_fields(self) -> bool:
        return bool(self.fields or self.kms_key_name or self.acl)

    @classmethod
    def parse(cls, defaults: Options, given: Mapping[str, Any]) -> WriteOptions:
        """Read the names in `NAMES`. The caller knows what other names it allows."""
        if not given:
            return cls(defaults.append_mode, defaults.parallel_uploads, defaults.keep_versions)
        chosen = {name: value for name, value in given.items() if value is not None}
        fixed = {name: chosen[name] for name in FIXED_KEYS if name in chosen}
        fields = fixed_fields({**chosen.get("fixed_key_metadata", {}), **fixed})
        if "storage_class" in chosen:
            fields["storageClass"] = checks.choice("storage_class", chosen["storage_class"], _STORAGE_CLASSES)
        if "metadata" in chosen:
            fields["metadata"] = custom_metadata(chosen["metadata"])
        generation = chosen.get("if_generation_match")
        return cls(
            append_mode=checks.append_mode("append_mode", chosen.get("append_mode", defaults.append_mode)),
            parallel_uploads=check_parallel_uploads(
                "parallel_uploads", chosen.get("parallel_uploads", defaults.parallel_uploads)
            ),
            keep_versions=checks.flag("keep_versions", chosen.get("keep_versions", defaults.keep_versions)),
            fields={name: value for name, value in fields.items() if value is not None},
            kms_key_name=_header_text("kms_key_name", chosen.get("kms_key_name", "")) or None,
            acl=predefined_acl(chosen.get("acl")),
            if_generation_match=None if generation is None else checks.integer("if_generation_match", generation),
            raw=checks.flag("raw", chosen.get("raw", False)),
        )


def predefined_acl(value: object) -> str | None:
    return checks.choice("acl", value.replace("-", "") if isinstance(value, str) else value, _ACLS) if value else None


def fixed_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed-key metadata under the JSON API's names. `None` stays, to clear a field."""
    checks.reject_unknown(given, FIXED_KEYS, "fixed_key_metadata")
    return {FIXED_KEYS[name]: None if value is None else _header_text(name, value) for name, value in given.items()}


def custom_metadata(given: object) -> dict[str, str | None]:
    if not isinstance(given, Mapping):
        raise TypeError(f"metadata must be a dict; got {type(given).__name__}")
    for key, value in given.items():
        if not isinstance(key, str) or not isinstance(value, str | int | float | None):
            raise TypeError(f"metadata maps text to text; got {key!r}: {value!r}")
        if key in RESERVED_KEYS:
            raise ValueError(f"the metadata key {key!r} is reserved: it is what makes appends exactly-once")
    metadata = {key: None if value is None else str(value) for key, value in given.items()}
    if (size := metadata_size(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"custom metadata holds at most {MAX_METADATA_BYTES:,} bytes, and this has {size:,}")
    return metadata


def metadata_size(metadata: Mapping[str, str | None]) -> int:
    return sum(len(key.encode()) + len((value or "").encode()) for key, value in metadata.items())


def _header_text(name: str, value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text; got {value!r}")
    if name == "custom_time":
        try:
            datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise ValueError(f"custom_time must be a time, such as 2026-01-31T12:00:00Z; got {value!r}") from None
    # The service sends these back as headers of every download.
    if not value.strip().isprintable():
        raise ValueError(f"{name} cannot hold a line break or another control character; got {value!r}")
    return value.strip()
