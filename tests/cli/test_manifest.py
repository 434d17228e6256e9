"""`-L` and `manifest=`."""

import csv
import os
from datetime import datetime

import pytest

from stitchfs.testing import Fault
from tests.platforms import WINDOWS
from tests.support import ops
from tests.transfer.trees import contents, read_tree, write_tree

HEADER = "Source,Destination,Start,End,Md5,Source Size,Bytes Transferred,Result,Description"
TIMES = "2126-01-31T12:00:00.020718Z,2126-01-31T12:00:00.023828Z"
AS_GCLOUD_WRITES = f"""{HEADER}\r
file://d/é,gs://bkt/d/é,{TIMES},8yzHPiAMwbZdCvdwa+Qpiw==,1,1,OK,\r
file://./d/b,gs://bkt/d/b,{TIMES},,1,0,skip,Skipping existing destination item (no-clobber): gs://bkt/d/b\r
file://d/c,gs://bkt/d/c,{TIMES},,1,0,error,HTTPError 503\r
"""
SAVED_AGAIN = {
    "as it was": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "line feeds, the last missing": lambda text: text.replace("\r", "").rstrip(),
    "carriage returns": lambda text: text.replace("\n", ""),
    "semicolons": lambda text: "sep=;\r\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "padding": lambda text: text.replace(",", " , "),
    "title and empty rows": lambda text: "Backup,,\r\n\r\n" + text.replace("\n", "\n,,,,\r\n\r\n"),
    "letter case": lambda text: text.replace(HEADER, HEADER.upper()).replace("OK", "Ok"),
    "columns reversed": lambda text: "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines()),
    "gsutil's column": lambda text: text.replace("Md5,", "Md5,UploadId,").replace(",1,", ",,1,").replace("1,,1", "1,1"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "sizes with a point": lambda text: text.replace(",1,1,", ",1.0,1.0,"),
    "cut short": lambda text: text + "file://d/c,gs://bkt/d/c,2026",
}


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_rerun_does_only_what_failed(stitchfs, server, here):
    odd = "d/a, b" if WINDOWS else 'd/a, "b"'
    write_tree(here, {odd: b"abc", "d/bad": b"de"})
    server.inject(Fault("status", op="upload", name="d/bad", status=403))
    stitchfs("cp", "-r", "-L", "log.csv", "d", "gs://bkt/", status=1)
    assert (here / "log.csv").read_text().startswith(HEADER + "\n")
    done, bad = sorted(rows(here / "log.csv"), key=lambda row: row["Result"])
    assert datetime.fromisoformat(done.pop("Start")) < datetime.fromisoformat(done.pop("End"))
    assert list(done.values())[:-1] == [f"file://{odd}", f"gs://bkt/{odd}", "", "3", "3", "OK"]
    assert (bad["Result"], bad["Source Size"], bad["Bytes Transferred"]) == ("error", "2", "0")
    assert "d/bad" in bad["Description"]

    server.clear_faults()
    server.delete(f"bkt/{odd}")
    assert "1 skipped" in stitchfs("cp", "-r", "-L", "log.csv", here / "d", "gs://bkt/").err
    assert contents(server) == {"d/bad": b"de"}


@pytest.mark.parametrize("save", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_manifest_that_others_wrote_is_read_and_extended(fs, server, here, monkeypatch, save):
    monkeypatch.chdir(write_tree(here, {"d/é": b"a", "d/b": b"b", "d/c": b"c"}))
    saved = save(AS_GCLOUD_WRITES)
    write_tree(here, {"log.csv": saved if isinstance(saved, bytes) else saved.encode()})
    for _ in range(2):
        fs.put("d", "bkt/", recursive=True, manifest="log.csv")
    assert contents(server) == {"d/b": b"b", "d/c": b"c"}  # a file that was only skipped is not done
    assert ops(server).count("upload") == 2


@pytest.mark.parametrize("change", [("2126", "2020"), (",1,1,OK", ",2,2,OK"), ("bkt/d/é", "bkt/e/é")], ids=str)
def test_a_row_without_a_fingerprint_is_judged_by_its_size_and_time(fs, server, here, monkeypatch, change):
    monkeypatch.chdir(write_tree(here, {"d/é": b"a", "log.csv": AS_GCLOUD_WRITES.replace(*change).encode()}))
    fs.put("d", "bkt/", recursive=True, manifest="log.csv")
    assert contents(server) == {"d/é": b"a"}


def test_a_source_that_has_changed_is_copied_again(stitchfs, server, here):
    for data, time in [(b"old", 2000), (b"new", 1000)]:
        os.utime(write_tree(here, {"a": data}) / "a", (time, time))
        for words in [("a", "gs://bkt/a"), ("gs://bkt/a", "gs://bkt/b"), ("gs://bkt/b", "back")]:
            assert stitchfs("cp", "-L", "log.csv", *words).err.startswith("Copied 1 file")
        assert (here / "back").read_bytes() == data
    assert stitchfs("cp", "-L", "log.csv", "gs://bkt/b", "back").err.startswith("1 skipped")


def test_only_the_very_copy_is_skipped(fs, server, here):
    write_tree(here, {"a": b"a", "b": b"b"})

    def is_copied(source, destination, **options):
        server.requests.clear()
        fs.put(here / source, destination, manifest=here / "log.csv", **options)
        return "upload" in ops(server)

    assert [is_copied("a", "bkt/x"), is_copied("a", "bkt/x"), is_copied("a", "bkt/y")] == [True, False, True]
    assert [is_copied("b", "bkt/x"), is_copied("a", "bkt/x")] == [True, True]
    assert [is_copied("a", "bkt/x", acl="private"), is_copied("a", "bkt/x", acl="private")] == [True, False]


def test_a_stored_fingerprint_is_still_understood(fs, server, here, monkeypatch):
    log = b"Source,Destination,Result,Description\nfile://a,gs://bkt/a,OK,fingerprint bad4be5f6e248bdb\n"
    monkeypatch.chdir(write_tree(here, {"a": b"a", "log.csv": log}))
    os.utime("a", (1000, 1000))
    fs.put("a", "bkt/a", manifest="log.csv")
    assert contents(server) == {}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (AS_GCLOUD_WRITES.encode("cp1252"), "UTF-8"),
        (b"name,price\nbread,2\n", "Source and Result"),
        (b"\n" * 100 + b"notes", "Source and Result"),
    ],
)
def test_another_file_is_left_alone(stitchfs, server, here, data, cause):
    write_tree(here, before := {"a": b"a", "log.csv": data})
    assert cause in stitchfs("cp", "-L", "log.csv", "a", "gs://bkt/", status=2).err
    assert (read_tree(here), contents(server)) == (before, {})


