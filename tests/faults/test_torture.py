"""A small run of `make torture`, and proof that its checker can fail."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import torture
from tests.platforms import posix_only
from tests.support import eventually, python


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


WRITER = """
    import itertools, pathlib, sys, time
    from tests.support import connect

    name, mode, folder = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
    fs = connect(speed=10, timeout=600)
    with fs.open("bkt/log", "a", append_mode=mode, flush_interval=1) as file:
        for number in itertools.takewhile(lambda _: not (folder / "stop").exists(), itertools.count()):
            print(name, number, file=file, flush=True)
            print(name, number)
            if fs.metrics[f"appends_by_{mode}"] >= 2:
                (folder / name).touch()
            time.sleep(0.01)
"""


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_writers_that_merge_flushes_all_progress_under_the_write_limit(server, tmp_path, mode):
    names = [f"w{number}" for number in range(4)]
    server.write_interval = 0.1
    server.put("bkt/log", b"")

    # Each is a process, since the writers in one process share a queue and do not race.
    with ThreadPoolExecutor(len(names)) as pool:
        writers = [pool.submit(python, WRITER, name, mode, tmp_path, cwd=torture.ROOT) for name in names]
        try:
            # None closes before all have published twice, so none gets its turn only because the others have left.
            eventually(lambda: all((tmp_path / name).exists() for name in names), seconds=60)
            eventually(lambda: 429 in {request.status for request in server.requests})
        finally:
            (tmp_path / "stop").touch()
    log = server.get("bkt/log").decode().splitlines()
    written = [writer.result().stdout.splitlines() for writer in writers]
    assert [[line for line in log if line.startswith(name)] for name in names] == written
