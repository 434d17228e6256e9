import http.client
import multiprocessing
import threading
import time

import pytest

from stitchfs.testing import Fault
from tests.testing.plain_http import BUCKET, QUANTUM, crc32c, object_path

DATA = bytes(range(256)) * 4096
MEDIA = object_path("k") + "?alt=media"


def test_status_is_chosen_by_op_name_skip_and_times(api, emu):
    emu.inject(Fault("status", op="upload", name="logs/*", skip=1, times=2, status=429))
    assert api.stat("logs/0").status == 404
    assert api.upload("other").status == 200
    assert [api.upload(f"logs/{n}").status for n in range(4)] == [200, 429, 429, 200]
    assert emu.names(BUCKET) == ["logs/0", "logs/3", "other"]
    assert [record.fault for record in emu.requests[2:]] == [None, "status", "status", None]


def test_only_the_first_matching_fault_applies(api, emu):
    emu.inject(Fault("flip"))
    emu.inject(Fault("status", status=500))
    emu.inject(Fault("status", times=None))
    assert [api.list().status for _ in range(3)] == [500, 503, 503]
    emu.clear_faults()
    assert api.list().status == 200


def test_probability_is_seeded(api, emu, rebuild):
    def run():
        rebuild()
        emu.inject(Fault("status", times=None, probability=0.5))
        return [api.list().status for _ in range(20)]

    first = run()
    assert set(first) == {200, 503}
    assert run() == first


@pytest.mark.parametrize(("kind", "names", "status"), [("reset", [], 0), ("drop_reply", ["k"], 200)])
def test_lost_connections(api, emu, kind, names, status):
    emu.inject(Fault(kind))
    with pytest.raises(ConnectionResetError):
        api.upload("k")
    assert (emu.names(BUCKET), emu.requests[0].status) == (names, status)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_connection_is_lost_even_while_a_forked_child_holds_its_socket(api, emu):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    emu.before("list", child.start)
    emu.inject(Fault("drop_reply"))
    try:
        with pytest.raises(ConnectionResetError):
            api.list()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize(("after", "received"), [(None, len(DATA) // 2), (0, 0), (7, 7)])
def test_cut(api, emu, after, received):
    emu.put("bkt/k", DATA)
    emu.inject(Fault("cut", after=after))
    with pytest.raises(http.client.IncompleteRead) as caught:
        api.download("k")
    assert caught.value.partial == DATA[:received]
    assert emu.requests[0].bytes_out == received


def test_flip(api, emu):
    emu.inject(Fault("flip", times=3, after=1))
    assert api.multipart({"name": "k", "crc32c": crc32c(b"aaa")}, b"aaa").status == 400
    assert api.resumable("k", b"aaa").status == 200
    assert emu.get("bkt/k") == b"a`a"
    emu.put("bkt/k", b"ccc")
    answer = api.download("k")
    assert (answer.body, emu.get("bkt/k")) == (b"cbc", b"ccc")
    assert crc32c(b"ccc") in answer.headers["x-goog-hash"]


def test_partial(api, emu):
    emu.inject(Fault("partial", times=3))
    session, size = api.start("k"), len(DATA)
    for offset, kept in [(0, 2 * QUANTUM), (2 * QUANTUM, 3 * QUANTUM), (3 * QUANTUM, 3 * QUANTUM)]:
        answer = api.chunk(session, offset, DATA[offset:], size)
        assert (answer.status, answer.headers["Range"]) == (308, f"bytes=0-{kept - 1}")
    assert api.chunk(session, kept, DATA[kept:], size).status == 200
    assert emu.get("bkt/k") == DATA


def test_expire(api, emu):
    emu.inject(Fault("expire"))
    session = api.start("k")
    assert [api.chunk(session, 0, b"z", 1).status for _ in range(2)] == [410, 410]
    assert api.resumable("k").status == 200


def test_stall_has_no_effect_and_holds_up_no_one_else(api, emu):
    emu.inject(Fault("stall"))
    with pytest.raises(TimeoutError):
        api.upload("k", timeout=0.2)
    assert api.stat("k").status == 404


def test_a_delayed_request_lands_after_its_client_has_left(api, emu):
    emu.inject(Fault("stall", op="upload", seconds=0.1))
    handled = threading.Event()
    emu.before("upload", handled.set)
    api.send("POST", "/upload/storage/v1/b/bkt/o?uploadType=media&name=k", b"late").close()
    assert handled.wait(10)
    assert any(api.download("k").body == b"late" for _ in range(1000))


def test_stall_mid_body(api, emu):
    emu.put("bkt/k", DATA)
    emu.inject(Fault("stall", after=100))
    emu.inject(Fault("stall", after=100, seconds=0.01))
    connection = api.send("GET", MEDIA)
    response = connection.getresponse()
    assert response.read(100) == DATA[:100]
    connection.sock.settimeout(0.1)
    with pytest.raises(TimeoutError):
        response.read(1)
    connection.close()
    assert api.download("k").body == DATA


def test_stop_drops_stalled_and_unread_replies(api, emu):
    emu.put("bkt/k", DATA * 32)
    emu.inject(Fault("stall", after=1, seconds=3600))
    connections = [api.send("GET", MEDIA) for _ in range(2)]
    responses = [connection.getresponse() for connection in connections]
    emu.stop()
    for connection, response in zip(connections, responses, strict=True):
        with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
            response.read()
        connection.close()


def test_status_faults_hit_the_calls_of_a_batch(api, emu):
    for name in "ab":
        emu.put(f"bkt/{name}", b"")
    emu.inject(Fault("status", op="delete", name="b"))
    assert b"HTTP/1.1 503" in api.batch([f"DELETE {object_path(name)}" for name in "ab"]).body
    assert emu.names(BUCKET) == ["b"]


def test_before_stages_a_race_and_may_make_requests(api, emu):
    emu.before("upload", lambda: api.upload("b", b"theirs"), skip=1)
    assert [api.upload(name, ifGenerationMatch=0).status for name in "abc"] == [200, 412, 200]
    assert emu.get("bkt/b") == b"theirs"


def test_a_failed_callback_is_raised_by_stop(api, emu):
    emu.before("list", lambda: 1 / 0)
    api.list()
    with pytest.raises(ZeroDivisionError):
        emu.stop()


@pytest.mark.parametrize(
    "arguments", [{"kind": "explode"}, {"op": "uplaod"}, {"probability": 2}, {"skip": -1}, {"status": 5}]
)
def test_a_mistyped_fault_is_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Fault(**{"kind": "status", **arguments})
