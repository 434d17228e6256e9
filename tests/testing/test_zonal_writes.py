from urllib.parse import quote

import pytest
from fastcrc import crc32
from google.cloud import _storage_v2 as stubs

from tests.testing.plain_grpc import PATH, creation, detail, fails

FENCED = "FAILED_PRECONDITION", "A different writer has become the exclusive writer"
FINALIZED = "FAILED_PRECONDITION", "already been finalized"


def test_a_create_destroys_the_old_object_at_open(emu, rpc):
    old = emu.put("bkt/k", b"old")
    with fails("FAILED_PRECONDITION"):
        rpc.create(if_generation_match=0)
    assert emu.get("bkt/k") == b"old"
    opened = rpc.create(if_generation_match=int(old["generation"])).opened
    assert emu.get("bkt/k") == b""
    assert opened.write_handle.handle
    assert not opened.resource.HasField("finalize_time")


def test_a_flush_is_silent_and_keeps_the_generation(emu, rpc):
    stream = rpc.create()
    stream.send(checksummed_data={"content": b"one"}, flush=True)
    assert stream.write(3, b"two", flush=False) == 3
    reply = stream.ask(flush=True, state_lookup=True)
    assert (reply.persisted_size, reply.persisted_data_checksums.crc32c) == (6, crc32.iscsi(b"onetwo"))
    assert emu.stat("bkt/k")["generation"] == str(stream.opened.resource.generation)


def test_unflushed_bytes_are_lost_even_by_a_half_close(emu, rpc):
    stream = rpc.create()
    stream.write(0, b"kept")
    stream.write(4, b"lost", flush=False)
    stream.half_close()
    assert [reply.persisted_size for reply in stream.call] == [4]
    resumed = rpc.resume(stream).opened
    assert (resumed.persisted_size, resumed.HasField("resource")) == (4, False)
    assert emu.get("bkt/k") == b"kept"


def test_old_bytes_are_persisted_unasked(emu, rpc):
    stream = rpc.create()
    assert stream.write(0, b"a", flush=False) == 0
    emu.advance(15)
    assert stream.write(1, b"b", flush=False) == 2


def test_overlap_is_skipped_and_a_gap_is_refused(emu, rpc):
    stream = rpc.create()
    stream.write(0, b"abc")
    assert stream.write(1, b"XXde") == 5
    with fails("OUT_OF_RANGE"):
        stream.write(6, b"g")
    assert emu.get("bkt/k") == b"abcde"


def test_a_takeover_fences_the_stream_and_its_handle(emu, api, rpc):
    first = rpc.create()
    assert api.patch("k", {"metadata": {"a": "b"}}).status == 200
    with fails("FAILED_PRECONDITION"):
        rpc.take_over(first, if_metageneration_match=1)
    assert first.write(0, b"one") == 3
    second = rpc.take_over(first)
    assert second.opened.resource.size == 3
    with fails(*FENCED):
        first.write(3, b"late")
    with fails(*FENCED):
        rpc.resume(first)
    second.write(3, b"two")
    assert emu.get("bkt/k") == b"onetwo"


def test_a_handle_is_no_lock(emu, rpc):
    first = rpc.create()
    second = rpc.resume(first, if_metageneration_match=99)
    second.write(0, b"BBBB", flush=False)
    assert (first.write(0, b"aa"), second.write(4, b"B"), first.write(2, b"aaa")) == (2, 5, 5)
    assert emu.get("bkt/k") == b"aaBBB"


def test_an_append_needs_a_generation_and_its_own_handle(rpc):
    stream, other = rpc.create(), rpc.create("other")
    for handle in (None, stream.opened.write_handle):
        with fails("INVALID_ARGUMENT", "generation' must be specified"):
            rpc.append(0, handle)
    with fails("INVALID_ARGUMENT", "handle"):
        rpc.append(stream.opened.resource.generation, other.opened.write_handle)


def test_finalizing_is_for_good_but_can_be_repeated(api, rpc):
    stream = rpc.create()
    assert "timeFinalized" not in api.stat("k").json
    resource = stream.ask(checksummed_data={"content": b"all"}, finish_write=True).resource
    assert (resource.size, resource.generation) == (3, stream.opened.resource.generation)
    assert api.stat("k").json["size"] == "3"
    assert api.stat("k").json.keys() & {"timeFinalized", "md5Hash"} == {"timeFinalized"}
    with fails("INVALID_ARGUMENT", "follow finish_write"):
        stream.ask(state_lookup=True)
    with fails(*FINALIZED):
        rpc.take_over(stream)
    with fails(*FINALIZED):
        rpc.resume(stream)
    assert rpc.resume(stream, first={"write_offset": 3, "finish_write": True}).opened.resource == resource


def test_checksums(emu, rpc):
    with fails("INVALID_ARGUMENT", "CRC32C"):
        rpc.create().write(0, b"data", crc32c=1)
    assert emu.get("bkt/k") == b""
    with fails("INVALID_ARGUMENT", "only with finish_write"):
        rpc.create().ask(object_checksums={"crc32c": 0}, state_lookup=True)
    with fails("INVALID_ARGUMENT", "CRC32C"):
        rpc.create().ask(checksummed_data={"content": b"data"}, object_checksums={"crc32c": 0}, finish_write=True)
    assert "timeFinalized" not in emu.stat("bkt/k")


