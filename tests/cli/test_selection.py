"""Every command chooses the same files by name, size and age."""

import json
import os
import re
import time
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import pytest

from stitchfs.cli import arguments
from stitchfs.testing import Fault
from tests.transfer.trees import contents, read_tree, seed, write_tree

DAY = 86400
# The size and the age in days. Only `old.log` and `sub/old.log` pass all of `FLAGS`.
FILES = {
    "old.log": (1024, 40),
    "sub/old.log": (2048, 31),
    "young.log": (1024, 29),
    "ancient.log": (1024, 400),
    "small.log": (1023, 40),
    "large.log": (2049, 40),
    "old.txt": (1024, 40),
    "keep/old.log": (1024, 40),
    "sub/listed.log": (1024, 40),
}
PART = f".stitchfs-tmp/{'0' * 32}"  # of an upload that is running
CHOSEN = ["old.log", "sub/old.log"]
FLAGS = [
    "--min-age",
    "1M",
    "--max-age",
    "1y",
    "--min-size",
    "1",
    "--max-size",
    "2K",
    "--include",
    "*.log",
    "--exclude",
    "keep/",
    "--exclude-from",
    "list",
]


def put(server, name, size=1, days=0):
    server.put(f"bkt/{name}", bytes(size), metadata={"goog-reserved-file-mtime": str(int(time.time() - days * DAY))})


def write(path, size=1, days=0):
    write_tree(path.parent, {path.name: bytes(size)})
    os.utime(path, (time.time() - days * DAY,) * 2)


@pytest.mark.parametrize(
    "line",
    [
        *("ls -r gs://bkt/d", "ls gs://bkt/d/**", "ls -ra gs://bkt/d", "du gs://bkt/d"),
        *(
            "rm -rv gs://bkt/d",
            "rm -v gs://bkt/d/**",
            "rm -r --dry-run gs://bkt/d/*",
            "set -rv --metadata k=v gs://bkt/d",
        ),
        *("cp -rv gs://bkt/d out/", "cp -rv gs://bkt/d/* out/", "cp -rv d/* gs://bkt/out/", "mv -v d gs://bkt/out"),
        *("sync -v d gs://bkt/out", "check -v d gs://bkt/d", "check -v gs://bkt/d d"),
    ],
)
def test_one_definition(stitchfs, server, here, line):
    for name, facts in FILES.items():
        put(server, f"d/{name}", *facts)
        write(here / "d" / name, *facts)
    (here / "list").write_text("/sub/listed.log\n")
    printed = [each.partition(" -> ")[0].partition("#")[0] for each in stitchfs(*line.split(), *FLAGS).lines]
    assert sorted(each.rpartition("d/")[2] for each in printed if not each.endswith("/")) == CHOSEN
    if line.startswith("rm") and "--dry-run" not in line:
        assert server.names("bkt") == sorted(f"d/{name}" for name in FILES if name not in CHOSEN)


def test_totals_count_only_what_is_chosen(stitchfs, server):
    seed(server, {"d/a": b"1", "d/sub/b": b"22", "d/sub/c": b"333"})
    assert stitchfs("du", "-sc", "--min-size", "2B", "gs://bkt/d").out.split() == ["5", "gs://bkt/d", "5", "total"]
    totals = [json.loads(line) for line in stitchfs("du", "-c", "--json", "--max-size", "2B", "gs://bkt/d/sub").lines]
    assert totals == [{"url": url, "size": 2} for url in ("gs://bkt/d/sub/b", "gs://bkt/d/sub/", None)]
    assert stitchfs("ls", "--max-size", "1B", "gs://bkt/d").lines == ["gs://bkt/d/a"]
    assert stitchfs("ls", "--exclude", "a", "gs://bkt/d").lines == ["gs://bkt/d/sub/"]
    assert stitchfs("ls", "-r", "--min-size", "1G", "gs://bkt/d").lines == []


def test_files_that_are_named_are_judged_too(stitchfs, server, here):
    server.advance(-2 * DAY)
    server.put("bkt/old", b"created two days ago")
    server.advance(2 * DAY)
    server.put("bkt/new", b"")
    stitchfs("cp", "--min-age", "1d", "gs://bkt/old", "gs://bkt/new", ".")
    stitchfs("rm", "-I", "--min-age", "1d", stdin=b"gs://bkt/old\ngs://bkt/new\n")
    assert (list(read_tree(here)), server.names("bkt")) == (["old"], ["new"])


