import random

import pytest
from fastcrc import crc32
from grpc import StatusCode

from tests.testing.plain_grpc import PATH, detail, fails


def test_ranges(emu, rpc):
    emu.put("bkt/k", b"0123456789")
    spans = {(2, 3): b"234", (7, 0): b"789", (-2, 0): b"89", (-99, 2): b"01", (8, 99): b"89", (10, 1): b""}
    assert rpc.reader().read(*spans) == list(spans.values())


def test_long_ranges_interleave_in_checked_chunks(emu, rpc):
    data = random.Random(0).randbytes(4 * 2**20)
    emu.put("bkt/k", data)
    parts = list(rpc.reader().parts((0, 0), (1, 0)))
    assert [part.read_range.read_id for part in parts[:3]] == [0, 1, 0]
    sizes = [part.read_range.read_length for part in parts]
    assert (min(sizes), max(sizes), sum(sizes)) == (0, 2**21, 2 * len(data) - 1)
    for part in parts:
        expected = data[part.read_range.read_offset :][: part.read_range.read_length]
        assert (part.checksummed_data.content, part.checksummed_data.crc32c) == (expected, crc32.iscsi(expected))


@pytest.mark.parametrize("bad", [(5, 1), (0, -1)])
def test_one_bad_range_ends_the_stream(emu, rpc, bad):
    emu.put("bkt/k", b"data")
    with fails("OUT_OF_RANGE") as raised:
        rpc.reader().read((0, 1), bad)
    [error] = detail(raised.value, "BidiReadObjectError").read_range_errors
    assert (error.read_id, error.status.code) == (1, StatusCode.OUT_OF_RANGE.value[0])


def test_malformed_messages(emu, rpc):
    emu.put("bkt/k", b"data")
    assert rpc.reader().read(*[(0, 1)] * 100) == [b"d"] * 100
    with fails("INVALID_ARGUMENT", "100 ranges"):
        rpc.reader().read(*[(0, 1)] * 101)
    with fails("INVALID_ARGUMENT", "already in use"):
        rpc.reader().ask(read_ranges=[{"read_id": 1}, {"read_id": 1}])
    with fails("INVALID_ARGUMENT", "first message"):
        rpc.reader().ask(read_object_spec={"bucket": PATH, "object_": "k"})


def test_opening_checks_the_object(emu, rpc):
    with fails("NOT_FOUND"):
        rpc.reader()
    emu.put("bkt/k", b"data")
    with fails("NOT_FOUND"):
        rpc.reader(generation=1)
    with fails("FAILED_PRECONDITION"):
        rpc.reader(if_generation_match=1)


def test_a_handle_skips_the_checks_and_the_metadata(emu, rpc):
    emu.put("bkt/k", b"data")
    handle = rpc.reader().opened.read_handle
    emu.grant(None, "storage.objects.list")
    stream = rpc.reader(read_handle=handle, if_metageneration_match=99)
    assert not stream.opened.HasField("metadata")
    assert stream.read((0, 0)) == [b"data"]


def test_a_stream_sees_later_flushes_but_not_a_replacement(emu, rpc):
    writer = rpc.append(int(emu.put("bkt/k", b"one", finalized=False)["generation"]))
    reader = rpc.reader()
    writer.write(3, b"two", flush=False)
    assert reader.read((3, 0)) == [b""]
    writer.write(6, b"")
    assert reader.read((3, 0)) == [b"two"]
    rpc.create()
    with fails("NOT_FOUND"):
        reader.read((0, 1))


def test_a_half_close_still_delivers_the_ranges(emu, rpc):
    emu.put("bkt/k", bytes(5 * 2**20))
    stream = rpc.reader()
    stream.request((0, 0))
    stream.half_close()
    assert sum(part.read_range.read_length for reply in stream.call for part in reply.object_data_ranges) == 5 * 2**20