def test_a_message_is_limited_to_4_mib(rpc):
    stream = rpc.create()
    assert stream.write(0, bytes(2**21)) == 2**21
    with fails("RESOURCE_EXHAUSTED", "larger than max"):
        stream.write(2**21, bytes(2**22))


def test_sizes_in_stats_and_listings_lag(emu, api, rpc):
    def sizes():
        stat = stubs.Object.deserialize(rpc.unary("GetObject", stubs.GetObjectRequest(bucket=PATH, object_="k")))
        return {stat.size, int(api.stat("k").json["size"]), int(api.list().json["items"][0]["size"])}

    stream = rpc.create()
    stream.write(0, b"one")
    assert sizes() == {0}
    assert (api.download("k").body, rpc.reader().opened.metadata.size, emu.stat("bkt/k")["size"]) == (b"one", 3, "3")
    emu.advance(60)
    stream.write(3, b"two")
    assert sizes() == {3}
    stream.half_close()
    list(stream.call)
    emu.advance(1)
    assert sizes() == {6}


def test_creates_and_takeovers_count_against_the_rate(emu, rpc):
    emu.write_interval = 100
    stream = rpc.create()
    assert rpc.resume(stream).write(0, b"a") == 1
    for again in (rpc.create, lambda: rpc.take_over(stream)):
        with fails("RESOURCE_EXHAUSTED", "rate limit"):
            again()
    emu.advance(100)
    rpc.take_over(stream)
    with fails("RESOURCE_EXHAUSTED"):
        rpc.take_over(stream)


def test_a_first_write_is_redirected_until_it_brings_the_token(emu, rpc):
    with fails("ABORTED") as raised:
        rpc.stream("Write").ask(**creation())
    redirect = detail(raised.value, "BidiWriteObjectRedirectedError")
    assert not redirect.HasField("write_handle")
    with fails("ABORTED"):
        rpc.stream("Write", f"bucket={PATH}&routing_token={quote(redirect.routing_token)}").ask(**creation())
    assert emu.names("bkt") == []
    rpc.stream("Write", f"bucket={PATH}&appendable=true&routing_token={redirect.routing_token}").ask(**creation())
    assert rpc.stream("Write").ask(**creation()).resource.name == "k"


@pytest.mark.parametrize("routing", [None, "bucket=bkt", f"bucket={PATH}2"])
def test_the_routing_header_is_required(rpc, routing):
    with fails("INVALID_ARGUMENT", "x-goog-request-params"):
        rpc.stream("Write", routing).ask(**creation())
    with fails("INVALID_ARGUMENT", "x-goog-request-params"):
        rpc.stream("Read", routing).ask(read_object_spec={"bucket": PATH, "object_": "k"})


def test_a_moved_object_stays_appendable_and_loses_its_writer(emu, api, rpc):
    stream = rpc.create("a")
    stream.write(0, b"one")
    move = {"bucket": PATH, "source_object": "a", "destination_object": "b"}
    with fails("FAILED_PRECONDITION"):
        rpc.unary("MoveObject", stubs.MoveObjectRequest(**move, if_source_generation_match=1))
    rpc.unary("MoveObject", stubs.MoveObjectRequest(**move, if_generation_match=0))
    with fails("NOT_FOUND"):
        stream.write(3, b"late")
    rpc.append(int(api.move("b", "k").json["generation"])).write(3, b"two")
    assert emu.get("bkt/k") == b"onetwo"


def test_a_writer_fails_once_its_object_is_replaced_or_deleted(api, rpc):
    first, second = rpc.create(), rpc.create()
    with fails(*FENCED):
        first.write(0, b"a")
    assert api.delete("k").status == 204
    with fails("NOT_FOUND"):
        second.write(0, b"a")


def test_other_kinds_of_write_are_refused(emu, api, rpc):
    emu.put("bkt/a", b"data")
    assert api.upload("k").message == "This bucket requires appendable objects."
    assert api.rewrite("a", "k").message == "Rapid storage class objects do not support rewrite"
    resumable = api.request("POST", "/upload/storage/v1/b/bkt/o", uploadType="resumable", name="k")
    assert resumable.message == "Zonal buckets are incompatible with resumable upload"
    assert api.patch("a", {"temporaryHold": True}).status == 400
    with fails("INVALID_ARGUMENT", "requires appendable objects"):
        rpc.create(appendable=False)
    for method in ("WriteObject", "StartResumableWrite", "ComposeObject", "RewriteObject"):
        with fails("INVALID_ARGUMENT"):
            rpc.unary(method, getattr(stubs, f"{method}Request")())
    assert emu.names("bkt") == ["a"]


def test_an_ordinary_bucket_has_no_appendable_objects(emu, rpc, rebuild):
    rebuild()
    with fails("INVALID_ARGUMENT", "appendable"):
        rpc.create()
    with pytest.raises(ValueError, match="zonal"):
        emu.put("bkt/k", b"", finalized=False)


def test_permissions(emu, rpc):
    emu.grant("creator", "storage.objects.create", prefix="k")
    with fails("UNAUTHENTICATED"):
        rpc.create()
    rpc.bearer = "creator"
    stream = rpc.create()
    assert rpc.resume(stream).write(0, b"a") == 1
    for attempt in (rpc.create, rpc.reader, lambda: rpc.create("other"), lambda: rpc.take_over(stream)):
        with fails("PERMISSION_DENIED"):
            attempt()
