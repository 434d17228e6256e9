"""The fields that a write can give its object."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stitchfs.options import checks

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
STORAGE_CLASSES = (
    "STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE", "MULTI_REGIONAL", "REGIONAL", "DURABLE_REDUCED_AVAILABILITY",
)  # fmt: skip


def predefined_acl(name: str, value: object) -> str:
    return checks.choice(name, value.replace("-", "") if isinstance(value, str) else value, _ACLS)


def fixed_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed-key metadata under the JSON API's names. `None` stays, to clear a field."""
    checks.reject_unknown(given, FIXED_KEYS, "fixed_key_metadata")
    return {FIXED_KEYS[name]: None if value is None else header_text(name, value) for name, value in given.items()}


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


def header_text(name: str, value: object) -> str:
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
