"""What a new object is given, and what became of a write that had a condition."""

from __future__ import annotations

import errno
import mimetypes
from collections.abc import Callable

from stitchfs import metrics
from stitchfs.errors import ConflictError, UnknownOutcomeError, failure
from stitchfs.gcs.json import objects
from stitchfs.gcs.json.api import Json
from stitchfs.gcs.refusals import Refused
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath

_COMPRESSED = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}

mimetypes.guess_type("")  # loads its tables now, or each thread of the first bulk upload would


def writable(path: ObjectPath) -> ObjectPath:
    if path.generation is not None:
        raise ValueError(f"{str(path)!r}: a generation cannot be written to; use if_generation_match=")
    return path.as_file()


def content_type(key: str, content_encoding: str | None) -> str:
    # Only the suffixes: `guess_type` parses its argument as a URL.
    suffixes = key.lower().rpartition("/")[2].split(".")[1:][-2:]
    guess, compression = mimetypes.guess_type(".".join(["name", *filter(str.isalnum, suffixes)]))
    if compression and not content_encoding:
        guess = _COMPRESSED.get(compression)
    return guess if guess and suffixes[-1].isalnum() else "application/octet-stream"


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


def commit(store: Store, to: Destination, write: Callable[[], ObjectInfo]) -> ObjectInfo:
    try:
        return write()
    except ConflictError:
        if to.doubt.raised and (ours := _signed_by_us(store, to)):
            return ours
        metrics.count(store.api.metrics, "conflicts")
        raise conflict(to) from None
    except Refused as error:
        raise explained(store, to.path, error) from None
    finally:
        store.forget(to.path)


def conflict(to: Destination) -> OSError:
    if to.if_generation == 0:
        return failure(FileExistsError, to.path, "File exists")
    return failure(ConflictError, to.path, f"The object has changed since generation {to.if_generation}")


def explained(store: Store, path: ObjectPath, error: Refused) -> OSError:
    return zonal(path) if store.layout(path.bucket).get("locationType", "").lower() == "zone" else error


def zonal(path: ObjectPath) -> OSError:
    cause = "The bucket is zonal (Rapid): it takes writes over gRPC, which stitchfs does not speak"
    return failure(OSError, path, cause, errno.ENOTSUP)


def _signed_by_us(store: Store, to: Destination) -> ObjectInfo | None:
    try:
        live = objects.stat_if_exists(store.api, to.path)
    except PermissionError:
        cause = "A reply was lost, and without the permission to read we cannot tell whose object is there"
        raise failure(UnknownOutcomeError, to.path, cause) from None
    ours = commits.entries(to.fields.get("metadata", {}))[-1:]
    return live if live and ours and ours[0] in commits.entries(live.metadata) else None
