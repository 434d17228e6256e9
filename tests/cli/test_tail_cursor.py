"""`tail --cursor-file`, and `cat` of a log that grows."""

import pytest

from tests.support import MiB, eventually, noise


@pytest.fixture
def tail(stitchfs):
    return lambda *more, **options: stitchfs("tail", "--cursor-file", "seen", "gs://bkt/log", *more, **options)


def test_each_run_prints_the_whole_lines_that_are_new(tail, server, fs, here):
    first = "".join(f"{number}\n" for number in range(20))
    server.put("bkt/log", first.encode() + b"half")
    assert (tail().out, tail().out) == (first, "")

    fs.append("bkt/log", b" a line\nmore\n")
    (here / "seen").write_text((here / "seen").read_text().upper().strip() + "\r\n\r\n", "utf-16")
    assert (tail().out, tail().out) == ("half a line\nmore\n", "")
    assert [file.name for file in here.iterdir()] == ["seen"]


def test_a_replaced_log_or_a_wrong_cursor_prints_nothing_and_leaves_the_file(stitchfs, tail, server, here):
    server.put("bkt/log", b"one\n")
    server.put("bkt/other", b"one\n")
    (here / "seen").touch()
    assert tail().out == "one\n"
    saved = (here / "seen").read_text()

    assert "another object" in stitchfs("tail", "--cursor-file", "seen", "gs://bkt/other", status=1).err
    server.put("bkt/log", b"a longer line\n")
    done = tail(status=1)
    assert (done.out, "replaced" in done.err, "remove 'seen'" in done.err) == ("", True, True)
    assert (here / "seen").read_text() == saved
    (here / "seen").write_text(saved[:-3])
    assert "'seen': The cursor for 'gs://bkt/log' is damaged" in tail(status=1).err


def test_nothing_is_printed_if_the_cursor_cannot_be_saved(stitchfs, server):
    server.put("bkt/log", b"one\n")
    assert stitchfs("tail", "--cursor-file", "no folder/seen", "gs://bkt/log", status=1).out == ""


@pytest.mark.parametrize("more", [["-n", "5"], ["gs://bkt/other"]])
def test_options_that_conflict_are_refused(tail, more):
    assert "--cursor-file" in tail(*more, status=2).err


def test_a_follower_saves_as_it_goes_and_with_F_outlasts_a_replacement(stitchfs, tail, server, fs, here):
    process = stitchfs.start("tail", "-F", "-s", 0.02, "--cursor-file", "seen", "gs://bkt/log")
    server.put("bkt/log", b"old\n")
    assert process.stdout.readline() == b"old\n"
    server.put("bkt/log", b"one\ntw")
    assert process.stdout.readline() == b"one\n"
    fs.append("bkt/log", b"o\n")
    assert process.stdout.readline() == b"two\n"
    eventually(lambda: (here / "seen").read_text().split(".")[5] == "8")
    process.kill()
    process.wait()

    fs.append("bkt/log", b"three\n")
    assert tail().out == "three\n"


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_cat_gives_the_bytes_that_were_there_when_it_began(stitchfs, server, fs, mode):
    server.put("bkt/log", data := noise(3 * MiB))
    process = stitchfs.start("cat", "gs://bkt/log")
    start = process.stdout.read(10)  # it now waits for room in the pipe
    fs.append("bkt/log", b"more", append_mode=mode)
    assert (start + process.stdout.read() == data, process.wait()) == (True, 0)


def test_a_large_download_outlasts_an_append(stitchfs, server, here):
    server.put("bkt/logs/big", data := noise(20 * MiB))
    server.before("download", lambda: server.put("bkt/logs/big", data + b"more"))
    stitchfs("cp", "gs://bkt/logs/*", ".")
    assert (here / "big").read_bytes() == data


def test_the_command_uses_the_cache_and_doctor_shows_it(stitchfs, server, tmp_path):
    assert "cache:           none (FSSPEC_GS_CACHE_DIR is not set)" in stitchfs("doctor").lines
    stitchfs.env |= {"FSSPEC_GS_CACHE_DIR": str(tmp_path / "cache"), "FSSPEC_GS_CACHE_DIR_MAX_SIZE_MB": "100"}
    server.put("bkt/big", noise(20 * MiB))
    stitchfs("cp", "gs://bkt/big", "one")
    server.requests.clear()
    stitchfs("cp", "gs://bkt/bi*", "two")
    assert "download" not in [request.op for request in server.requests]
    assert f"{tmp_path / 'cache'} holds 20.0 MiB; the limit is 100.0 MiB" in stitchfs("doctor").out
