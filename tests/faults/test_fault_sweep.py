"""Each fault, at each request in turn, of each operation."""

import gzip
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest

from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, noise, ops

SMALL, MEDIUM, LARGE = noise(100 * KiB), noise(9 * MiB, 1), noise(17 * MiB, 2)
LOG, LINES = MEDIUM[: MiB + 5], "one\ntwo\nthree\n"
MANY = {f"d/{number:03}": b"" for number in range(250)}
FAULTS = {
    "429": Fault("status", status=429),
    "503": Fault("status", status=503),
    **{kind: Fault(kind) for kind in ("reset", "drop_reply", "cut", "flip", "partial", "expire", "stall")},
}
# A fault needs something to damage: "cut" a reply's body, "flip" an object's bytes, the other two a resumable session.
SPARED = {
    "session": (),
    "payload": ("partial", "expire"),
    "metadata": ("partial", "expire", "flip"),
    "nothing": ("partial", "expire", "flip", "cut"),
}


@dataclass
class Operation:
    run: Callable
    before: dict
    after: dict | None = None  # the whole bucket; None if it stays as it was
    returns: object = None
    may_fail: tuple = ()  # faults that it cannot mend, because it no longer has the bytes or cannot tell their outcome
    fields: dict = field(default_factory=dict)
    carries: str = "payload"  # the most that its requests carry, as a key of `SPARED`


def stream_out(fs, folder):
    with fs.open("bkt/f") as file:
        return b"".join(iter(lambda: file.read(2 * MiB), b""))


def get(fs, folder):
    fs.get_file("bkt/f", folder / "out")
    assert [path.name for path in folder.iterdir()] == ["out"]
    return (folder / "out").read_bytes()


def consume(mode):
    """A consumer that is resumed from its cursor after each append."""

    def run(fs, folder):
        lines, cursor = [], None
        for line in (b"two\n", b"three\n", None):
            with fs.open("bkt/f", mode, follow=True, cursor=cursor) as file:
                lines += file
                cursor = file.cursor
            if line:
                fs.append("bkt/f", line)
        return lines

    return run


def outlast_an_append(fs, folder):
    with fs.open("bkt/f") as file:
        fs.append("bkt/f", b"+", append_mode="compose")
        return file.read()


def stream_in(mode="wb", **options):
    def run(fs, folder):
        with fs.open("bkt/f", mode, **options) as file:
            file.write(LARGE)

    return run


def call(method, *args, **options):
    return lambda fs, folder: getattr(fs, method)(*args, **options)


