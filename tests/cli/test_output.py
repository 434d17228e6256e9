"""Pipes, files and terminals as the command's standard streams."""

import os
import re
import signal
from contextlib import suppress

import pytest

from stitchfs.testing import Fault
from tests.platforms import limiting_file_size, posix_only
from tests.support import KiB, MiB, eventually, ops
from tests.transfer.trees import contents, numbered, seed, write_tree

WRITERS = [["ls", "gs://bkt"], ["cat", "gs://bkt/big", "gs://bkt/big"], ["cp", "gs://bkt/big", "-"]]
CONTROL = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


@pytest.fixture(params=["", "1"], ids=["buffered", "unbuffered"])
def much_to_print(request, stitchfs, server):
    stitchfs.env["PYTHONUNBUFFERED"] = request.param
    seed(server, numbered(400, "n" * 500) | {"big": bytes(MiB)})


@pytest.mark.usefixtures("much_to_print")
@pytest.mark.parametrize("args", [*WRITERS, ["cp", "-r", "--json", "gs://bkt", "gs://bkt/copy"]])
def test_a_closed_pipe_is_quiet(stitchfs, args):
    process = stitchfs.start(*args)
    process.stdout.read(1)
    process.stdout.close()
    assert (process.stderr.read(), process.wait(20)) == (b"", 141)


@pytest.mark.usefixtures("much_to_print")
@pytest.mark.parametrize("args", WRITERS)
def test_output_that_is_cut_short_is_one_error(stitchfs, here, args):
    with open(here / "out", "wb") as out:
        process = stitchfs.start(*args, stdout=out, preexec_fn=limiting_file_size(100 * KiB))
    assert (process.stderr.read(), process.wait(20)) == (b"error: standard output: File too large\n", 1)


@pytest.mark.parametrize(
    ("closed", "needs_it"), [(0, ["cp", "-", "gs://bkt/y"]), (1, ["cat", "gs://bkt/x"]), (2, ["cat", "gs://bkt/y"])]
)
def test_a_closed_stream_matters_only_if_it_is_needed(stitchfs, server, here, closed, needs_it):
    write_tree(here, {"x": b"x"})
    stitchfs("cp", "x", "gs://bkt/", preexec_fn=lambda: os.close(closed))
    stitchfs(*needs_it, status=1, preexec_fn=lambda: os.close(closed))
    assert contents(server) == {"x": b"x"}


def on_a_terminal(stitchfs, *args, streams=("stderr",), columns=100):
    """The process, and a function that gives all that it has drawn once it ends."""
    ours, theirs = os.openpty()
    stitchfs.env |= {"TERM": "xterm", "COLUMNS": str(columns), "PYTHONUTF8": "1"}
    process = stitchfs.start(*args, **dict.fromkeys(streams, theirs))
    os.close(theirs)

    def drawn():
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                screen += data
        return screen.decode()

    return process, drawn


@posix_only("pseudo-terminals")
def test_a_terminal_gets_a_display_and_then_a_summary(stitchfs, server, here):
    write_tree(here / "d", numbered(10) | {"bad\n[red]": b""})
    server.latency = 0.1
    process, drawn = on_a_terminal(stitchfs, "cp", "-r", "-j2", "d", "gs://bkt")
    screen = drawn()
    assert process.wait(20) == 1
    assert re.search(r"\d B of 10 B +\d+ of 10 files +\d+ B/s +0:00:\d\d left", screen)
    assert "error: d/bad\\n[red]: " in screen
    assert re.search(r"Copied 10 files \(10 B\), 1 failed in [^\n]+\r\n$", screen)
    assert len(contents(server)) == 10


@posix_only("pseudo-terminals")
@pytest.mark.parametrize("columns", [30, 60])
def test_the_display_leaves_room_for_ctrl_c_and_restores_the_cursor(stitchfs, server, here, columns):
    write_tree(here / "d", numbered(10))
    server.inject(Fault("stall", op="upload", skip=5, times=None))
    process, drawn = on_a_terminal(stitchfs, "cp", "-r", "-j1", "d", "gs://bkt/", columns=columns)
    eventually(lambda: ops(server).count("upload") == 6)
    process.send_signal(signal.SIGINT)
    screen = drawn()
    assert process.wait(20) == 130
    frames = [line for line in CONTROL.sub("", screen).splitlines() if " of 10 files" in line]
    assert "5 of 10 files" in frames[-1]
    assert max(map(len, frames)) <= columns - len("^C")
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")


@posix_only("pseudo-terminals")
def test_a_name_is_escaped_on_a_terminal_and_exact_in_a_pipe(stitchfs, server):
    server.put("bkt/\x1b[2Jé", b"")
    assert stitchfs("ls", "gs://bkt").out == "gs://bkt/\x1b[2Jé\n"
    _, drawn = on_a_terminal(stitchfs, "ls", "gs://bkt", streams=["stdout"])
    assert drawn() == "gs://bkt/\\x1b[2Jé\r\n"
