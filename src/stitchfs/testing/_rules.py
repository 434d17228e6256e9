"""What the service accepts: names, metadata, checksums and preconditions."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Protocol

from stitchfs.testing._content import Content
from stitchfs.testing._messages import ApiError, Json, integer, invalid

STORAGE_CLASSES = frozenset({"STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE", "REGIONAL", "MULTI_REGIONAL"})
# The settable fields that a download repeats as headers.
HEADER_FIELDS = {
    "contentType": "Content-Type",
    "contentEncoding": "Content-Encoding",
    "contentDisposition": "Content-Disposition",
    "contentLanguage": "Content-Language",
    "cacheControl": "Cache-Control",
}
SETTABLE_FIELDS: dict[str, type] = {
    **dict.fromkeys(HEADER_FIELDS, str),
    "customTime": str,
    "metadata": dict,
    "contexts": dict,
    "retention": dict,
    "temporaryHold": bool,
    "eventBasedHold": bool,
    "acl": list,
}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
WEEK = 7 * 24 * 3600

_MAX_METADATA_BYTES = 8 * 1024


class Versioned(Protocol):
    generation: int
    metageneration: int


@lru_cache(maxsize=1024)
def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_timestamp(text: object) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise invalid(f"Not an RFC 3339 time: {text!r}")
    return moment.timestamp()


def check_bucket_name(name: str) -> None:
    if (
        not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name)
        or not all(0 < len(part) <= 63 for part in name.split("."))
        or re.fullmatch(r"\d+\.\d+\.\d+\.\d+", name)
        or name.startswith("goog")
        or "google" in name
    ):
        raise invalid(f"Invalid bucket name: {name!r}")


def check_object_name(name: str, hierarchical: bool) -> None:
    if not name:
        raise ApiError(400, "required", "An object name is required.")
    encoded = _utf8(name)
    if len(encoded) > 1024:
        raise invalid(f"The maximum object name length is 1024 bytes, but got {len(encoded)}.")
    base = len(encoded.rpartition(b"/")[2])
    if hierarchical and max(base, len(encoded) - base) > 512:
        raise invalid("The folder name and the base name are each limited to 512 bytes.")
    if name in (".", "..") or "\r" in name or "\n" in name or name.startswith(".well-known/acme-challenge/"):
        raise invalid(f"Invalid object name: {name!r}")


def settable_fields(resource: Json) -> Json:
    """Check and copy out the fields of an object resource that a client may set."""
    fields = {key: resource[key] for key in SETTABLE_FIELDS if resource.get(key) not in (None, "")}
    for key, value in fields.items():
        if not isinstance(value, SETTABLE_FIELDS[key]):
            raise invalid(f"Invalid value for {key}: {value!r}")
        if key in HEADER_FIELDS and CONTROL_CHARACTERS.search(_utf8(str(value)).decode()):
            raise invalid(f"{key} contains a control character.")
    if "customTime" in fields:
        fields["customTime"] = timestamp(parse_timestamp(fields["customTime"]))
    if "retention" in fields:
        parse_timestamp(fields["retention"].get("retainUntilTime"))
    if metadata := {key: value for key, value in fields.pop("metadata", {}).items() if value is not None}:
        if not all(isinstance(value, str) for value in metadata.values()):
            raise invalid("Custom metadata values must be strings.")
        if sum(len(_utf8(key + value)) for key, value in metadata.items()) > _MAX_METADATA_BYTES:
            raise invalid(f"Custom metadata is larger than {_MAX_METADATA_BYTES} bytes.")
        fields["metadata"] = metadata
    return fields


def merge_patch(old: Json, patch: Json) -> Json:
    """Apply a PATCH body: objects merge, and null removes."""
    merged = dict(old)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge_patch(old[key] if isinstance(old.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def hash_header(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The algorithms and digests in `X-Goog-Hash`."""
    entries = (entry.strip().partition("=") for entry in headers.get("x-goog-hash", "").split(","))
    return [(algorithm, digest) for algorithm, _, digest in entries if algorithm]


def verify(content: Content, claims: list[tuple[str, Any]], keep_md5: bool) -> str | None:
    """Check the digests that a client claims, and return the MD5 to store."""
    claims = [(algorithm, digest) for algorithm, digest in claims if digest is not None]
    needs_md5 = keep_md5 or any(algorithm == "md5" for algorithm, _ in claims)
    actual = {"crc32c": content.crc32c_base64(), "md5": content.md5_base64() if needs_md5 else None}
    for algorithm, digest in claims:
        if algorithm not in actual:
            raise invalid(f"Unknown hash algorithm: {algorithm!r}")
        if digest != actual[algorithm]:
            label = "CRC32C" if algorithm == "crc32c" else "MD5 hash"
            raise invalid(f'Provided {label} "{digest}" doesn\'t match calculated {label} "{actual[algorithm]}".')
    return actual["md5"]


def precondition_failed() -> ApiError:
    return ApiError(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold.")


def name_rate_exceeded(bucket: str, name: str) -> ApiError:
    message = (
        f"The object {bucket}/{name} exceeded the rate limit for object mutation operations "
        "(create, update, and delete). Please reduce your request rate."
    )
    return ApiError(429, "rateLimitExceeded", message)


def zonal_refusal(op: str) -> ApiError:
    """What a zonal bucket says to a kind of write that it does not have."""
    match op:
        case "start_upload":
            return invalid("Zonal buckets are incompatible with resumable upload")
        case "rewrite" | "copy":
            return invalid("Rapid storage class objects do not support rewrite")
        case "compose":  # the service's words are not known
            return invalid("Rapid storage class objects do not support compose")
    return invalid("This bucket requires appendable objects.")


def not_modified() -> ApiError:
    return ApiError(304, "notModified", "Not Modified")


def check_preconditions(conditions: Mapping[str, Any], target: Versioned | None, stem: str = "if") -> None:
    """Enforce `ifGenerationMatch` and its kin, or with `stem="ifSource"` those for a source."""
    generation, metageneration = (target.generation, target.metageneration) if target else (0, None)
    for subject, actual in (("Generation", generation), ("Metageneration", metageneration)):
        match, differ = f"{stem}{subject}Match", f"{stem}{subject}NotMatch"
        if conditions.get(match) is not None and integer(conditions[match], match) != actual:
            raise precondition_failed()
        if conditions.get(differ) is not None:
            if target is None:
                raise precondition_failed()
            if integer(conditions[differ], differ) == actual:
                raise not_modified()


def check_etag(headers: Mapping[str, str], etag: str) -> None:
    def names_it(header: str) -> bool:
        return any(tag.strip().strip('"') in ("*", etag.strip('"')) for tag in headers[header].split(","))

    if "if-match" in headers and not names_it("if-match"):
        raise precondition_failed()
    if "if-none-match" in headers and names_it("if-none-match"):
        raise not_modified()


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise invalid(f"Not valid Unicode: {text!r}") from None
