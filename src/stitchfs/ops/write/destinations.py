"""What a new object is given."""

from __future__ import annotations

import mimetypes
from dataclasses import replace
from datetime import UTC, datetime

from stitchfs.gcs.keyring import Keyring
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.ops.write import commits
from stitchfs.options import WriteOptions
from stitchfs.options.keys import Encryption
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath

MTIME_KEY = "goog-reserved-file-mtime"

_UNKNOWN = "application/octet-stream"
_COMPRESSED = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}


def writable(path: ObjectPath) -> ObjectPath:
    if path.generation is not None:
        raise ValueError(f"{str(path)!r}: a generation cannot be written to; use {spelled('if_generation_match')}")
    return path.as_file()


def content_type(key: str, content_encoding: str | None) -> str:
    # Only the suffixes: `guess_type` parses its argument as a URL.
    suffixes = key.lower().rpartition("/")[2].split(".")[1:][-2:]
    if not suffixes or not suffixes[-1].isalnum():
        return _UNKNOWN
    guess, compression = mimetypes.guess_type(".".join(["name", *filter(str.isalnum, suffixes)]))
    if compression and not content_encoding:
        guess = _COMPRESSED.get(compression)
    return guess or _UNKNOWN


def new_fields(path: ObjectPath, options: WriteOptions) -> Json:
    fields = dict(options.fields)
    if "contentType" not in fields:
        fields["contentType"] = content_type(path.key, fields.get("contentEncoding"))
    return fields


def plan(path: ObjectPath, options: WriteOptions) -> Destination:
    fields, condition = new_fields(writable(path), options), options.if_generation_match
    if condition is not None:  # a resend of a success is refused just as a conflict is: sign it
        fields["metadata"] = commits.recorded(fields.get("metadata", {}), condition, commits.new_replacement_id())
    return Destination(path, fields, options.kms_key_name, options.acl, condition, options.if_metageneration_match)


def change(base: ObjectInfo, options: WriteOptions, keys: Keyring, encryption: Encryption = None) -> Destination:
    """New bytes for `base`, which keeps its fields. It is allowed only while `base` is live and unchanged."""
    options = replace(
        options,
        fields=carried_over(base, dict(options.fields), datetime.now(UTC)),
        if_generation_match=base.generation,
        if_metageneration_match=base.metageneration,
    )
    to = plan(base.path, options)
    return inheriting(replace(to, encryption=encryption or to.encryption), base, keys)


def inheriting(to: Destination, base: ObjectInfo, keys: Keyring) -> Destination:
    """`to` as a change of `base`: it keeps the ACL, key and storage class, unless the user asked for others.

    The service would give a new generation the bucket's defaults. It still does for an ACL that the role cannot see.
    """
    fields = {"storageClass": base.storage_class, **to.fields}
    return replace(to, fields=fields, acl=to.acl or base.acl, encryption=keys.for_update(base, to.encryption))


def carried_over(base: ObjectInfo, given: Json, now: datetime) -> Json:
    """The old fields under any that the writer gave, with other tools' modification times refreshed."""
    moment = now.astimezone(UTC).isoformat().replace("+00:00", "Z")
    times = {MTIME_KEY: str(int(now.timestamp())), "mtime": moment, "gcsfuse_mtime": moment}
    metadata = {key: times.get(key, value) for key, value in base.metadata.items()}
    return {**base.settable_fields(), **given, "metadata": {**metadata, **given.get("metadata", {})}}
