"""The API's messages, and their translation to and from the JSON API's terms. It needs the `zonal` extra."""

from typing import Any

import grpc  # noqa: F401 - the SDK has the messages without it
from google.cloud._storage_v2.types import storage
from google.protobuf.json_format import MessageToDict, ParseDict
from google.rpc.status_pb2 import Status

from stitchfs import crc32c
from stitchfs.crc32c import Bytes
from stitchfs.gcs.resources import Destination, Json, ObjectInfo

Message = Any  # protobuf's classes are made at run time

# The bare protobuf classes, which are several times faster than their proto-plus wrappers.
WriteRequest = storage.BidiWriteObjectRequest.pb()
ReadRequest = storage.BidiReadObjectRequest.pb()
REPLIES = {
    "BidiWriteObject": storage.BidiWriteObjectResponse.pb(),
    "BidiReadObject": storage.BidiReadObjectResponse.pb(),
}
_REDIRECTS = (storage.BidiWriteObjectRedirectedError.pb(), storage.BidiReadObjectRedirectedError.pb())

_JSON_NAMES = {
    "createTime": "timeCreated",
    "updateTime": "updated",
    "finalizeTime": "timeFinalized",
    "kmsKey": "kmsKeyName",
}


def bucket_path(bucket: str) -> str:
    return f"projects/_/buckets/{bucket}"


def creation(to: Destination) -> Message:
    """The first message of a new object."""
    request = WriteRequest(write_object_spec={"appendable": True, "predefined_acl": to.predefined_acl})
    resource = ParseDict(to.fields, request.write_object_spec.resource, ignore_unknown_fields=True)
    resource.bucket, resource.name, resource.kms_key = (
        bucket_path(to.path.bucket),
        to.path.key,
        str(to.encryption or ""),
    )
    return request


def with_data(request: Message, data: list[Bytes], crc: int) -> bytes:
    """The request, encoded with `data` as its content. Messages laid end to end merge, which saves three copies."""
    if not (size := sum(map(len, data))):
        return bytes(request.SerializeToString())
    request.checksummed_data.crc32c = crc
    content = b"\x0a" + _varint(size)
    return b"".join([request.SerializeToString(), b"\x22", _varint(len(content) + size), content, *data])


def object_info(bucket: str, resource: Message) -> ObjectInfo:
    fields: Json = {_JSON_NAMES.get(name, name): value for name, value in MessageToDict(resource).items()}
    if "crc32c" in fields.pop("checksums", ()):
        fields["crc32c"] = crc32c.encode(resource.checksums.crc32c)
    return ObjectInfo(bucket, {**fields, "bucket": bucket, "size": str(resource.size)})


def redirect_in(trailers: Any) -> Message | None:
    for name, value in trailers or ():
        for detail in Status.FromString(value).details if name == "grpc-status-details-bin" else ():
            for kind in _REDIRECTS:
                if detail.Unpack(redirect := kind()):
                    return redirect
    return None


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