OLD = {"f": b"old"}
PARTS = {"f": b"old", **{f"p/{number:02}": b"%d," % number for number in range(32)}}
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
    "read through an append": Operation(outlast_an_append, {"f": LOG}, {"f": LOG + b"+"}, returns=LOG),
    "follow": Operation(consume("rb"), {"f": b"one\n"}, {"f": LINES.encode()}, LINES.encode().splitlines(True)),
    "follow text": Operation(consume("r"), {"f": b"one\n"}, {"f": LINES.encode()}, LINES.splitlines(True)),
    "get": Operation(get, {"f": MEDIUM}, returns=MEDIUM),
    "upload small": Operation(call("pipe_file", "bkt/f", SMALL), OLD, {"f": SMALL}),
    "upload parts": Operation(call("pipe_file", "bkt/f", LARGE), OLD, {"f": LARGE}),
    "upload session": Operation(
        call("pipe_file", "bkt/f", LARGE, parallel_uploads=False), OLD, {"f": LARGE}, carries="session"
    ),
    "create small": Operation(call("pipe_file", "bkt/f", SMALL, mode="create"), {}, {"f": SMALL}),
    "create parts": Operation(stream_in("xb"), {}, {"f": LARGE}),
    "stream parts": Operation(stream_in(), OLD, {"f": LARGE}),
    "stream session": Operation(
        stream_in(parallel_uploads=False), OLD, {"f": LARGE}, may_fail=("flip", "expire"), carries="session"
    ),
    "append new": Operation(call("append", "bkt/f", b"+"), {}, {"f": b"+"}),
    "append rewrite": Operation(call("append", "bkt/f", b"+"), OLD, {"f": b"old+"}),
    "append rewrite large": Operation(call("append", "bkt/f", LARGE), OLD, {"f": b"old" + LARGE}, carries="session"),
    "append compose": Operation(call("append", "bkt/f", b"+", append_mode="compose"), OLD, {"f": b"old+"}),
    "append compose large": Operation(stream_in("ab", append_mode="compose"), OLD, {"f": b"old" + LARGE}),
    "append auto": Operation(call("append", "bkt/f", b"+", append_mode="auto"), {"f": MEDIUM}, {"f": MEDIUM + b"+"}),
    "copy": Operation(call("cp_file", "bkt/f", "bkt/g"), OLD, {"f": b"old", "g": b"old"}, carries="metadata"),
    "copy if new": Operation(
        call("cp_file", "bkt/f", "bkt/g", mode="create"), OLD, {"f": b"old", "g": b"old"}, carries="metadata"
    ),
    "move": Operation(call("mv_file", "bkt/f", "bkt/g"), OLD, {"g": b"old"}, carries="metadata"),
    "move by copy": Operation(
        call("mv_file", "bkt/f", "bkt/g", storage_class="nearline"), OLD, {"g": b"old"}, carries="metadata"
    ),
    "merge": Operation(call("merge", "bkt/f", ["bkt/f", "bkt/f"]), OLD, {"f": b"oldold"}, carries="metadata"),
    "compact": Operation(
        call("merge", "bkt/f", [f"bkt/{name}" for name in PARTS], delete_sources=True),
        PARTS,
        {"f": b"".join(PARTS.values())},
        carries="metadata",
    ),
    "update": Operation(call("update", "bkt/f", lambda old: old + b"+"), OLD, {"f": b"old+"}, returns=b"old+"),
    "update new": Operation(call("update", "bkt/f", lambda old: (old or b"") + b"+"), {}, {"f": b"+"}, returns=b"+"),
    "append group": Operation(
        call("append", "bkt/f", b"+", append_mode="group"), OLD, {"f": b"old+"}, carries="session"
    ),
    "list": Operation(call("find", "bkt/d"), MANY, returns=[f"bkt/{name}" for name in MANY], carries="metadata"),
    "delete": Operation(call("rm", "bkt/f"), OLD, {}, may_fail=("503", "reset", "stall"), carries="nothing"),
    "batch delete": Operation(call("rm", "bkt/d", recursive=True), {**MANY, **OLD}, OLD, carries="metadata"),
    "mkdir": Operation(call("mkdir", "bkt/d"), {}, {"d/": b""}, carries="metadata"),
}
CASES = [(name, fault) for name, each in OPERATIONS.items() for fault in FAULTS if fault not in SPARED[each.carries]]


def arrange(server, operation):
    server.reset()
    server.md5, server.page_size = False, 100
    server.create_bucket("bkt")
    for key, data in operation.before.items():
        server.put(f"bkt/{key}", data, **operation.fields)


def did_harm(request):
    return request.fault is not None and (request.fault != "cut" or request.bytes_out > 0)


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_right_bytes_or_a_clear_error_and_the_old_data(gcs_emulator, tmp_path, name, fault):
    server, operation = gcs_emulator, OPERATIONS[name]
    harmed = 0
    for position in itertools.count():
        arrange(server, operation)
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
        harmed += any(map(did_harm, server.requests))
        if not any(request.fault for request in server.requests):
            break
    assert harmed, "the fault never fired"


@pytest.mark.parametrize("name", [name for name, each in OPERATIONS.items() if SPARED[each.carries]])
def test_the_sweep_leaves_out_only_faults_that_cannot_fire(gcs_emulator, tmp_path, name):
    server, operation = gcs_emulator, OPERATIONS[name]
    arrange(server, operation)
    for fault in SPARED[operation.carries]:
        server.inject(replace(FAULTS[fault], times=None))
    assert operation.run(connect(timeout=5), tmp_path) == operation.returns
    assert not any(map(did_harm, server.requests))


@pytest.mark.parametrize("status", [429, 503])
def test_deletes_that_fail_inside_a_batch_are_sent_again(server, status):
    for key in MANY:
        server.put(f"bkt/{key}", b"")
    server.inject(Fault("status", op="delete", status=status, probability=0.3, times=None))
    connect(speed=20, timeout=600).rm("bkt/d", recursive=True)
    assert server.names("bkt") == []
    assert ops(server).count("batch") > 3, "the fault never fired"


def test_one_refused_delete_stops_no_other(fs, server):
    for key in MANY:
        server.put(f"bkt/{key}", b"", temporaryHold=key == "d/120")
    with pytest.raises(PermissionError, match="gs://bkt/d/120"):
        fs.rm("bkt/d", recursive=True)
    assert server.names("bkt") == ["d/120"]
