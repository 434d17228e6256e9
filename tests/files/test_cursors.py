"""A follower's cursor."""

import asyncio
import gzip
import io

import fsspec
import pytest

from stitchfs import ChecksumError, GCSFileSystem, ObjectChangedError
from stitchfs.testing import Fault
from tests.release import scenes
from tests.support import KiB, MiB, eventually, noise, python


def cursor_after(fs, size=-1, path="bkt/log"):
    with fs.open(path, follow=True) as file:
        file.read(size)
    return file.cursor


def resumed(fs, cursor, mode="rb", **options):
    return fs.open("bkt/log", mode, follow=True, cursor=cursor, **options)


@pytest.mark.parametrize("mode", ["rewrite", "compose", "group"])
@pytest.mark.parametrize("start", [b"", b"first\n"])
def test_another_process_goes_on(fs, server, mode, start):
    server.put("bkt/log", start)
    cursor = cursor_after(fs, 2)
    for _ in range(2):
        fs.append("bkt/log", b"more\n", append_mode=mode)
    code = """
        import sys, stitchfs
        with stitchfs.GCSFileSystem().open("gs://bkt/log", follow=True, cursor=sys.argv[1]) as file:
            print(file.read().hex())
    """
    assert bytes.fromhex(python(code, cursor).stdout) == start[2:] + b"more\nmore\n"


def test_the_format_stays(fs, server):
    scenes.put(server, "bkt/log", b"one\ntwo\n")
    assert cursor_after(fs, 4) == "v1.c265d0064028d7fd.1700000000000000.8.fcac93a4.4.cdeed57c"
    server.put("bkt/log", b"one\ntwo\nthree\n")
    assert resumed(fs, "v1.c265d0064028d7fd.1700000000000000.8.fcac93a4.4.cdeed57c").read() == b"two\nthree\n"


def test_resuming_fetches_only_what_is_new(fs, server):
    server.put("bkt/log", old := noise(3 * MiB))
    cursor = cursor_after(fs)
    for _ in range(50):  # more than the commit list remembers
        fs.append("bkt/log", b"new\n", append_mode="compose")
    server.requests.clear()
    with resumed(fs, cursor) as file:
        assert (file.tell(), file.read(200)) == (len(old), b"new\n" * 50)
    assert [(request.op, request.bytes_out < 4 * KiB) for request in server.requests] == [
        ("stat", True),
        ("download", True),
    ]


def test_much_that_is_new_is_checked_too(fs, server):
    server.md5 = False
    server.put("bkt/log", b"old")
    cursor = cursor_after(fs)
    server.put("bkt/log", b"old" + bytes(17 * MiB))
    with resumed(fs, cursor) as file:
        server.inject(Fault("flip", op="download"))
        with pytest.raises(ChecksumError):
            file.read()


@pytest.mark.parametrize("replacement", [b"ONE\ntwo\nthree\n", b"one\nTWO\nthree\n", b"one\n", b"", None])
def test_a_replaced_log_is_an_error(fs, server, replacement):
    server.put("bkt/log", b"one\ntwo\n")
    cursor = cursor_after(fs, 4)
    server.delete("bkt/log") if replacement is None else server.put("bkt/log", replacement)
    cause = "deleted or moved" if replacement is None else "replaced, not appended to"
    with pytest.raises(ObjectChangedError, match=f"{cause}: 'gs://bkt/log'"):
        resumed(fs, cursor)


def test_a_cursor_in_an_archive_outlasts_rotations(fs, server):
    server.put("bkt/log", b"")
    cursor = cursor_after(fs, 0)
    for line in (b"one\n", b"two\n"):
        fs.append("bkt/live", line)
        fs.merge("bkt/log", ["bkt/log", "bkt/live"], delete_sources=True)
        with resumed(fs, cursor) as file:
            assert file.read() == line
            cursor = file.cursor


def test_a_cursor_may_be_saved_as_people_save_text(fs, server):
    server.put("bkt/log", b"one\ntwo\n")
    cursor = cursor_after(fs, 4)
    for saved in (f"{cursor}\r\n", f"\ufeff {cursor.upper()}", cursor.encode("utf-8-sig")):
        assert resumed(fs, saved).read() == b"two\n"


def test_a_bad_cursor_is_refused_before_any_request(fs, server):
    for name in ("log", "other"):
        server.put(f"bkt/{name}", b"one\ntwo\n")
    cursor, other = cursor_after(fs, 4), cursor_after(fs, 4, "bkt/other")
    server.requests.clear()
    changed = [cursor[:at] + ("1" if cursor[at] != "1" else "2") + cursor[at + 1 :] for at in range(2, len(cursor))]
    cases = {"": "empty", other: "another object", "v2.x": "newer", cursor[:-1]: "damaged", "4": "damaged"}
    for text, cause in (cases | dict.fromkeys(changed, "damaged")).items():
        with pytest.raises(ValueError, match=cause):
            resumed(fs, text)
    for options in ({"follow": False}, {"compression": "gzip"}, {"mode": "wb"}, {"mode": "r+b"}):
        with pytest.raises(ValueError, match="cursor="):
            fs.open("bkt/log", **{"follow": True, "cursor": cursor, **options})
    with pytest.raises(TypeError, match="cursor"):
        resumed(fs, 4)
    assert server.requests == []


