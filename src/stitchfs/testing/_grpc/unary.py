"""The calls with one request and one reply, which the JSON API's handlers carry out."""

from stitchfs.testing import _copies as copies
from stitchfs.testing import _objects as objects
from stitchfs.testing._grpc import protos
from stitchfs.testing._grpc.call import Call


def get_object(call: Call, data: bytes) -> bytes:
    message = protos.GetRequest.FromString(data)
    request = call.request("stat", message.bucket, message.object_, protos.query(message))
    with call.handling(request):
        call.admit(request, message.bucket)
        resource = protos.describe(objects.find(call.service.store, request, "objects.get"), lagging=True)
    return bytes(resource.SerializeToString())


def delete_object(call: Call, data: bytes) -> bytes:
    message = protos.DeleteRequest.FromString(data)
    request = call.request("delete", message.bucket, message.object_, protos.query(message))
    with call.handling(request):
        call.admit(request, message.bucket)
        objects.delete(call.service.store, request)
    return b""


def move_object(call: Call, data: bytes) -> bytes:
    message = protos.MoveRequest.FromString(data)
    request = call.request("move", message.bucket, message.destination_object, protos.query(message))
    request.source_name = message.source_object
    with call.handling(request):
        call.admit(request, message.bucket)
        resource = protos.describe(copies.move_object(call.service.store, request), lagging=True)
    return bytes(resource.SerializeToString())
