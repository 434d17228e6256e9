"""A small run of `make torture`, and proof that its checker can fail."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import torture
from tests.platforms import posix_only
from tests.support import connect


@posix_only("SIGTERM to handle")
@pytest.mark.parametrize("releases", [False, True], ids=["alone", "beside earlier releases"])
def test_every_acknowledged_record_is_there_once_whole_and_in_order(releases):
    if releases and subprocess.run(["git", "cat-file", "-e", min(torture.RELEASES)], cwd=torture.ROOT).returncode:
        pytest.skip("this copy of the project has no history")
    outcome = torture.run(records=300, seed=1, seconds=240, threads=3, releases=releases, writers=4)
    assert outcome.violations == []
    assert outcome.endings["SIGKILL"]
    assert outcome.faulted > outcome.requests / 20


@posix_only("SIGTERM to handle")
def test_preconditions_alone_duplicate_records():
    outcome = torture.run(records=400, seed=1, seconds=240, without_commit_list=True)
    assert any(violation.startswith("duplicated") for violation in outcome.violations)


@pytest.mark.parametrize(
    ("log", "kinds"),
    [
        ("w 0 a\nsame\nw 1 b\n", []),
        ("w 0 a\nsame\nw 1 b\nsame\n", []),
        ("w 0 a\nw 1 b\n", ["lost"]),
        ("w 0 a\nsame\nsame\nw 1 b\nsame\n", ["duplicated"]),
        ("w 1 b\nsame\nw 0 a\n", ["out of order"]),
        ("w 0 a\nsame\nw 1 b\nsa", ["torn"]),
        ("w 0 a\nsame\nw 1 b\nw 2 c\n", ["refused but stored"]),
    ],
)
def test_the_checker_names_each_kind_of_violation(log, kinds):
    acknowledged = ["w 0 a", "same", "w 1 b"]
    noted = {"sent": [*acknowledged, "same", "w 2 c"], "acknowledged": acknowledged, "refused": ["w 2 c"]}
    assert [violation.partition(":")[0] for violation in torture.check(log, {"w": noted})] == kinds


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_writers_that_merge_flushes_all_progress_under_the_write_limit(server, mode):
    speed, names = 10, [f"w{number}" for number in range(4)]
    server.write_interval = 1 / speed
    server.put("bkt/log", b"")

    def everyone_has_published_twice():
        # No writer closes before this holds, so none gets its turn only because the others have left.
        return all(fs.metrics[f"appends_by_{mode}"] >= 2 for fs in filesystems)

    def write(name, fs):
        lines = []
        with fs.open("bkt/log", "a", append_mode=mode, flush_interval=1) as file:
            while not everyone_has_published_twice() and len(lines) < 10_000:
                lines.append(f"{name} {len(lines)}")
                print(lines[-1], file=file, flush=True)
                time.sleep(0.01)
            assert everyone_has_published_twice()
        return lines

    filesystems = [connect(speed=speed, timeout=600) for _ in names]
    with ThreadPoolExecutor(len(names)) as pool:
        written = list(pool.map(write, names, filesystems))
    log = server.get("bkt/log").decode().splitlines()
    assert [[line for line in log if line.startswith(name)] for name in names] == written
    assert 429 in {request.status for request in server.requests}