@pytest.mark.parametrize(("flag", "value"), [("--max-age", "1d"), ("--max-size", "10B")])
@pytest.mark.parametrize("upward", [True, False])
def test_sync_never_deletes_a_file_because_its_source_is_hidden(stitchfs, server, here, flag, value, upward):
    hidden, shown = (100, 5), (1, 0)
    ends = [lambda name, *facts: write(here / "d" / name, *facts), lambda *facts: put(server, *facts)]
    (to_source, to_destination), names = (ends, ["d", "gs://bkt"]) if upward else (ends[::-1], ["gs://bkt", "d"])
    to_source("both", *hidden)
    to_destination("both", *shown)
    to_destination("extra", *shown)
    to_destination("hidden extra", *hidden)
    assert stitchfs("check", flag, value, *names, status=1).lines == [f"extra {names[1]}/extra"]
    stitchfs("sync", "--delete", flag, value, *names)
    assert (contents(server) if upward else read_tree(here / "d")) == {"both": bytes(1), "hidden extra": bytes(100)}


def test_a_destination_outside_the_limits_is_still_compared(stitchfs, server, here):
    write(here / "d/f", 1)
    put(server, "f", 100)
    assert stitchfs("check", "--max-size", "10B", "d", "gs://bkt", status=1).lines == ["different gs://bkt/f"]
    stitchfs("sync", "--no-clobber", "--max-size", "10B", "d", "gs://bkt")
    assert server.get("bkt/f") == bytes(100)


@pytest.mark.parametrize("hierarchical", [False, True])
def test_rm_keeps_the_folders_that_still_hold_something(stitchfs, server, fs, hierarchical):
    uniform = {"uniformBucketLevelAccess": {"enabled": True}}
    server.create_bucket("tree", hierarchicalNamespace={"enabled": hierarchical}, iamConfiguration=uniform)
    for folder in "d", "d/emptied", "d/empty", "d/held", "d/held/deep", "d/outer", "d/outer/x.keep":
        fs.mkdir(f"tree/{folder}")
    request = Request(f"{server.url}/storage/v1/b/tree/managedFolders", json.dumps({"name": "d/managed/"}).encode())
    request.add_header("Content-Type", "application/json")
    urlopen(request).close()
    seed(server, dict.fromkeys(["d/emptied/a", "d/held/b", "d/held/deep/c.keep", PART], b""), "tree")
    before = fs.find("tree", withdirs=True)
    stitchfs("rm", "-r", "--min-size", "1B", "gs://tree/d")
    assert fs.find("tree", withdirs=True) == before

    words = ["rm", "-r", "--json", "--exclude", "*.keep", "gs://tree"]
    foreseen, done = (
        {json.loads(line)["destination"] for line in stitchfs(*words, *more).lines} for more in (["--dry-run"], [])
    )
    assert done == {f"gs://tree/d/{name}" for name in ("emptied/a", "held/b", "emptied/", "empty/")} == foreseen
    assert set(before) - set(fs.find("tree", withdirs=True)) == {url[5:].rstrip("/") for url in done}
    assert PART in server.names("tree")


def test_rm_spares_an_object_that_was_replaced_after_it_was_judged(stitchfs, server):
    put(server, "old", days=9)
    server.before("delete", lambda: server.put("bkt/old", b"new"))
    stitchfs("rm", "--min-age", "1w", "gs://bkt/old", status=1)
    assert contents(server) == {"old": b"new"}


@pytest.mark.parametrize("passes", [False, True])
def test_an_object_that_is_replaced_before_its_move_is_judged_again(stitchfs, server, here, passes):
    put(server, "d/f", days=9)
    server.before("download", lambda: put(server, "d/f", 2, days=8 * passes))
    stitchfs("mv", "--min-age", "1w", "gs://bkt/d", "out/")
    assert contents(server) == ({} if passes else {"d/f": bytes(2)})
    assert read_tree(here).get("out/d/f") == (bytes(2) if passes else None)


