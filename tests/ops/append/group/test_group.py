"""`append_mode="group"` through HTTP. Filesystems with different timeouts share nothing, as processes would not."""

import base64
import hashlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from stitchfs import UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import connect, ops, python, temporaries

_timeouts = itertools.count(600)


def writer(speed=10, **options):
    return connect(speed=speed, **{"append_mode": "group", "timeout": next(_timeouts), **options})


def digest(text, digits):
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def enqueue(server, origin, number, data):
    """What a writer leaves that is killed as it waits."""
    key = f".stitchfs-tmp/{digest(f'{origin}:f', 20)}{number:012x}"
    server.put(f"bkt/{key}", data)
    return key


def record(server):
    return server.stat("bkt/f")["metadata"]["stitchfs-queue"]


@pytest.fixture
def origin(server):
    return server.put("bkt/f", b"0", contentType="text/x-log", metadata={"k": "v"})["generation"]


def test_a_writer_alone_makes_two_more_requests_than_compose(server, origin):
    fs = writer(speed=1)
    fs.append("bkt/f", b"1")
    assert ops(server) == ["stat", "start_upload", "upload_chunk", "list", "compose", "delete"]
    assert (server.get("bkt/f"), server.names("bkt"), fs.metrics["appends_by_compose"]) == (b"01", ["f"], 1)
    assert (fs.info("bkt/f")["contentType"], fs.info("bkt/f")["metadata"]) == ("text/x-log", {"k": "v"})


def test_the_variable_and_the_flag_choose_it(server, origin, monkeypatch, tmp_path):
    (tmp_path / "two").write_bytes(b"2")
    command = "import runpy; runpy.run_module('stitchfs', run_name='__main__')"
    python(command, "cp", "--append", "--append-mode", "group", tmp_path / "two", "gs://bkt/f")
    monkeypatch.setenv("GCS_APPEND_MODE", "Group\r")
    connect().append("bkt/f", b"3")
    assert (server.get("bkt/f"), server.stat("bkt/f")["metadata"]["stitchfs-commits"].count(":g")) == (b"023", 2)


@pytest.mark.parametrize("exists", [True, False])
def test_forty_writers_under_the_write_limit_share_commits(server, exists):
    server.write_interval, server.page_size = 1, 25
    if exists:
        server.put("bkt/f", b"")
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda number: writer(speed=1).append("bkt/f", b"%d\n" % number), range(40)))
    assert sorted(map(int, server.get("bkt/f").split())) == list(range(40))
    assert server.stat("bkt/f")["metadata"]["stitchfs-commits"].count(":") <= 10
    assert temporaries(server) == []


def test_who_loses_the_race_to_create_and_gets_429_joins_the_queue(server):
    server.before("upload", lambda: server.put("bkt/f", b"0"))
    server.inject(Fault("status", op="upload", status=429))
    writer(speed=1).append("bkt/f", b"1")
    assert [request.status for request in server.requests if request.op == "upload"] == [429]
    assert (server.get("bkt/f"), temporaries(server)) == (b"01", [])


def test_a_busy_name_that_holds_no_object_is_still_created(server):
    server.inject(Fault("status", op="upload", status=429, times=3))
    writer().append("bkt/f", b"1")
    assert [request.status for request in server.requests if request.op == "upload"] == [429, 429, 429, 200]
    assert server.get("bkt/f") == b"1"


def test_a_create_whose_reply_was_lost_is_not_queued_again_after_a_429(server):
    server.inject(Fault("drop_reply", op="upload"))
    server.inject(Fault("status", op="upload", status=429))
    writer().append("bkt/f", b"1")
    assert {"drop_reply", "status"} <= {request.fault for request in server.requests}
    assert server.get("bkt/f") == b"1"


