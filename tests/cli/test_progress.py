"""With no terminal, a long run says now and then how far it has come."""

import re
import threading

import pytest

from tests.support import MiB
from tests.transfer.trees import numbered, seed, write_tree


def progress_while_held(stitchfs, server, op, line, wanted, skip=0):
    """Hold a request back until a progress line matches, and return what is printed after that."""
    released = threading.Event()
    server.before(op, lambda: released.wait(60), skip)
    process = stitchfs.start("--progress-interval", 0.02, *line.split())
    try:
        assert any(
            re.fullmatch(rf"Progress after 0:00:\d\d: {wanted}", each.decode().strip()) for each in process.stderr
        )
    finally:
        released.set()
    rest = process.stderr.read().decode()
    assert process.wait(20) == 0
    return rest


@pytest.mark.parametrize(
    ("line", "op", "skip", "wanted"),
    [
        ("cp -r -j1 gs://bkt .", "download", 2, r"copied 2 files \(2 B\); 2 B processed so far"),
        ("rm -r gs://bkt", "batch", 1, r"deleted \d+ files"),
        ("set -r --metadata k=v gs://bkt", "batch", 1, r"updated \d+ files"),
        ("check gs://bkt/ gs://other", "list", 0, "no file is finished yet"),
        ("du -s gs://bkt gs://other", "list", 1, "counted 220 B"),
    ],
)
def test_what_is_done_so_far(stitchfs, server, line, op, skip, wanted):
    server.create_bucket("other")
    for bucket in "bkt", "other":
        seed(server, numbered(110), bucket)
    rest = progress_while_held(stitchfs, server, op, line, wanted, skip)
    assert line.startswith("du") or not rest.splitlines()[-1].startswith("Progress")


def test_the_bytes_of_one_large_file_count(stitchfs, server, here):
    write_tree(here, {"large": bytes(40 * MiB)})
    wanted = r"no file is finished yet; 40.0 MiB processed so far"
    progress_while_held(stitchfs, server, "compose", "cp large gs://bkt", wanted)


def test_a_quiet_or_short_run_prints_none(stitchfs, server):
    seed(server, numbered(3))
    server.latency = 0.05
    assert stitchfs("cp", "-qr", "--progress-interval", 0.01, "gs://bkt", ".").err == ""
    assert stitchfs("rm", "-r", "gs://bkt").err.count("\n") == 1
