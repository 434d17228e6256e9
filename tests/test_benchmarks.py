"""The benchmark runs and verifies, at a tiny scale. Nothing here looks at a time."""

import shutil
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from benchmarks import content
from benchmarks.clients import Gcsfs, Libcurl, Obstore, Stitchfs
from benchmarks.report import page, record, tables
from benchmarks.rows import Result, Row
from benchmarks.runner import run_row
from benchmarks.sections import SECTIONS
from benchmarks.sites import model, nginx
from benchmarks.trial import Sample
from benchmarks.workloads import large, small

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
WITH_PEERS = "throughput", "faults", "tls", "cli", "busy_reads", "busy_writes", "parsing"


def bench(*arguments):
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--scale=0.001",
        "--repeats=1",
        "--clients=stitchfs,libcurl",
        *arguments,
    ]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("section", "rows", "line"),
    [
        ("throughput", "get_file,write,find", "| `find`, 50 objects in 25 folders | "),
        ("memory", "open_files,rm", "| `rm`, 250 objects | "),
        ("cache", "epoch_get,warm", "| its requests, and their bytes | 1, 0.0 MiB |"),
        ("cache_growth", "regions,objects", "| 10 and 100 cached objects of 4 KiB, with eviction | "),
        ("growth", "append", "| compose append of 1 KiB, to 1.024 KiB and 1.024 MiB | "),
        ("busy_writes", "small", "| the busy thread's speed | "),
        ("parsing", "json_lines", "| `json.loads` of each line of an open file, 263 KiB | "),
        ("cli", "upload_many", "| upload 1 files of 4 KiB | "),
        ("cli", "check_many,check,set", "| check 10 files of 4 KiB | "),
        ("memory", "check,set,rm_filtered", "| `stitchfs set -r`, 1,000 objects | "),
        ("cli", "download_signed_in", "| signed in, download 262.1 KiB | "),
        pytest.param(
            "tls",
            "coroutines,threads",
            "| requests a second | ",
            marks=pytest.mark.skipif(not nginx.PROGRAM, reason="nginx"),
        ),
    ],
)
def test_a_section_prints_its_table(section, rows, line):
    run = bench(section, "--rows", rows)
    assert run.returncode == 0, run.stderr
    assert line in run.stdout


@pytest.mark.skipif(not nginx.PROGRAM, reason="nginx")
def test_nginx_sends_a_checksum_with_all_of_an_object_and_never_with_a_part(tmp_path):
    data = bytes(4096)
    with nginx.start(tmp_path) as site:
        site.put(site.root, {"a": data, "b": b"other"})
        url = f"{site.environ['BENCH_ENDPOINT']}/storage/v1/b/bench/o/run%2Fa?alt=media"
        trust = ssl.create_default_context(cafile=site.environ["SSL_CERT_FILE"])
        for span in ("", "0-", "0-4095", "0-4100", "0-10000", "-4096", "0-4094", "0-999", "1-", "1-9999", "-4095"):
            request = urllib.request.Request(url, headers={"Range": f"bytes={span}"} if span else {})
            with urllib.request.urlopen(request, context=trust) as reply:
                wanted = f"crc32c={content.crc([data])}" if reply.read() == data else None
                assert reply.headers["x-goog-hash"] == wanted, span
                assert reply.headers["x-goog-stored-content-length"] == "4096"


def test_a_borrowed_bucket_is_left_as_it_was(fs, server):
    fs.pipe_file("bkt/scratch/mine", b"kept")
    run = bench("throughput", "--rows=pipe", "--bucket=gs://bkt/scratch/")
    assert run.returncode == 0, run.stderr
    assert "gs://bkt/scratch/stitchfs-bench-" in run.stdout
    assert server.names("bkt") == ["scratch/mine"]


class Careless(Stitchfs):
    name = "careless"

    def cat(self, paths):
        return dict(zip(paths, reversed(super().cat(paths).values()), strict=True))

    def put_file(self, local, path):
        self.fs.pipe_file(path, local.read_bytes()[:-1])


