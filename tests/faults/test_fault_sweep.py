"""Each fault, at each request in turn, of each operation."""

import gzip
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest

from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, noise

SMALL, MEDIUM, LARGE = noise(100 * KiB), noise(9 * MiB, 1), noise(17 * MiB, 2)
MANY = {f"d/{number:03}": b"" for number in range(250)}
FAULTS = {
    "429": Fault("status", status=429),
    "503": Fault("status", status=503),
    **{kind: Fault(kind) for kind in ("reset", "drop_reply", "cut", "flip", "partial", "expire", "stall")},
}


@dataclass
class Operation:
    run: Callable
    before: dict
    after: dict | None = None  # the whole bucket; None if it stays as it was
    returns: object = None
    may_fail: tuple = ()  # faults that it cannot mend, because it no longer has the bytes or cannot tell their outcome
    fields: dict = field(default_factory=dict)


def stream_out(fs, folder):
    with fs.open("bkt/f") as file:
        return b"".join(iter(lambda: file.read(2 * MiB), b""))


def get(fs, folder):
    fs.get_file("bkt/f", folder / "out")
    assert [path.name for path in folder.iterdir()] == ["out"]
    return (folder / "out").read_bytes()


def stream_in(mode="wb", **options):
    def run(fs, folder):
        with fs.open("bkt/f", mode, **options) as file:
            file.write(LARGE)

    return run


def call(method, *args, **options):
    return lambda fs, folder: getattr(fs, method)(*args, **options)


OLD = {"f": b"old"}
OPERATIONS = {
    "read small": Operation(call("cat_file", "bkt/f"), {"f": SMALL}, returns=SMALL),
    "read slices": Operation(call("cat_file", "bkt/f"), {"f": MEDIUM}, returns=MEDIUM),
    "read gzip": Operation(
        call("cat_file", "bkt/f"),
        {"f": gzip.compress(MEDIUM, 1)},
        returns=MEDIUM,
        fields={"contentEncoding": "gzip"},
    ),
    "read handle": Operation(stream_out, {"f": MEDIUM[: 3 * MiB]}, returns=MEDIUM[: 3 * MiB], may_fail=("flip",)),
    "get": Operation(get, {"f": MEDIUM}, returns=MEDIUM),
    "upload small": Operation(call("pipe_file", "bkt/f", SMALL), OLD, {"f": SMALL}),
    "upload parts": Operation(call("pipe_file", "bkt/f", LARGE), OLD, {"f": LARGE}),
    "upload session": Operation(call("pipe_file", "bkt/f", LARGE, parallel_uploads=False), OLD, {"f": LARGE}),
    "create small": Operation(call("pipe_file", "bkt/f", SMALL, mode="create"), {}, {"f": SMALL}),
    "create parts": Operation(stream_in("xb"), {}, {"f": LARGE}),
    "stream parts": Operation(stream_in(), OLD, {"f": LARGE}),
    "stream session": Operation(stream_in(parallel_uploads=False), OLD, {"f": LARGE}, may_fail=("flip", "expire")),
    "append new": Operation(call("append", "bkt/f", b"+"), {}, {"f": b"+"}),
    "append rewrite": Operation(call("append", "bkt/f", b"+"), OLD, {"f": b"old+"}),
    "append rewrite large": Operation(call("append", "bkt/f", LARGE), OLD, {"f": b"old" + LARGE}),
    "append compose": Operation(call("append", "bkt/f", b"+", append_mode="compose"), OLD, {"f": b"old+"}),
    "append compose large": Operation(stream_in("ab", append_mode="compose"), OLD, {"f": b"old" + LARGE}),
    "append auto": Operation(call("append", "bkt/f", b"+", append_mode="auto"), {"f": MEDIUM}, {"f": MEDIUM + b"+"}),
    "copy": Operation(call("cp_file", "bkt/f", "bkt/g"), OLD, {"f": b"old", "g": b"old"}),
    "copy if new": Operation(call("cp_file", "bkt/f", "bkt/g", mode="create"), OLD, {"f": b"old", "g": b"old"}),
    "move": Operation(call("mv_file", "bkt/f", "bkt/g"), OLD, {"g": b"old"}),
    "move by copy": Operation(call("mv_file", "bkt/f", "bkt/g", storage_class="nearline"), OLD, {"g": b"old"}),
    "merge": Operation(call("merge", "bkt/f", ["bkt/f", "bkt/f"]), OLD, {"f": b"oldold"}),
    "list": Operation(call("find", "bkt/d"), MANY, returns=[f"bkt/{name}" for name in MANY]),
    "delete": Operation(call("rm", "bkt/f"), OLD, {}, may_fail=("503", "reset", "stall")),
    "batch delete": Operation(call("rm", "bkt/d", recursive=True), {**MANY, **OLD}, OLD),
    "mkdir": Operation(call("mkdir", "bkt/d"), {}, {"d/": b""}),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_right_bytes_or_a_clear_error_and_the_old_data(gcs_emulator, tmp_path, name, fault):
    server, operation = gcs_emulator, OPERATIONS[name]
    for position in itertools.count():
        server.reset()
        server.md5, server.page_size = False, 100
        server.create_bucket("bkt")
        for key, data in operation.before.items():
            server.put(f"bkt/{key}", data, **operation.fields)
        server.inject(replace(FAULTS[fault], skip=position))
        # Without this the service itself would recognise most resends, which is not promised.
        server.before(None, lambda: server.advance(600), skip=position + 1)

        expected = operation.before if operation.after is None else operation.after
        try:
            result = operation.run(connect(speed=100 if fault == "stall" else 5, timeout=3000), tmp_path)
            assert result == operation.returns, f"at request {position}"
        except OSError as error:
            if fault not in operation.may_fail or "gs://bkt/f" not in str(error):
                raise
            expected = operation.before
        assert server.names("bkt") == sorted(expected), f"at request {position}"
        assert all(server.get(f"bkt/{key}") == data for key, data in expected.items()), f"at request {position}"
        if not any(request.fault for request in server.requests):
            return


@pytest.mark.parametrize("status", [429, 503])
def test_deletes_that_fail_inside_a_batch_are_sent_again(server, status):
    for key in MANY:
        server.put(f"bkt/{key}", b"")
    server.inject(Fault("status", op="delete", status=status, probability=0.3, times=None))
    connect(speed=20, timeout=600).rm("bkt/d", recursive=True)
    assert server.names("bkt") == []


def test_one_refused_delete_stops_no_other(fs, server):
    for key in MANY:
        server.put(f"bkt/{key}", b"", temporaryHold=key == "d/120")
    with pytest.raises(PermissionError, match="gs://bkt/d/120"):
        fs.rm("bkt/d", recursive=True)
    assert server.names("bkt") == ["d/120"]
