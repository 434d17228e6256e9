"""BidiWriteObject: the messages of a write stream, and their faults."""

from collections.abc import Iterator

from stitchfs.testing._content import Content
from stitchfs.testing._faults import Fault
from stitchfs.testing._grpc import protos, status
from stitchfs.testing._grpc.appender import Appender
from stitchfs.testing._grpc.call import Call
from stitchfs.testing._grpc.protos import Message
from stitchfs.testing._messages import ApiError, Request, invalid
from stitchfs.testing._rules import zonal_refusal

_FLAGS = ("flush", "state_lookup", "finish_write")


def write_object(call: Call) -> Iterator[bytes]:
    if (data := call.receive()) is None:
        raise invalid("The stream ended before its first message.")
    message = protos.WriteRequest.FromString(data)
    bucket, request = _first_request(call, message)
    with call.handling(request) as (_, fault):
        call.admit(request, bucket)
        appender = _open(call, request, message)
        reply = _apply(call, appender, request, message, fault)
        if request.query["mode"] != "resume" or message.finish_write:
            reply = protos.WriteResponse(resource=protos.describe(appender.obj))
        reply = reply or _progress(appender)
        reply.write_handle.handle = appender.new_handle()
    yield reply.SerializeToString()

    finished = message.finish_write
    while (data := call.receive()) is not None:
        message = protos.WriteRequest.FromString(data)
        op = "finish_write" if message.finish_write else "write"
        request = call.request(op, bucket, request.name, _query(message), _body(message))
        with call.handling(request) as (_, fault):
            if finished:
                raise invalid("No message may follow finish_write.")
            if message.WhichOneof("first_message"):
                raise invalid("Only the first message of a stream may name the object.")
            reply = _apply(call, appender, request, message, fault)
        finished = message.finish_write
        if reply:
            yield reply.SerializeToString()

    if not finished:
        with call.handling(call.request("close_write", bucket, request.name, {})):
            appender.close()
            reply = _progress(appender)
        yield reply.SerializeToString()


def _first_request(call: Call, message: Message) -> tuple[str, Request]:
    if message.HasField("append_object_spec"):
        spec = message.append_object_spec
        bucket, name, mode = spec.bucket, spec.object_, "resume" if spec.write_handle.handle else "takeover"
    else:
        spec = message.write_object_spec
        bucket, name, mode = spec.resource.bucket, spec.resource.name, "create"
    query = {"mode": mode} | protos.query(spec) | _query(message)
    return bucket, call.request("open_write", bucket, name, query, _body(message))


def _query(message: Message) -> dict[str, str]:
    """What the log shows of a message."""
    return {"write_offset": str(message.write_offset)} | {flag: "true" for flag in _FLAGS if getattr(message, flag)}


def _body(message: Message) -> Content:
    return Content([message.checksummed_data.content])


def _open(call: Call, request: Request, message: Message) -> Appender:
    store, mode = call.service.store, request.query["mode"]
    bucket = store.enter(request, "objects.create", request.name)
    is_appendable = mode != "create" or message.write_object_spec.appendable
    if not bucket.zonal:
        if is_appendable:
            raise invalid("This bucket does not support appendable objects.")
        raise ApiError(501, "notImplemented", "The emulator takes gRPC writes only in zonal buckets.")
    if not is_appendable:
        raise zonal_refusal("upload")
    if not call.is_routed(request):
        raise status.redirect(protos.WriteRedirect(routing_token=call.routing_token(request)))
    if mode == "create":
        spec = message.write_object_spec
        return Appender.create(store, bucket, request, protos.to_json(spec.resource), spec.predefined_acl)
    if not (generation := message.append_object_spec.generation):
        raise invalid("The 'append_object_spec.generation' must be specified.")
    obj = bucket.find(request.name, generation)
    if mode == "takeover":
        return Appender.take_over(store, obj, request)
    return Appender.resume(store, obj, message.append_object_spec.write_handle.handle, message.finish_write)


def _apply(call: Call, appender: Appender, request: Request, message: Message, fault: Fault | None) -> Message | None:
    """Carry out a message, and return the reply that it asks for."""
    body, kind = request.body, fault.kind if fault else None
    if kind == "redirect":
        detail = protos.WriteRedirect(routing_token=call.reroute(request), generation=appender.obj.generation)
        detail.write_handle.handle = appender.new_handle()
        raise status.redirect(detail)
    if fault and kind == "flip":
        body = body.flipped(fault.after)
    if message.checksummed_data.HasField("crc32c") and message.checksummed_data.crc32c != body.crc32c:
        raise invalid("The CRC32C of the message does not match its data.")
    if message.HasField("object_checksums") and not message.finish_write:
        raise invalid("The checksums of an appendable object may be sent only with finish_write.")
    if fault and kind == "partial":
        kept = body.size // 2 if fault.after is None else min(fault.after, body.size - 1)
        appender.write(message.write_offset, body.slice(0, kept))
        appender.flush()
        raise ApiError(503, "backendError", "The stream broke within a message (injected fault)")

    appender.write(message.write_offset, body)
    if message.finish_write:
        checksums = message.object_checksums
        appender.finalize(checksums.crc32c if checksums.HasField("crc32c") else None)
        return protos.WriteResponse(resource=protos.describe(appender.obj))
    if message.flush:
        appender.flush()
    return _progress(appender) if message.state_lookup else None


def _progress(appender: Appender) -> Message:
    content = appender.obj.content
    reply = protos.WriteResponse(persisted_size=content.size)
    reply.persisted_data_checksums.crc32c = content.crc32c
    return reply
