"""BidiReadObject: many ranges of one object on one stream."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from fastcrc import crc32
from grpc import StatusCode

from stitchfs.testing import _rules as rules
from stitchfs.testing._content import Content
from stitchfs.testing._faults import Fault
from stitchfs.testing._grpc import protos, status
from stitchfs.testing._grpc.call import Call
from stitchfs.testing._grpc.protos import Message
from stitchfs.testing._messages import Request, invalid
from stitchfs.testing._model import Object
from stitchfs.testing._record import Record

_CHUNK = 2 * 2**20
_MAX_RANGES = 100


@dataclass(slots=True)
class _Range:
    """What is left to send of one range."""

    content: Content
    offset: int
    end: int
    record: Record
    fault: Fault | None = None
    fault_offset: int = 0


def read_object(call: Call) -> Iterator[bytes]:
    if (data := call.receive()) is None:
        raise invalid("The stream ended before its first message.")
    message = protos.ReadRequest.FromString(data)
    spec, reply = message.read_object_spec, protos.ReadResponse()
    ranges: dict[int, _Range] = {}  # by read_id, in the order of their next turns
    request = call.request("open_read", spec.bucket, spec.object_, protos.query(spec) | _query(message))
    with call.handling(request) as (record, fault):
        call.admit(request, spec.bucket)
        obj = _open(call, request, spec.read_handle.handle)
        _accept(call, request, obj, message, ranges, record, fault)
        reply.read_handle.handle = _new_handle(obj)
        if not spec.read_handle.handle:
            reply.metadata.CopyFrom(protos.describe(obj))
    yield from _send(call, reply, ranges)

    listening = True
    while listening or ranges:
        if not listening or (ranges and not call.has_message()):
            yield from _send(call, protos.ReadResponse(), ranges)
        elif (data := call.receive()) is None:
            listening = False
        else:
            message = protos.ReadRequest.FromString(data)
            request = call.request("read", spec.bucket, spec.object_, _query(message))
            with call.handling(request) as (record, fault):
                if message.HasField("read_object_spec"):
                    raise invalid("Only the first message of a stream may name the object.")
                current = call.service.store.bucket(request.bucket).find(request.name, obj.generation)
                _accept(call, request, current, message, ranges, record, fault)


def _query(message: Message) -> dict[str, str]:
    """What the log shows of a message: each range as offset+length."""
    spans = ",".join(f"{span.read_offset}+{span.read_length}" for span in message.read_ranges)
    return {"ranges": spans} if spans else {}


def _open(call: Call, request: Request, handle: bytes) -> Object:
    store = call.service.store
    bucket = store.bucket(request.bucket) if handle else store.enter(request, "objects.get", request.name)
    if bucket.zonal and not call.is_routed(request):
        raise status.redirect(protos.ReadRedirect(routing_token=call.routing_token(request)))
    if not handle:
        obj = bucket.find(request.name, request.number("generation"))
        rules.check_preconditions(request.query, obj)
        return obj
    kind, _, rest = handle.partition(b"/")
    generation = rest.partition(b"/")[0]
    if kind != b"read" or not generation.isdigit() or request.number("generation") not in (None, int(generation)):
        raise invalid("The read handle is not one of this object.")
    return bucket.find(request.name, int(generation))


def _new_handle(obj: Object) -> bytes:
    return b"read/%d/" % obj.generation + secrets.token_bytes(8)


def _accept(
    call: Call,
    request: Request,
    obj: Object,
    message: Message,
    ranges: dict[int, _Range],
    record: Record,
    fault: Fault | None,
) -> None:
    """Add a message's ranges to those outstanding. One bad range ends the stream."""
    if fault and fault.kind == "redirect":
        detail = protos.ReadRedirect(routing_token=call.reroute(request))
        detail.read_handle.handle = _new_handle(obj)
        raise status.redirect(detail)
    if len(message.read_ranges) > _MAX_RANGES:
        raise invalid(f"A message may hold at most {_MAX_RANGES} ranges.")
    size, added, errors = obj.content.size, [], protos.ReadError()
    for span in message.read_ranges:
        if span.read_id in ranges:
            raise invalid(f"The read_id {span.read_id} is already in use.")
        if span.read_offset > size or span.read_length < 0:
            error = errors.read_range_errors.add(read_id=span.read_id).status
            error.code, error.message = StatusCode.OUT_OF_RANGE.value[0], f"The object has {size} bytes."
            continue
        start = span.read_offset if span.read_offset >= 0 else max(size + span.read_offset, 0)
        ranges[span.read_id] = _Range(obj.content, start, min(start + (span.read_length or size), size), record)
        added.append(ranges[span.read_id])
    if errors.read_range_errors:
        raise status.DetailedError(416, "A range is outside the object.", errors)
    if fault and (fault.kind in ("flip", "cut") or (fault.kind == "stall" and fault.after is not None)):
        _place(fault, added)


def _place(fault: Fault, ranges: list[_Range]) -> None:
    """Give a fault to the range that holds its byte, counting through the ranges of one message."""
    total = sum(span.end - span.offset for span in ranges)
    at = total // 2 if fault.after is None else fault.after
    if fault.kind == "flip":
        at = max(min(at, total - 1), 0)
    elif fault.kind == "cut" and not total:
        raise ConnectionResetError
    for span in ranges:
        if at < span.end - span.offset:
            span.fault, span.fault_offset = fault, span.offset + at
            return
        at -= span.end - span.offset


def _send(call: Call, reply: Message, ranges: dict[int, _Range]) -> Iterator[bytes]:
    """Send one reply, with a chunk of each range in turn until it is full."""
    room, interruption = _CHUNK, None
    while ranges and room and not interruption:
        read_id = next(iter(ranges))
        span = ranges.pop(read_id)
        end = min(span.end, span.offset + room)
        fault = span.fault if span.fault_offset < end else None
        if fault:
            span.fault = None
            if fault.kind != "flip":
                end, interruption = span.fault_offset, fault
        data = span.content.read(span.offset, end)
        part = reply.object_data_ranges.add()
        part.checksummed_data.crc32c = crc32.iscsi(data)
        if fault and fault.kind == "flip":
            data = Content([data]).flipped(span.fault_offset - span.offset).read()
        part.checksummed_data.content = data
        part.read_range.read_id, part.read_range.read_offset = read_id, span.offset
        part.read_range.read_length = len(data)
        call.traffic.count_sent(span.record, len(data))
        span.offset, room = end, room - len(data)
        # A range that fills the reply ends in the next one, with an empty chunk.
        if end == span.end and room:
            part.range_end = True
        else:
            ranges[read_id] = span
    call.pace(_CHUNK - room)
    yield reply.SerializeToString()
    if interruption:
        if interruption.kind == "cut":
            raise ConnectionResetError
        call.stall(interruption.seconds)