@pytest.mark.parametrize(
    ("line", "listed"),
    [
        ("mv --exclude keep d/a d/keep gs://bkt/out/", ""),  # as a shell expands d/*
        ("mv --exclude /keep d/keep gs://bkt/out/", ""),  # and on the next run
        ("cp --exclude keep/ d/a d/keep/k gs://bkt/out/", ""),
        ("mv -I --exclude keep/ --exclude .* gs://bkt/out/", "./d/a ./d/keep/k"),
        ("rm -I --exclude keep/", "gs://bkt/d/a gs://bkt/d/keep/k"),
        ("rm -rI --exclude keep/k", "gs://bkt/d/a gs://bkt/d/keep/"),
        ("set -r --exclude keep --metadata k=v gs://bkt/d/a gs://bkt/d/keep", ""),
    ],
)
def test_naming_what_is_in_an_excluded_folder_leaves_it_alone(stitchfs, server, here, line, listed):
    write_tree(here, files := {"d/a": b"a", "d/keep/k": b"k"})
    seed(server, files)
    before = server.stat("bkt/d/keep/k")
    error = stitchfs(*line.split(), stdin=listed.replace(" ", "\n").encode(), status=1).err
    assert "d/keep/k: It was left alone" in error
    assert "1 failed" in error
    assert (server.stat("bkt/d/keep/k"), read_tree(here)["d/keep/k"]) == (before, b"k")
    assert not [name for name in server.names("bkt") if name.startswith("out/") and name.endswith("k")]


@pytest.mark.parametrize("line", ["--exclude x/ x/", "--exclude x/ x/a", "--exclude /x x/*", "--exclude */ x"])
def test_the_folder_that_all_names_share_is_not_judged(stitchfs, server, here, line):
    write_tree(here, {"x/a": b"a", "x/x/b": b"b"})
    stitchfs("cp", "-r", *line.split(), "gs://bkt/")
    assert list(contents(server).values()) == [b"a"]


def test_an_object_with_the_name_of_the_folder_does_not_move_the_top(stitchfs, server):
    seed(server, {"d": b"", "d/keep": b"k", "d/a": b"a"})
    stitchfs("mv", "--exclude", "/keep", "gs://bkt/d", "gs://bkt/out/")
    assert server.names("bkt") == ["d/keep", "out/d", "out/d/a"]


@pytest.mark.parametrize("hierarchical", [False, True])
def test_a_dry_run_of_rm_names_the_folders_too(stitchfs, server, hierarchical):
    uniform = {"uniformBucketLevelAccess": {"enabled": True}}
    server.create_bucket("tree", hierarchicalNamespace={"enabled": hierarchical}, iamConfiguration=uniform)
    seed(server, {"d/sub/a": b"", "d/marked/": b""}, "tree")
    foreseen, done = (
        sorted(line.split()[-1] for line in stitchfs("rm", "-r", flag, "gs://tree").lines)
        for flag in ("--dry-run", "-v")
    )
    assert foreseen == done
    assert ("gs://tree/d/sub/" in done) == hierarchical


@pytest.mark.parametrize("pattern", ["*.key,*.pem", "logs/id.key"])
def test_rm_spares_what_a_mistaken_pattern_was_meant_for(stitchfs, server, pattern):
    seed(server, {"logs/id.key": b"", "logs/x": b""})
    assert "gs://bkt/logs/id.key: " in stitchfs("rm", "-r", "--exclude", pattern, "gs://bkt/logs", status=1).err
    assert server.names("bkt") == ["logs/id.key"]


def test_an_age_or_size_that_is_not_known_is_never_guessed(stitchfs, server):
    server.create_bucket("zonal", locationType="zone")
    server.advance(-9 * DAY)
    server.put("zonal/growing", b"x", finalized=False)
    server.put("zonal/done", b"x")
    stitchfs("rm", "-r", "--min-age", "2w", "gs://zonal")
    assert "not finalised" in stitchfs("rm", "-r", "--min-age", "1w", "gs://zonal", status=1).err
    assert server.names("zonal") == ["growing"]
    assert "size is not known" in stitchfs("cp", "--max-size", "1M", "-", "gs://bkt/x", status=1).err