@pytest.mark.parametrize("workload", [small.Cat(2), large.PutFile(100)])
def test_a_wrong_result_gets_no_time(workload, tmp_path, capsys):
    with model.start(tmp_path) as site:
        result = run_row(site, Row("row", "row", workload), [Stitchfs, Careless], repeats=1, timed=False)
    assert (list(result.medians), result.failed) == (["stitchfs"], ["careless"])
    assert "careless FAILED: wanted" in capsys.readouterr().err


def test_faults_fire_in_a_trial_and_not_after_it(tmp_path):
    row = Row("row", "row", small.Cat(10), faults=({"kind": "status", "skip": 1, "times": 3},))
    with model.start(tmp_path) as site:
        sample = run_row(site, row, [Libcurl], repeats=2, timed=False).medians["libcurl"]
        assert (sample.requests, sample.faults, site.meter().faults) == (13, 3, 6)


def test_a_client_that_does_not_sign_in_fails_a_signed_in_row(tmp_path, capsys):
    with model.start(tmp_path) as site:
        result = run_row(site, Row("row", "row", small.Cat(1), signed_in=True), [Libcurl], repeats=1, timed=False)
    assert result.failed == ["libcurl"]
    assert "401" in capsys.readouterr().err


def test_a_part_of_a_section_updates_its_record(tmp_path):
    rows = [Row(name, name, small.Cat(1), (Stitchfs, Gcsfs)) for name in ("first", "second")]

    def write(row, started, repeats, **times):
        result = Result(row, {name: Sample(time, 0, 0, 0, 0, 0, 0) for name, time in times.items()}, [])
        run = record.Run(started, repeats, "a machine", {name: f"{name} 1" for name in times})
        return record.update(tmp_path / "section.jsonl", rows, record.of([result], run))

    write(rows[1], "earlier", 3, stitchfs=4, gcsfs=8)
    write(rows[0], "later", 3, stitchfs=1, gcsfs=3)
    everything = write(rows[1], "last", 5, stitchfs=2)
    assert tables.race(record.results(everything, rows))[1:] == [
        ["first", "1.00 s", "3.00 s (3.00x)", ""],
        ["second", "2.00 s", "8.00 s (4.00x)", ""],
    ]
    assert page.conditions("a site", everything, 1).splitlines() == [
        "Median of 3 to 5 runs, on a site.",
        "a machine; stitchfs 1, gcsfs 1.",
        "The clients were measured at different times in `second`.",
    ]


def test_a_winning_peer_is_reported_and_the_limit_is_no_peer():
    row = Row("cat", "cat", small.Cat(1), (Stitchfs, Libcurl, Gcsfs, Obstore))
    times = {"stitchfs": 2.0, "libcurl": 0.5, "gcsfs": 7.0, "obstore": 1.0}
    results = [Result(row, {name: Sample(time, 0, 0, 0, 0.5, 0, 0) for name, time in times.items()}, [])]
    line = ["cat", "2.00 s", "0.500 s (0.25x)", "7.00 s (3.50x)", "1.00 s (0.50x)", "50% / 50%"]
    assert tables.race(results)[1] == line
    assert tables.peer_wins("throughput", results) == "- throughput: cat, time: obstore at 1.00 s, against 2.00 s."


@pytest.mark.parametrize("name", [*SECTIONS, *(f"{name} wins" for name in WITH_PEERS)])
def test_writing_replaces_one_block_of_the_page(name, tmp_path):
    copy = Path(shutil.copy(page.PAGE, tmp_path))
    page.replace_block(copy, name, "new")
    before, after = copy.read_text().split(f"<!-- begin {name} -->\nnew\n<!-- end {name} -->")
    assert page.PAGE.read_text().startswith(before)
    assert page.PAGE.read_text().endswith(after)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows=nope"], "no row 'nope'"),
        (["tls", "--bucket=gs://bkt"], "no section for a bucket 'tls'"),
        (["--bucket=gs://bkt/*"], "no wildcard"),
        (["--write"], "full sizes"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, server):
    run = bench(*arguments)
    assert run.returncode == 2
    assert message in run.stderr


def test_many_writers_print_their_table():
    command = [sys.executable, "-m", "benchmarks.writers", "--setups", "group", "--writers", "65", "--seconds", "0.5"]
    run = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "| 65 | processes, `group` | " in run.stdout
