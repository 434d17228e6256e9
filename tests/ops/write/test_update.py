"""`update` changes an object exactly once, and conditions guard `rm` and `setxattrs`."""

import asyncio
import gzip
import subprocess
import sys

import pytest

from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import connect, ops, python


def add_one(old):
    return b"%d" % (int(old or 0) + 1)


@pytest.fixture(params=["ordinary", "zonal"])
def path(request, server):
    if request.param == "ordinary":
        return "bkt/f"
    pytest.importorskip("grpc")
    server.create_bucket("zone", locationType="zone")
    return "zone/f"


def test_it_creates_and_then_changes_the_object_and_keeps_its_fields(fs, server, path):
    seen = []
    assert fs.update(path, lambda old: seen.append(old) or b"1", content_type="text/x-n", metadata={"k": "v"}) == b"1"
    assert asyncio.run(fs._update(path, add_one)) == b"2"
    assert (seen, server.get(path)) == ([None], b"2")
    assert (fs.info(path)["contentType"], fs.info(path)["metadata"]) == ("text/x-n", {"k": "v"})


@pytest.mark.parametrize(("rival", "calls"), [(b"10", [b"1", b"10"]), (None, [b"1", None])])
def test_it_runs_again_after_a_conflict(fs, server, path, rival, calls):
    def change(old):
        if not seen:
            server.put(path, rival) if rival else server.delete(path)
        seen.append(old)
        return add_one(old)

    seen = []
    server.put(path, b"1")
    assert (fs.update(path, change), seen) == (add_one(rival), calls)
    assert server.get(path) == add_one(rival)


def test_it_does_not_undo_a_native_append(fs, server):
    pytest.importorskip("grpc")
    server.create_bucket("zone", locationType="zone")
    server.put("zone/f", b"a", finalized=False)
    fs.update("zone/f", lambda old: (old == b"a" and connect().append("zone/f", b"b")) or old.upper())
    assert server.get("zone/f") == b"AB"


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("fault", ["drop_reply", "reset"])
@pytest.mark.parametrize("busy", [False, True])
def test_a_lost_reply_counts_once_whatever_others_do_meanwhile(fs, server, exists, fault, busy):
    def rivals():
        server.advance(600)  # so that the service does not recognise the resend
        for _ in range(3):
            connect().update("bkt/f", add_one)

    if exists:
        server.put("bkt/f", b"0")
    server.inject(Fault(fault, op="upload"))
    if busy:
        server.inject(Fault("status", op="upload", status=429))
    server.before("upload", rivals, skip=1)
    fs.update("bkt/f", add_one)
    faults = {request.fault for request in server.requests}
    assert (server.get("bkt/f"), fault in faults, "status" in faults) == (b"4", True, busy)


def test_the_functions_own_error_reaches_the_caller_and_changes_nothing(fs, server):
    def fail(old):
        raise ConflictError("mine")

    server.put("bkt/f", b"1")
    with pytest.raises(ConflictError, match="mine"):
        fs.update("bkt/f", fail)
    for wrong in (None, "2"):
        with pytest.raises(TypeError, match="bytes-like"):
            fs.update("bkt/f", lambda old, wrong=wrong: wrong)
    assert fs.update("bkt/f", lambda old: old) == b"1"
    assert "upload" not in ops(server)


def test_what_it_cannot_honour_is_refused(fs, server):
    server.put("bkt/z", gzip.compress(b"1"), contentEncoding="gzip")
    with pytest.raises(OSError, match="raw=True"):
        fs.update("bkt/z", add_one)
    with pytest.raises(TypeError, match="if_generation_match"):
        fs.update("bkt/f", add_one, if_generation_match=1)
    with pytest.raises(Exception, match="transaction"), fs.transaction:
        fs.update("bkt/f", add_one)
    assert server.names("bkt") == ["z"]


def test_a_name_that_takes_no_write_times_out(server):
    server.inject(Fault("status", op="upload", status=429, times=None))
    with pytest.raises(TimeoutError, match="gs://bkt/f"):
        connect(speed=50, timeout=10).update("bkt/f", add_one)
    assert 429 in {request.status for request in server.requests}


def test_processes_under_the_write_limit_and_with_dropped_replies_count_exactly(server):
    """`make torture` runs sixteen of them at the service's own pace."""
    server.write_interval = 0.05
    server.inject(Fault("drop_reply", op="upload", probability=0.2, times=None))
    code = """if True:
        import stitchfs
        fs = stitchfs.GCSFileSystem()
        for _ in range(10):
            fs.update("bkt/f", lambda old: b"%d" % (int(old or 0) + 1))
    """
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    assert ([process.wait(200) for process in processes], server.get("bkt/f")) == ([0] * 4, b"40")
    assert "drop_reply" in {request.fault for request in server.requests}


COMMAND = "import runpy; runpy.run_module('stitchfs', run_name='__main__')"


def by_command(fs, path, generation):
    done = python(COMMAND, "rm", "--if-generation-match", generation, f"gs://{path}", check=False)
    if done.returncode:
        raise (FileNotFoundError if "No such file" in done.stderr else ConflictError)(done.stderr)


CONDITIONAL = {
    "rm": lambda fs, path, generation: fs.rm(path, if_generation_match=generation),
    "rm_file": lambda fs, path, generation: fs.rm_file(path, if_generation_match=generation),
    "_rm": lambda fs, path, generation: asyncio.run(fs._rm([path], if_generation_match=generation)),
    "command": by_command,
}


@pytest.mark.parametrize("remove", CONDITIONAL.values(), ids=CONDITIONAL)
def test_a_delete_takes_only_the_generation_that_it_names(fs, server, path, remove):
    old, new = (server.put(path, data)["generation"] for data in (b"old", b"new"))
    with pytest.raises(ConflictError, match=f"since generation {old}"):
        remove(fs, path, old)
    assert server.get(path) == b"new"
    remove(fs, path, new)
    with pytest.raises(FileNotFoundError):
        remove(fs, path, new)


def test_a_conditional_delete_whose_reply_is_lost_never_guesses(fs, server):
    generation = server.put("bkt/f", b"ours")["generation"]
    server.inject(Fault("drop_reply", op="delete"))
    server.before("delete", lambda: server.advance(600), skip=1)
    fs.rm("bkt/f", if_generation_match=generation)

    server.put("bkt/f", b"another's")
    server.inject(Fault("reset", op="delete"))
    with pytest.raises(UnknownOutcomeError):
        fs.rm("bkt/f", if_generation_match=generation)
    assert server.get("bkt/f") == b"another's"


@pytest.mark.parametrize(
    ("paths", "options"),
    [(["bkt/a", "bkt/b"], {}), ("bkt/a", {"recursive": True}), ("bkt/a", {"if_generation_match": 0})],
)
def test_a_condition_that_fits_no_one_object_is_refused(fs, server, paths, options):
    with pytest.raises(ValueError, match="generation"):
        fs.rm(paths, **{"if_generation_match": 1, **options})
    assert ops(server) == []


def test_setxattrs_changes_only_the_generation_that_it_names(fs, server, path):
    old, new = (server.put(path, data)["generation"] for data in (b"old", b"new"))
    with pytest.raises(ConflictError):
        fs.setxattrs(path, k="v", if_generation_match=old)
    assert fs.setxattrs(path, j="w", if_generation_match=new) == {"j": "w"}