def test_an_unknown_result_is_named_and_not_trusted(stitchfs, server, here):
    write_tree(here, {"a": b"a", "log.csv": b"Source,Result\nfile://a,done\n"})
    assert "'done' instead of OK for file://a" in stitchfs("cp", "-L", "log.csv", "a", "gs://bkt/").err
    assert contents(server) == {"a": b"a"}


def test_nothing_is_copied_if_it_cannot_be_written(stitchfs, server, here):
    write_tree(here, {"a": b"a"})
    assert "log.csv" in stitchfs("cp", "-L", "missing/log.csv", "a", "gs://bkt/", status=1).err
    assert contents(server) == {}


def test_get_copy_and_mv(fs, server, here):
    server.put("bkt/a", b"a")
    fs.get("bkt/a", here / "a", manifest=here / "log.csv")
    fs.copy("bkt/a", "bkt/b", manifest=here / "log.csv")
    for _ in range(2):
        fs.mv("bkt/a", "bkt/b", manifest=here / "log.csv")
    assert [(row["Source"], row["Result"]) for row in rows(here / "log.csv")] == [
        ("gs://bkt/a", result) for result in ("OK", "OK", "OK", "skip")
    ]
    assert server.names("bkt") == ["b"]


def test_a_dry_run_records_nothing(stitchfs, here):
    write_tree(here, {"a": b"a"})
    stitchfs("cp", "--dry-run", "-L", "log.csv", "a", "gs://bkt/")
    assert read_tree(here) == {"a": b"a"}


def test_a_stream_is_never_skipped(stitchfs, server):
    for data in (b"first", b"second"):
        stitchfs("cp", "-L", "log.csv", "-", "gs://bkt/a", stdin=data)
    assert contents(server) == {"a": b"second"}
    assert [stitchfs("cp", "-L", "log.csv", "gs://bkt/a", "-").out for _ in range(2)] == ["second"] * 2


def test_appends_that_were_held_back_are_not_done(stitchfs, server, here):
    write_tree(here, {"a": b"a"})
    stitchfs("cp", "--append", "-L", "log.csv", "a", "b", "gs://bkt/all", status=1)
    write_tree(here, {"b": b"b", "c": b"c"})
    stitchfs("cp", "--append", "-L", "log.csv", "a", "b", "gs://bkt/all")
    stitchfs("cp", "--append", "-L", "log.csv", "a", "b", "c", "gs://bkt/all")
    assert contents(server) == {"all": b"abc"}


def test_the_manifest_is_not_moved_with_its_folder(stitchfs, server, here):
    write_tree(here, {"d/a": b"a"})
    assert "the manifest itself" in stitchfs("mv", "-L", "d/log.csv", "d", "gs://bkt/").err
    assert contents(server) == {"d/a": b"a"}
    assert len(rows(here / "d/log.csv")) == 1
