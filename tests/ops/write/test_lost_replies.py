import pytest

from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.network import Reply, forward, serve
from tests.support import connect, ops


def put_old(server):
    server.advance(-10)  # past the rounding of `Date`, and the margin
    generation = server.put("bkt/f", b"old")["generation"]
    server.advance(10)
    return generation


def fired(server):
    return any(request.fault for request in server.requests)


def lose_reply(server, op, then):
    """`then` runs before the client's next request, by when the service has forgotten the first."""
    server.inject(Fault("drop_reply", op=op))
    server.before(op, lambda: server.before(None, lambda: (then(), server.advance(600))))


CONDITIONAL = {
    "upload": lambda fs, generation: fs.pipe_file("bkt/f", b"ours", if_generation_match=generation),
    "rewrite": lambda fs, generation: fs.cp_file("bkt/a", "bkt/f", if_generation_match=generation),
    "compose": lambda fs, generation: fs.merge("bkt/f", ["bkt/a", "bkt/a"], if_generation_match=generation),
}


@pytest.mark.parametrize("op", CONDITIONAL)
@pytest.mark.parametrize("exists", [True, False])
def test_a_commit_that_was_overwritten_is_never_called_a_conflict(fs, server, op, exists):
    server.put("bkt/a", b"ours")
    generation = int(server.put("bkt/f", b"old")["generation"]) if exists else 0
    lose_reply(server, op, lambda: server.put("bkt/f", b"theirs"))
    with pytest.raises(UnknownOutcomeError, match="gs://bkt/f"):
        CONDITIONAL[op](fs, generation)
    assert (fired(server), server.get("bkt/f")) == (True, b"theirs")


def fail_a_sync(server, file):
    file.write(b"A")
    server.inject(Fault("drop_reply", op="upload"))
    server.inject(Fault("status", op="upload", status=403))
    server.inject(Fault("status", op="stat", status=403))
    with pytest.raises(UnknownOutcomeError):
        file.sync()
    file.write(b"B")


def test_a_second_sync_builds_on_a_first_that_failed_but_was_committed(fs, server):
    server.put("bkt/f", b"old")
    with fs.open("bkt/f", "r+b") as file:
        fail_a_sync(server, file)
    assert server.get("bkt/f") == b"ABd"


def test_a_second_sync_spares_what_others_built_on_the_first(fs, server):
    server.put("bkt/f", b"old")
    file = fs.open("bkt/f", "r+b")
    fail_a_sync(server, file)
    fs.append("bkt/f", b"+")
    with pytest.raises(ConflictError):
        file.close()
    assert server.get("bkt/f") == b"Ald+"


@pytest.mark.parametrize(("op", "names"), [("delete", ["bkt/f"]), ("batch", ["bkt/f", "bkt/g"])])
@pytest.mark.parametrize("permissions", ["*", "storage.objects.delete"])
@pytest.mark.parametrize("newcomer", [True, False])
def test_a_resent_delete_spares_a_newcomer(fs, server, op, names, permissions, newcomer):
    for name in names:
        server.put(name, b"old")
    server.grant(None, permissions)
    lose_reply(server, op, lambda: newcomer and server.put("bkt/f", b"new"))
    if newcomer:
        with pytest.raises(UnknownOutcomeError, match="gs://bkt/f"):
            fs.rm(names)
    else:
        fs.rm(names)
    assert (fired(server), server.names("bkt")) == (True, ["f"] if newcomer else [])


def test_a_plain_delete_is_one_request(fs, server):
    server.put("bkt/f", b"")
    fs.rm("bkt/f")
    assert ops(server) == ["delete"]


def test_a_failed_delete_of_an_older_object_is_sent_again_for_its_generation(fs, server):
    generation = put_old(server)
    server.inject(Fault("status", op="delete"))
    fs.rm("bkt/f")
    assert (ops(server), server.names("bkt")) == (["delete", "stat", "delete"], [])
    assert server.requests[-1].query["ifGenerationMatch"] == generation


def test_a_fault_does_not_hide_that_an_older_object_exists_or_a_source_is_missing(fs, server):
    put_old(server)
    server.inject(Fault("reset", op="upload"))
    with pytest.raises(FileExistsError):
        fs.pipe_file("bkt/f", b"new", mode="create")
    server.inject(Fault("reset", op="rewrite"))
    with pytest.raises(FileNotFoundError):
        fs.cp_file("bkt/missing", "bkt/g")
    assert [request.op for request in server.requests if request.fault] == ["upload", "rewrite"]


def test_an_error_after_a_delete_that_was_committed_spares_a_newcomer(server):
    server.put("bkt/f", b"old")

    def gateway(request):
        reply = forward(request, server.url)
        if request.method != "DELETE":
            return reply
        server.put("bkt/f", b"new")
        return Reply(503)

    with serve(gateway) as url, pytest.raises(UnknownOutcomeError):
        connect(endpoint_url=url, token="anon").rm("bkt/f")
    assert server.get("bkt/f") == b"new"


def test_a_merge_into_one_of_its_sources_keeps_its_precondition(fs, server):
    server.put("bkt/out", b"1")
    server.put("bkt/a", b"2")
    with pytest.raises(FileExistsError):
        fs.merge("bkt/out", ["bkt/out", "bkt/a"], if_generation_match=0)
    assert server.get("bkt/out") == b"1"


def append_by_compose(fs):
    fs.append("bkt/f", b"ours", append_mode="compose")


@pytest.mark.parametrize(
    ("op", "write", "expected"),
    [
        ("upload", lambda fs: fs.append("bkt/f", b"ours"), b"oldours"),
        ("upload", lambda fs: fs.pipe("bkt/f", b"ours"), b"ours"),
        ("compose", append_by_compose, b"oldours"),
        ("compose", lambda fs: fs.merge("bkt/f", ["bkt/f", "bkt/a"]), b"oldours"),
        ("rewrite", lambda fs: fs.cp_file("bkt/a", "bkt/f", content_type="text/plain"), b"ours"),
        ("move", lambda fs: fs.mv("bkt/a", "bkt/f"), b"ours"),
    ],
)
@pytest.mark.parametrize("status", [400, 412])
def test_a_refused_resend_does_not_hide_that_the_write_was_committed(fs, server, op, write, expected, status):
    server.put("bkt/a", b"ours")
    server.put("bkt/f", b"old")
    server.inject(Fault("drop_reply", op=op))
    server.inject(Fault("status", op=op, status=status, message="Request violates constraint", times=None))
    write(fs)
    assert sum(bool(request.fault) for request in server.requests) == 2
    assert server.get("bkt/f") == expected