def test_a_gzip_encoded_object_has_no_cursor(fs, server):
    server.put("bkt/log", gzip.compress(b"one\n"), contentEncoding="gzip")
    with pytest.raises(io.UnsupportedOperation, match="gzip"):
        _ = fs.open("bkt/log").cursor


TEXT = "één\r\n\n日本\rlast\n"


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        *((name, TEXT.encode(name)) for name in ("utf-8", "utf-8-sig", "utf-16", "iso2022_jp_2")),
        ("utf-16", f"\ufeff{TEXT}".encode("utf-16-be")),
    ],
    ids=["utf-8", "with a mark", "utf-16", "stateful", "big-endian"],
)
@pytest.mark.parametrize("step", [lambda file: next(file, ""), lambda file: file.read(1)], ids=["line", "character"])
def test_text_goes_on_from_each_line(fs, server, encoding, stored, step):
    server.put("bkt/log", stored)
    pieces, cursor = [], None
    while not pieces or pieces[-1]:
        with resumed(fs, cursor, "r", encoding=encoding) as file:
            pieces.append(step(file))
        cursor = file.cursor
    assert "".join(pieces) == "één\n\n日本\nlast\n"


def test_a_cursor_serves_in_both_modes_unless_it_holds_a_decoders_state(fs, server):
    server.put("bkt/log", "één\r\ntwo\n".encode())
    with resumed(fs, None, "r") as file:
        for _line in file:
            break
        assert resumed(fs, file.cursor).read() == b"two\n"
    assert resumed(fs, cursor_after(fs, 7), "r").read() == "two\n"

    server.put("bkt/log", "\ufeffone\ntwo\n".encode("utf-16-be"))
    with resumed(fs, None, "r", encoding="utf-16") as file, pytest.raises(ValueError, match="text mode"):
        resumed(fs, file.readline() and file.cursor)


def test_through_fsspec_open(fs, server):
    server.put("bkt/log", b"one\ntwo\n")
    with fsspec.open("gs://bkt/log", "r", follow=True) as file:
        assert next(file) == "one\n"
        cursor = file.buffer.cursor
        fs.append("bkt/log", b"three\n")
        assert list(file) == ["two\n", "three\n"]

    instances = len(GCSFileSystem._cache)
    with fsspec.open("gs://bkt/log", follow=True, cursor=cursor) as file:
        assert file.read() == b"two\nthree\n"
    assert len(GCSFileSystem._cache) == instances


@pytest.mark.parametrize("mode", ["rb", "r"])
@pytest.mark.parametrize(
    "read", [lambda file: file.readline(), lambda file: file.readlines(), lambda file: file.read(9), next]
)
def test_a_read_that_fails_consumes_nothing(fs, server, mode, read):
    server.put("bkt/log", b"one\ntw")
    with resumed(fs, None, mode) as file:
        file.readline()
        cursor = file.cursor
        server.inject(Fault("status", op="stat", status=403))
        with pytest.raises(PermissionError):
            read(file)
        server.put("bkt/log", b"one\ntwo\n")
        assert file.cursor == cursor
        assert file.readline() in ("two\n", b"two\n")


@pytest.mark.parametrize("mode", ["rb", "r"])
def test_readlines_that_fails_gives_its_whole_lines_the_next_time(fs, server, mode):
    server.put("bkt/log", b"one\ntwo\n")
    with resumed(fs, None, mode) as file:
        server.inject(Fault("status", op="stat", status=403))
        with pytest.raises(PermissionError):
            file.readlines()
        assert len(file.readlines()) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
@pytest.mark.parametrize("read", [lambda file: file.read(), lambda file: file.read(99), "".join])
def test_a_line_that_ends_in_half_a_character_waits_for_the_rest(fs, server, encoding, read):
    stored = "one\nto 日".encode(encoding)
    server.put("bkt/log", stored[:-1])
    with resumed(fs, None, "r", encoding=encoding) as file:
        assert (read(file), read(file)) == ("one\n", "")
        server.put("bkt/log", stored)
        assert read(resumed(fs, file.cursor, "r", encoding=encoding)) == read(file) == "to 日"


def test_bytes_that_are_not_text_are_still_an_error(fs, server):
    server.put("bkt/log", b"one\xff")
    with pytest.raises(UnicodeDecodeError):
        resumed(fs, None, "r", encoding="utf-8").readline()


def test_async_iteration_keeps_the_cursor_at_each_line(fs, server):
    async def main():
        async with await fs.open_async("bkt/log", follow=True) as file:
            return [(line, file.cursor, await file.read(1)) async for line in file]

    server.put("bkt/log", b"one\ntwo\nthree\n")
    seen = [(line, resumed(fs, cursor).read(3), after) for line, cursor, after in asyncio.run(main())]
    assert seen == [(b"one\n", b"two", b"t"), (b"wo\n", b"thr", b"t"), (b"hree\n", b"", b"")]


def test_a_read_that_is_cancelled_as_it_ends_consumes_nothing(fs, server):
    async def main():
        async with await fs.open_async("bkt/log", follow=True) as file:
            reading = asyncio.ensure_future(file.readline())
            await asyncio.sleep(0)
            eventually(file.tell)  # which keeps the event loop from seeing that it has ended
            assert reading.cancel()
            await asyncio.wait([reading])
            return await file.readline()

    server.put("bkt/log", b"one\n")
    assert asyncio.run(main()) == b"one\n"