def test_killed_writers_hold_nobody_up_and_sweep_removes_their_tails(fs, server, origin):
    keys = [enqueue(server, origin, 99 - number, b"%d," % number) for number in range(70)]
    writer().append("bkt/f", b"a")
    writer().append("bkt/f", b"b")
    expected = b"0" + b"".join(b"%d," % number for number in range(70)) + b"ab"
    assert (server.get("bkt/f"), fs.find("bkt")) == (expected, ["bkt/f"])
    assert fs.sweep("bkt") == []
    assert fs.sweep("bkt", older_than=0) == sorted(f"bkt/{key}" for key in keys)
    writer().append("bkt/f", b"c")
    assert (server.get("bkt/f"), len(record(server)) < 70) == (expected + b"c", True)


def test_a_short_timeout_is_enough_to_lead_a_queue_of_dead_writers(server, origin):
    for number in range(64):
        enqueue(server, origin, number, b"x")
    writer(speed=2, timeout=5).append("bkt/f", b"a")
    assert server.get("bkt/f") == b"0" + b"x" * 64 + b"a"


def test_a_record_that_dead_writers_have_filled_is_cleared(server, origin):
    for number in range(450):
        enqueue(server, origin, number, b"x")
    writer().append("bkt/f", b"a")
    assert server.get("bkt/f") == b"0" + b"x" * 450 + b"a"
    assert len(temporaries(server)) < 100


def test_a_swept_tail_is_never_taken_for_merged(fs, server, origin):
    server.before("list", lambda: fs.sweep("bkt", older_than=0))
    with pytest.raises(UnknownOutcomeError, match=r"deleted from it.*gs://bkt/f"):
        writer().append("bkt/f", b"1")
    assert server.get("bkt/f") == b"0"


def test_what_the_old_object_took_does_not_reach_the_one_that_overwrote_it(server, origin):
    enqueue(server, origin, 1, b"dead")
    with writer().open("bkt/f", "ab") as file:
        file.write(b"a")
        file.sync()
        assert server.get("bkt/f") == b"0deada"
        server.put("bkt/f", b"new")
        file.write(b"b")
    assert server.get("bkt/f") == b"newb"


def test_an_overwrite_while_the_tail_waits_is_not_guessed_at(server, origin):
    server.before("compose", lambda: server.put("bkt/f", b"new"))
    with pytest.raises(UnknownOutcomeError, match="replaced or deleted"):
        writer().append("bkt/f", b"1")
    assert (server.get("bkt/f"), temporaries(server)) == (b"new", [])


@pytest.mark.parametrize("has_a_record", [False, True])
@pytest.mark.parametrize("rival", [{"append_mode": "rewrite"}, {"append_mode": "compose"}, {"temp_prefix": "other/"}])
def test_other_writers_may_get_there_first(server, origin, rival, has_a_record):
    fs = writer()
    fs.append("bkt/f", b"1", append_mode="group" if has_a_record else "rewrite")
    server.before("compose", lambda: writer(**rival).append("bkt/f", b"r"))
    fs.append("bkt/f", b"2")
    assert (server.get("bkt/f"), temporaries(server)) == (b"01r2", [])


def test_a_rival_that_appends_whenever_the_queue_is_listed_does_not_starve_it(server, origin):
    def interfere():
        writer(append_mode="rewrite").append("bkt/f", b"r")
        server.before("list", interfere)

    server.before("list", interfere)
    writer().append("bkt/f", b"1")
    assert server.get("bkt/f") == b"0rr1"


@pytest.mark.parametrize("op", ["start_upload", "upload_chunk", "list", "compose", "delete"])
@pytest.mark.parametrize("kind", ["drop_reply", "reset"])
def test_any_request_can_go_unanswered(server, origin, op, kind):
    enqueue(server, origin, 1, b"d")
    server.inject(Fault(kind, op=op if op != "delete" else "batch", times=2))
    writer().append("bkt/f", b"1")
    assert (server.get("bkt/f"), kind in [request.fault for request in server.requests]) == (b"0d1", True)


@pytest.mark.parametrize("kind", ["flip", "expire"])
def test_a_tail_that_did_not_arrive_is_sent_again(server, origin, kind):
    server.inject(Fault(kind, op="upload_chunk"))
    writer().append("bkt/f", b"1")
    assert (server.get("bkt/f"), ops(server).count("start_upload")) == (b"01", 2)


