import time

import pytest
from fastcrc import crc32

from stitchfs.testing import Fault
from tests.testing.plain_grpc import detail, fails


def fired(emu):
    return [(record.op, record.fault) for record in emu.requests if record.fault]


@pytest.mark.parametrize(
    ("fault", "code", "stored"),
    [
        ({"kind": "status"}, "UNAVAILABLE", b""),
        ({"kind": "status", "status": 429}, "RESOURCE_EXHAUSTED", b""),
        ({"kind": "reset"}, "UNAVAILABLE", b""),
        ({"kind": "drop_reply"}, "UNAVAILABLE", b"abcdef"),
        ({"kind": "cut"}, "UNAVAILABLE", b"abcdef"),
        ({"kind": "partial"}, "UNAVAILABLE", b"abcd"),
        ({"kind": "flip"}, "INVALID_ARGUMENT", b""),
        ({"kind": "redirect"}, "ABORTED", b""),
    ],
)
def test_a_fault_on_a_write(emu, rpc, fault, code, stored):
    emu.inject(Fault(op="write", name="k", skip=1, **fault))
    stream = rpc.create()
    stream.write(0, b"ab", flush=False)
    with fails(code):
        stream.write(2, b"cdef", crc32c=crc32.iscsi(b"cdef"))
    assert (emu.get("bkt/k"), fired(emu)) == (stored, [("write", fault["kind"])])
    assert rpc.resume(stream).opened.persisted_size == len(stored)


def test_a_flip_without_a_checksum_is_stored(emu, rpc):
    emu.inject(Fault("flip", after=0))
    rpc.create().write(0, b"bb")
    assert emu.get("bkt/k") == b"cb"


def test_lost_replies_to_a_create_and_to_finalizing(emu, rpc):
    rpc.create("routed")
    emu.inject(Fault("drop_reply", op="open_write"))
    emu.inject(Fault("drop_reply", op="finish_write"))
    with fails("UNAVAILABLE"):
        rpc.create()
    with fails("UNAVAILABLE"):
        rpc.append(int(emu.stat("bkt/k")["generation"])).ask(finish_write=True)
    assert "timeFinalized" in emu.stat("bkt/k")


def test_a_redirect_carries_a_handle_that_resumes(emu, rpc):
    emu.inject(Fault("redirect", op="write"))
    with fails("ABORTED") as raised:
        rpc.create().write(0, b"a")
    redirect = detail(raised.value, "BidiWriteObjectRedirectedError")
    assert rpc.append(redirect.generation, redirect.write_handle).write(0, b"a") == 1


@pytest.mark.parametrize(
    ("kind", "code", "received"),
    [("cut", "UNAVAILABLE", b"012"), ("drop_reply", "UNAVAILABLE", b""), ("redirect", "ABORTED", b"")],
)
def test_a_fault_ends_a_read(emu, rpc, kind, code, received):
    emu.put("bkt/k", b"0123456789")
    emu.inject(Fault(kind, op="read", after=3))
    parts = []
    with fails(code):
        parts.extend(rpc.reader().parts((0, 0)))
    assert (b"".join(part.checksummed_data.content for part in parts), fired(emu)) == (received, [("read", kind)])


def test_a_flipped_read_keeps_the_true_checksum(emu, rpc):
    emu.put("bkt/k", b"bbbb")
    emu.inject(Fault("flip", after=3))
    chunks = [part.checksummed_data for part in rpc.reader().parts((0, 2), (2, 2))]
    assert [(chunk.content, chunk.crc32c) for chunk in chunks] == [
        (data, crc32.iscsi(b"bb")) for data in (b"bb", b"bc")
    ]


def test_stalls(emu, rpc):
    emu.inject(Fault("stall", op="write", seconds=0.01))
    emu.inject(Fault("stall", op="read", after=1))
    assert rpc.create().write(0, b"data") == 4
    [part] = next(rpc.reader().parts((0, 0))).checksummed_data.content
    assert (part, fired(emu)) == (ord("d"), [("write", "stall"), ("read", "stall")])
    emu.stop()  # which must not wait for the stalled stream


def test_a_callback_stages_a_takeover(emu, rpc):
    stream = rpc.create()
    emu.before("write", lambda: rpc.take_over(stream))
    with fails("FAILED_PRECONDITION"):
        stream.write(0, b"a")


def test_messages_are_delayed_and_logged(emu, rpc):
    rpc.bearer = "token"
    stream, reader = rpc.create(), rpc.reader()
    emu.requests.clear()
    emu.latency, start = 0.05, time.monotonic()
    stream.write(0, b"data")
    reader.read((1, 2))
    assert time.monotonic() - start >= 0.1
    write, read = emu.requests
    assert (write.op, write.method, write.bucket, write.name, write.status) == ("write", "GRPC", "bkt", "k", 200)
    assert (write.bytes_in, write.query["flush"], write.headers["Authorization"]) == (4, "true", "Bearer token")
    assert (read.op, read.query, read.bytes_out) == ("read", {"ranges": "1+2"}, 2)
