"""The API's messages, and their translation to and from the JSON API's terms."""

from typing import Any

from google.cloud import _storage_v2 as stubs
from google.protobuf.json_format import MessageToDict, ParseDict

from stitchfs.testing._messages import Json, invalid
from stitchfs.testing._model import Object
from stitchfs.testing._resources import etag
from stitchfs.testing._rules import HEADER_FIELDS

Message = Any  # protobuf's classes are made at run time

# The bare protobuf classes, which are several times faster than their proto-plus wrappers.
WriteRequest = stubs.BidiWriteObjectRequest.pb()
WriteResponse = stubs.BidiWriteObjectResponse.pb()
WriteRedirect = stubs.BidiWriteObjectRedirectedError.pb()
ReadRequest = stubs.BidiReadObjectRequest.pb()
ReadResponse = stubs.BidiReadObjectResponse.pb()
ReadRedirect = stubs.BidiReadObjectRedirectedError.pb()
ReadError = stubs.BidiReadObjectError.pb()
GetRequest = stubs.GetObjectRequest.pb()
DeleteRequest = stubs.DeleteObjectRequest.pb()
MoveRequest = stubs.MoveObjectRequest.pb()
_Object = stubs.Object.pb()

BUCKET_PREFIX = "projects/_/buckets/"
_SAME_IN_JSON = (*HEADER_FIELDS, "metadata", "customTime", "temporaryHold", "eventBasedHold")


def bucket_name(path: str) -> str:
    if not path.startswith(BUCKET_PREFIX):
        raise invalid(f"A bucket is named as {BUCKET_PREFIX}NAME, not as {path!r}.")
    return path.removeprefix(BUCKET_PREFIX)


def query(message: Message) -> dict[str, str]:
    """The generation and preconditions of a request, under the names of the JSON API's parameters."""
    return {
        field.json_name: str(value)
        for field, value in message.ListFields()
        if field.name == "generation" or field.name.startswith("if_")
    }


def to_json(resource: Message) -> Json:
    fields: Json = MessageToDict(resource)
    return fields


def describe(obj: Object, lagging: bool = False) -> Message:
    """The resource of an object, with its true size or with the one that a stat gives."""
    content = obj.listed if lagging else obj.content
    resource = _Object(
        name=obj.name,
        bucket=BUCKET_PREFIX + obj.bucket.name,
        etag=etag(obj),
        generation=obj.generation,
        metageneration=obj.metageneration,
        storage_class=obj.storage_class,
        size=content.size,
        kms_key=obj.fields.get("kmsKeyName"),
    )
    resource.checksums.crc32c = content.crc32c
    for field, seconds in (
        ("create_time", obj.created),
        ("update_time", obj.updated),
        ("finalize_time", obj.finalized),
    ):
        if seconds is not None:
            getattr(resource, field).FromMicroseconds(int(seconds * 1e6))
    return ParseDict({key: obj.fields[key] for key in _SAME_IN_JSON if key in obj.fields}, resource)
