"""`merge` with `delete_sources` loses and doubles nothing, and `mv` with `mode="create"` publishes a folder."""

import pytest

from stitchfs import ConflictError
from stitchfs.testing import Fault
from tests.support import connect, ops


def parts(server, count, bucket="bkt", **fields):
    names = [f"{bucket}/parts/{number:03}" for number in range(count)]
    for number, name in enumerate(names):
        server.put(name, b"%d," % number, **fields)
    return names


def numbers(count):
    return b"".join(b"%d," % number for number in range(count))


def everything(server, bucket="bkt"):
    return b"".join(server.get(f"{bucket}/{name}") for name in server.names(bucket))


@pytest.mark.parametrize("count", [1, 3, 32, 33, 100])
@pytest.mark.parametrize("options", [{}, {"keep_versions": True}])
def test_any_number_of_sources_become_one(fs, server, count, options):
    server.put("bkt/all", b"")
    fs.merge("bkt/all", parts(server, count), delete_sources=True, **options)
    assert (server.names("bkt"), server.get("bkt/all")) == (["all"], numbers(count))


@pytest.mark.parametrize("place", [0, 2])
def test_the_destination_can_be_a_source_and_keeps_its_fields(fs, server, place):
    names = parts(server, 40, contentType="text/x-log")
    fs.merge(names[place], names, delete_sources=True)
    assert (everything(server), server.stat(names[place])["contentType"]) == (numbers(40), "text/x-log")


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("mode", ["rewrite", "compose", "group"])
@pytest.mark.parametrize(
    ("op", "stored"), [("compose", {"all": b"0,1,late,2,"}), ("batch", {"all": b"0,1,2,", "parts/001": b"late,"})]
)
def test_a_late_append_is_in_the_result_or_in_its_part_and_not_in_both(fs, server, versioned, mode, op, stored):
    server.create_bucket("logs", versioning={"enabled": versioned})
    names = parts(server, 3, "logs")
    server.before(op, lambda: connect().append(names[1], b"late,", append_mode=mode))
    fs.merge("logs/all", names, delete_sources=True)
    assert {name: server.get(f"logs/{name}") for name in server.names("logs")} == stored


def test_a_source_that_grew_before_it_could_be_deleted_stays_and_is_named(fs, server):
    names = parts(server, 3)
    server.before("batch", lambda: connect().append(names[1], b"late,"))
    with pytest.raises(ConflictError, match="old bytes are in gs://bkt/all as well: bkt/parts/001") as caught:
        fs.merge("bkt/all", names, delete_sources=True, keep_versions=True)
    assert (everything(server), caught.value.merged) == (b"0,1,2,1,late,", names)


def test_after_an_error_each_byte_is_in_one_place_and_the_error_says_which(fs, server):
    names = parts(server, 80)
    server.inject(Fault("status", op="compose", status=403, skip=2))
    with pytest.raises(PermissionError) as caught:
        fs.merge("bkt/all", names, delete_sources=True)
    assert (caught.value.merged, everything(server)) == (names[:63], numbers(80))
    assert names[62] in caught.value.__notes__[0]

    fs.merge("bkt/all", ["bkt/all", *names[63:]], delete_sources=True)
    assert (server.names("bkt"), server.get("bkt/all")) == (["all"], numbers(80))


def test_a_second_run_replaces_what_the_first_merged_only_on_request(fs, server):
    fs.merge("bkt/all", parts(server, 3), delete_sources=True)
    with pytest.raises(FileExistsError, match="name it as the first source"):
        fs.merge("bkt/all", parts(server, 1), delete_sources=True)
    assert everything(server) == b"0,1,2,0,"

    generation = server.stat("bkt/all")["generation"]
    fs.merge("bkt/all", ["bkt/parts/000"], delete_sources=True, if_generation_match=generation)
    assert everything(server) == b"0,"


def test_at_every_request_a_kill_would_leave_each_byte_in_one_place(fs, server):
    names, seen = parts(server, 70), []
    for skip in range(3):
        for op in ("compose", "batch"):
            server.before(op, lambda: seen.append(everything(server)), skip=skip)
    fs.merge("bkt/all", names, delete_sources=True)
    assert seen == [numbers(70)] * 6


@pytest.mark.parametrize(
    ("sources", "error"),
    [
        (["bkt/a", "bkt/a"], ValueError),
        (["bkt/a", "bkt/missing"], FileNotFoundError),
        (["bkt/a", "bkt/z"], OSError),
        ([*(f"bkt/{number}" for number in range(32)), "bkt/all"], ValueError),
    ],
)
def test_sources_that_cannot_be_merged_are_refused_before_any_goes(fs, server, sources, error):
    server.put("bkt/a", b"a")
    server.put("bkt/z", b"z", contentEncoding="gzip")
    with pytest.raises(error):
        fs.merge("bkt/all", sources, delete_sources=True)
    assert server.names("bkt") == ["a", "z"]


def test_a_condition_on_the_destination_holds(fs, server):
    names = parts(server, 2)
    server.before("compose", lambda: server.put("bkt/all", b"theirs"))
    with pytest.raises(FileExistsError):
        fs.merge("bkt/all", names, delete_sources=True, if_generation_match=0)
    assert everything(server) == b"theirs0,1,"


def test_in_a_zonal_bucket_a_late_append_is_kept(fs, server):
    pytest.importorskip("grpc")
    server.create_bucket("zone", locationType="zone")
    names = parts(server, 40, "zone", finalized=False)
    server.before("open_write", lambda: connect().append(names[39], b"late,"))
    fs.merge("zone/all", names, delete_sources=True)
    assert (server.names("zone"), server.get("zone/all")) == (["all"], numbers(40) + b"late,")


@pytest.fixture(params=["flat", "hierarchical"])
def bucket(request, server):
    server.create_bucket("run", hierarchicalNamespace={"enabled": request.param == "hierarchical"})
    for name in ("a", "sub/b"):
        server.put(f"run/stage/{name}", b"new")
    return request.param


def test_a_folder_is_published_under_a_new_name(fs, server, bucket):
    fs.mv("run/stage", "run/final", recursive=True, mode="create")
    assert server.names("run") == ["final/a", "final/sub/b"]
    assert ("move" in ops(server), ops(server).count("rename_folder")) == (
        (True, 0) if bucket == "flat" else (False, 1)
    )


@pytest.mark.parametrize("existing", ["final", "final/other"])
@pytest.mark.parametrize("source", ["run/stage", "run/stage/"])
def test_it_is_not_published_over_or_into_anything(fs, server, bucket, existing, source):
    server.put(f"run/{existing}", b"old")
    with pytest.raises(FileExistsError, match="gs://run/final"):
        fs.mv(source, "run/final", recursive=True, mode="create")
    assert server.names("run") == [existing, "stage/a", "stage/sub/b"]


@pytest.mark.parametrize("bucket", ["hierarchical"], indirect=True)
def test_a_rename_that_loses_the_race_moves_nothing(fs, server, bucket):
    server.before("rename_folder", lambda: server.put("run/final/theirs", b""))
    with pytest.raises(FileExistsError):
        fs.mv("run/stage", "run/final", recursive=True, mode="create")
    assert server.names("run") == ["final/theirs", "stage/a", "stage/sub/b"]