@pytest.mark.parametrize("again", [True, False])
def test_a_writer_that_gives_up_says_so_and_can_sync_again_or_withdraw(server, origin, again):
    server.inject(Fault("status", op="compose", status=403))
    file = writer().open("bkt/f", "ab")
    file.write(b"1")
    with pytest.raises(UnknownOutcomeError, match=r"may still be appended.*HTTP 403"):
        file.sync()
    file.close() if again else file.discard()
    writer().append("bkt/f", b"2")
    assert (server.get("bkt/f"), temporaries(server)) == (b"012" if again else b"02", [])


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        ({"content_type": "text/x-log", "metadata": {"k": "v"}}, "group"),
        ({"content_type": "text/plain"}, "compose"),
        ({"metadata": {"k": "other"}}, "compose"),
        ({"acl": "private"}, "compose"),
    ],
)
def test_an_append_that_sets_fields_makes_its_own_commit(server, origin, options, strategy):
    writer().append("bkt/f", b"1", **options)
    assert (server.get("bkt/f"), "list" in ops(server)) == (b"01", strategy == "group")


def test_class_and_key_carry_over(server, caplog):
    key = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
    origin = server.put("bkt/f", b"0", storageClass="NEARLINE", kmsKeyName=key)["generation"]
    enqueue(server, origin, 1, b"of another class")
    writer().append("bkt/f", b"1")
    stored = server.stat("bkt/f")
    assert (server.get("bkt/f"), stored["storageClass"], key in stored["kmsKeyName"]) == (b"01", "NEARLINE", True)
    assert caplog.messages == []


def test_writers_share_commits_under_a_customer_supplied_key(server):
    key = base64.b64encode(bytes(32)).decode()
    (fs := writer(encryption_key=key)).pipe("bkt/f", b"0")
    enqueue(server, server.stat("bkt/f")["generation"], 1, b"under no key")
    server.before("list", lambda: writer(encryption_key=key).append("bkt/f", b"2"))
    fs.append("bkt/f", b"1")
    assert (fs.cat("bkt/f"), "customerEncryption" in server.stat("bkt/f")) == (b"012", True)


def test_metadata_that_leaves_no_room_for_a_record(server):
    server.put("bkt/f", b"0", metadata={"k": "v" * 8100})
    writer().append("bkt/f", b"1")
    assert server.get("bkt/f") == b"01"


class TestStoredFormat:
    def test_the_record_and_the_names_of_tails(self, server):
        text = f"17:{digest('f', 8)}:{digest('', 8)} 1700000000:000000000001,000000000002"
        server.put("bkt/f", b"0", metadata={"stitchfs-queue": text})
        enqueue(server, 17, 2, b"merged")
        enqueue(server, 17, 3, b"pending")
        writer().append("bkt/f", b"!")
        assert server.get("bkt/f") == b"0pending!"
        assert re.fullmatch(text[:20] + r" 1700000000:000000000002 \d{10}:000000000003,[0-9a-f]{12}", record(server))

    def test_a_record_of_another_shape_is_carried_along(self, server):
        server.put("bkt/f", b"0", metadata={"stitchfs-queue": "from a later release"})
        writer().append("bkt/f", b"1")
        assert (server.get("bkt/f"), record(server)) == (b"01", "from a later release")

    def test_a_copy_begins_a_record_of_its_own(self, server, origin):
        (fs := writer()).append("bkt/f", b"1")
        requests.post(f"{server.url}/storage/v1/b/bkt/o/f/copyTo/b/bkt/o/g", json={}).raise_for_status()
        copied = server.stat("bkt/g")
        fs.append("bkt/g", b"2")
        assert copied["metadata"]["stitchfs-queue"] == record(server)
        assert server.stat("bkt/g")["metadata"]["stitchfs-queue"].startswith(f"{copied['generation']}:")

    def test_the_key_is_reserved(self, fs):
        with pytest.raises(ValueError, match="reserved"):
            fs.pipe("bkt/f", b"", metadata={"stitchfs-queue": "mine"})
