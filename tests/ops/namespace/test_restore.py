"""`restore`, from soft delete and from noncurrent versions."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import connect, ops

KINDS = {
    "ordinary": {},
    "versioned": {"versioning": {"enabled": True}},
    "only versioned": {"versioning": {"enabled": True}, "softDeletePolicy": {"retentionDurationSeconds": "0"}},
    "hierarchical": {
        "hierarchicalNamespace": {"enabled": True},
        "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}},
    },
}


@pytest.fixture(params=KINDS)
def op(server, request):
    """Makes the bucket `old`, and gives the request that restores an object there."""
    server.create_bucket("old", **KINDS[request.param])
    return "rewrite" if "versioned" in request.param else "restore"


def contents(server, bucket="old"):
    return {name: server.get(f"{bucket}/{name}") for name in server.names(bucket)}


def put_and_delete(server, *paths):
    for path in paths:
        server.put(path, path.encode())
        server.delete(path)


def test_a_whole_rm_r_comes_back(server, fs, op):
    server.page_size = 2
    for name in ["d/a", "d/a", "d/a", "d/empty/", "d/s/[x] #1?", "d/s/t/é", "d_$folder$"]:
        server.put(f"old/{name}", b"" if name[-1] in "/$" else str(len(server.requests)).encode() + name.encode())
        fs.exists("old/d/a")
    server.put("old/d/typed", b"t", contentType="text/csv", metadata={"k": "v"})
    put_and_delete(server, "old/d2/other", "old/d.txt")
    before = contents(server)
    server.put(f"old/d/.stitchfs-tmp/{'0' * 32}", b"stranded")
    fs.rm("old/d", recursive=True)
    assert contents(server) == {}

    assert fs.restore("gs://old/d") == sorted(f"old/{name}" for name in before)
    assert contents(server) == before
    assert (fs.info("old/d/typed")["contentType"], fs.info("old/d/typed")["metadata"]) == ("text/csv", {"k": "v"})
    assert fs.restore("old/d") == []


def test_temporaries_are_never_restored(server, fs):
    put_and_delete(server, f"bkt/.stitchfs-tmp/{'0' * 32}", "bkt/a")

    assert fs.restore("bkt") == ["bkt/a"]
    with pytest.raises(FileNotFoundError):
        fs.restore("bkt/.stitchfs-tmp")


def test_a_live_object_is_replaced_only_on_request(server, fs, op):
    server.put("old/d/a", b"first")
    server.put("old/d/a", b"second")

    assert fs.restore("old/d") == []
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fs.restore("old/d/a")
    assert op not in ops(server)
    assert fs.restore(["old/d", "old/d/a"], overwrite=True) == ["old/d/a"]
    assert contents(server) == {"d/a": b"first"}


def test_an_object_that_comes_after_the_listing_stays(server, fs, op):
    put_and_delete(server, "old/d/a")
    server.before(op, lambda: server.put("old/d/a", b"newcomer"))
    assert fs.restore("old/d") == []

    server.before(op, lambda: server.put("old/d/a", b"later still"))
    with pytest.raises(ConflictError):
        fs.restore("old/d", overwrite=True)
    assert contents(server) == {"d/a": b"later still"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("kind", ["drop_reply", "reset"])
def test_a_lost_reply_restores_once(server, op, kind, overwrite):
    server.put("old/a", b"wanted")
    server.put("old/a", b"mistake") if overwrite else server.delete("old/a")
    server.inject(Fault(kind, op))

    assert connect(speed=50).restore("old/a", overwrite=overwrite) == ["old/a"]
    assert any(request.fault for request in server.requests)
    assert [each.event for each in server.notifications].count("OBJECT_FINALIZE") == 1
    assert contents(server) == {"a": b"wanted"}


def test_a_lost_reply_and_then_another_writer_is_an_unknown_outcome(server, op):
    put_and_delete(server, "old/a")
    server.inject(Fault("drop_reply", op))
    server.before(op, lambda: server.put("old/a", b"theirs"), skip=1)

    with pytest.raises(UnknownOutcomeError):
        connect(speed=50).restore("old/a")
    assert contents(server) == {"a": b"theirs"}


def test_one_generation_can_be_named(server, fs, op):
    first = server.put("old/a", b"first")["generation"]
    server.put("old/a", b"second")
    live = server.put("old/a", b"third")["generation"]

    with pytest.raises(FileExistsError):
        fs.restore(f"old/a#{first}")
    with pytest.raises(FileNotFoundError, match="nothing to restore"):
        fs.restore(f"old/a#{live}", overwrite=True)
    assert fs.restore(f"old/a#{first}", overwrite=True) == ["old/a"]
    assert contents(server) == {"a": b"first"}


def test_the_newest_generation_wins_wherever_it_is_kept(server, fs):
    server.create_bucket("old", **KINDS["versioned"])
    generations = {name: [server.put(f"old/{name}", data)["generation"] for data in (b"1", b"2")] for name in "ab"}
    fs.rm(["old/a", "old/b"])
    fs.rm_file("old/a", generation=generations["a"][0])
    fs.rm_file("old/b", generation=generations["b"][1])

    fs.restore("old")
    assert contents(server) == {"a": b"2", "b": b"2"}


@pytest.mark.parametrize(
    ("pattern", "recursive", "expected"),
    [
        ("*.txt", False, "a.txt"),
        ("**.txt", False, "a.txt d/b.txt d/e/c.txt r1/x.txt r[1]/x.txt"),
        ("*/*.txt", False, "d/b.txt r1/x.txt r[1]/x.txt"),
        ("d/**", False, "d/b.txt d/e/ d/e/c.txt"),
        ("d/*", False, "d/b.txt"),
        ("d/*", True, "d/b.txt d/e/ d/e/c.txt"),
        ("d/*/", True, "d/e/ d/e/c.txt"),
        ("f[1]", False, "f[1]"),
        ("f[12]", False, "f1"),
        ("r[1]", False, "r[1]/x.txt"),
        ("r[1]/*", False, "r[1]/x.txt"),
    ],
)
def test_patterns_match_deleted_names(server, fs, pattern, recursive, expected):
    names = ["a.txt", "d/b.txt", "d/e/", "d/e/c.txt", "f1", "f[1]", "r1/x.txt", "r[1]/x.txt"]
    put_and_delete(server, *(f"bkt/{name}" for name in names))

    fs.restore(f"bkt/{pattern}", recursive)
    assert server.names("bkt") == expected.split()


@pytest.mark.parametrize("spell", [lambda at: at, datetime.isoformat, lambda at: timedelta(hours=1)])
def test_only_what_was_deleted_after_a_time(server, fs, op, spell):
    server.advance(-7200)
    put_and_delete(server, "old/long-gone")
    server.put("old/recent", b"made long ago")
    server.advance(7200)
    server.delete("old/recent")

    assert fs.restore("old", deleted_after=spell(datetime.now(UTC) - timedelta(hours=1))) == ["old/recent"]


def test_a_dry_run_only_lists(server, fs, op):
    put_and_delete(server, "old/d/a")

    assert fs.restore("old/d", dry_run=True) == ["old/d/a"]
    assert set(ops(server)) == {"list"}


def test_everything_is_tried_before_a_failure_is_raised(server, fs):
    put_and_delete(server, "bkt/d/a", "bkt/d/b")
    server.inject(Fault("status", "restore", "d/a", status=403))

    with pytest.raises(FileNotFoundError, match="bkt/never") as raised:
        fs.restore(["bkt/never", "bkt/d"])
    assert raised.value.__notes__ == ["1 more could not be restored"]
    assert server.names("bkt") == ["d/b"]


def test_a_bucket_that_keeps_nothing_says_so(server, fs):
    server.create_bucket("old", softDeletePolicy={"retentionDurationSeconds": "0"})
    put_and_delete(server, "old/a")

    with pytest.raises(FileNotFoundError, match="soft delete off"):
        fs.restore("old/a")


@pytest.mark.parametrize(
    ("path", "time", "error"), [("", None, ValueError), ("bkt", "", ValueError), ("bkt", 5, TypeError)]
)
def test_bad_arguments_are_refused_before_any_request(server, fs, path, time, error):
    with pytest.raises(error):
        fs.restore(path, deleted_after=time)
    assert server.requests == []


def test_the_coroutine_restores_and_the_stat_cache_forgets(server):
    fs = connect(stat_cache_max_age=60)
    server.put("bkt/a", b"first")
    server.put("bkt/a", b"the second")
    assert fs.size("bkt/a") == 10

    assert asyncio.run(fs._restore("bkt/a", overwrite=True)) == ["bkt/a"]
    assert fs.size("bkt/a") == 5


def test_ls_and_find_show_what_soft_delete_keeps(server, fs):
    put_and_delete(server, "bkt/d/a", "bkt/d/a", "bkt/d/sub/b", "bkt/d2")
    server.put("bkt/d/live", b"")

    first, second, deep = fs.find("bkt/d", soft_deleted=True)

    assert [name.partition("#")[0] for name in (first, second, deep)] == ["bkt/d/a", "bkt/d/a", "bkt/d/sub/b"]
    assert fs.ls("bkt/d", soft_deleted=True) == [first, second, "bkt/d/sub"]
    assert fs.ls("bkt/d", soft_deleted=True, max_results=1) == [first]
    assert connect(version_aware=True).ls(second, soft_deleted=True) == [second]
    assert "softDeleteTime" in fs.find("bkt", detail=True, soft_deleted=True)[deep]
    assert fs.ls("bkt/d/live", soft_deleted=True) == []
    assert fs.restore(first) == ["bkt/d/a"]
    with pytest.raises(ValueError, match="cannot go with versions"):
        fs.ls("bkt/d", versions=True, soft_deleted=True)


def test_only_the_last_run_of_deletions_comes_back(server, fs, op, caplog):
    server.put("old/d/rewritten", b"first")
    put_and_delete(server, "old/d/earlier")
    for name in "abc":  # a slow run, which is longer than any of its pauses
        server.advance(3600 if name == "a" else 45)
        put_and_delete(server, f"old/d/{name}")
    server.advance(3600)
    server.put("old/d/rewritten", b"an overwrite is no deletion")

    assert fs.restore("old/d") == ["old/d/a", "old/d/b", "old/d/c"]
    assert "'gs://old/d/earlier' was not restored" in caplog.text
    assert fs.restore("old/d/*") == []
    assert fs.restore("old/d", deleted_after="2000-01-01", dry_run=True) == ["old/d/earlier"]
    assert fs.restore(["old/d", "old/d/earlier"]) == ["old/d/earlier"]


def test_the_last_run_of_a_large_folder(server, fs):
    put_and_delete(server, "bkt/d/earlier")
    server.advance(3600)
    put_and_delete(server, *(names := [f"bkt/d/{number:04}" for number in range(1100)]))
    assert fs.restore("bkt/d", dry_run=True) == names