@pytest.mark.parametrize("line", ["ls", "ls -l", "ls -r", "ls -a", "ls --json", "du", "rm -r --dry-run"])
def test_an_unfinalised_object_is_judged_by_its_true_size(stitchfs, server, fs, line):
    server.create_bucket("zonal", locationType="zone")
    server.put("zonal/log", b"x", finalized=False)
    server.put("zonal/small", b"x", finalized=False)
    fs.append("zonal/log", b"yz")
    printed = stitchfs(*line.split(), "--min-size", "3B", "--max-age", "1d", "gs://zonal").out
    assert re.findall(r"gs://zonal/(\w+)", printed) == ["log"]


@pytest.mark.parametrize("stored_time", [False, True])
def test_a_log_that_was_finalised_today_is_not_old(stitchfs, server, fs, stored_time):
    server.create_bucket("zonal", locationType="zone")
    server.advance(-9 * DAY)
    metadata = {"goog-reserved-file-mtime": str(int(time.time() - 9 * DAY))} if stored_time else {}
    server.put("zonal/log", b"x", finalized=False, metadata=metadata)
    server.put("zonal/old", b"x", metadata=metadata)
    server.advance(9 * DAY)
    fs.append("zonal/log", b"today")
    server.inject(Fault("status", op="delete", status=403))
    with pytest.raises(PermissionError):
        fs.mv("zonal/log", "bkt/log")  # which finalises it first
    stitchfs("rm", "-r", "--min-age", "1w", "gs://zonal")
    assert server.names("zonal") == ["log"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pattern_file_as_windows_saves_it(stitchfs, server, here, encoding):
    seed(server, dict.fromkeys(["a.key", "café", "#x", "tmp/y", "z"], b""))
    (here / "list").write_bytes("*.key\r\n\r\n# z\r\n ; z\r\n  café \t\r\n[#]x\r\ntmp/".encode(encoding))
    assert stitchfs("ls", "-r", "--exclude-from", "list", "gs://bkt").lines == ["gs://bkt/z"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"# rules\n- *.key\n", "on line 2 of 'list' looks like a rule"),
        (b"*.key # secrets", "ends? in a comment"),
        (b"build\\cache\r\n", "with / between folders"),
        (b"caf\xe9", "UTF-8"),
        ("*.key".encode("utf-16-le"), "control character"),
        (None, "'list' cannot be read"),
    ],
)
def test_a_pattern_file_that_could_be_misread_is_refused(stitchfs, server, here, saved, cause):
    if saved:
        (here / "list").write_bytes(saved)
    assert re.search(cause, stitchfs("rm", "-r", "--exclude-from", "list", "gs://bkt", status=2).err)
    assert server.requests == []


@pytest.mark.parametrize(
    "line",
    [
        "ls gs://bkt --min-size 10MB",
        "du gs://bkt --max-size -1",
        "cp x gs://bkt/x/. --max-age soon",
        "mv gs://bkt/x y --min-age 1H30M",
        "sync x gs://bkt/a//b --min-age=",
        "rm -r gs://bkt --min-age 3days",
        "rm -r gs://bkt --min-age 20250301",
        "check x gs://bkt --min-age 2d --max-age 1d",
        "set -r --metadata k=v gs://bkt --min-size 2M --max-size 1M",
    ],
)
def test_a_bad_limit_is_a_usage_error_before_any_request(stitchfs, server, line):
    assert re.search("--m(in|ax)-", stitchfs(*line.split(), status=2).err.splitlines()[-1])
    assert server.requests == []


def test_the_units_are_those_of_rclone():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    ages = {"90": 90, "500ms": 0.5, "1m": 60, "1h30m": 5400, "1.5D": 1.5 * DAY, "2w": 14 * DAY, "1M": 30 * DAY}
    ages |= {" 50y ": 50 * 365 * DAY, "2029-12-31T00:00Z": DAY}
    assert {text: now.timestamp() - arguments.age("", text, now) for text in ages} == ages
    sizes = {"0": 0, "10": 10240, "10B": 10, "1k": 1024, "1.5M": 3 * 2**19, "1Gi": 2**30, " 2 TiB": 2**41}
    assert {text: arguments.size("", text) for text in sizes} == sizes
