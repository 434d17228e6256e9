"""Names, directories, listings and limits."""

import time
from datetime import UTC, datetime

import fsspec
import pytest

from tests.support import KiB, connect, noise, ops, python


def fill(server, *keys):
    for key in keys:
        server.put(f"bkt/{key}", b"" if key.endswith("/") else key.encode())


def test_nothing_is_cached(fs, server):
    fill(server, "d/a")
    assert (fs.ls("bkt/d"), fs.size("bkt/d/a"), fs.exists("bkt/d/b")) == (["bkt/d/a"], 3, False)
    server.put("bkt/d/b", b"new")
    server.put("bkt/d/a", b"grown")
    assert (fs.ls("bkt/d"), fs.size("bkt/d/a"), fs.exists("bkt/d/b")) == (["bkt/d/a", "bkt/d/b"], 5, True)
    assert fs.open("bkt/d/a").read() == b"grown"


@pytest.mark.parametrize("held", [b"", b"bytes in a marker"])
def test_a_marker_is_always_a_directory(fs, server, tmp_path, held):
    fill(server, "e/", "d/x")
    server.put("bkt/d/", held)
    for path in ("bkt/d", "bkt/d/", "bkt/e", "bkt/e/"):
        assert (fs.info(path)["type"], fs.isdir(path), fs.isfile(path)) == ("directory", True, False)
    assert [(info["name"], info["type"]) for info in fs.ls("bkt", detail=True)] == [
        ("bkt/d", "directory"),
        ("bkt/e", "directory"),
    ]
    assert (fs.ls("bkt/e"), fs.ls("bkt/d"), fs.find("bkt"), fs.glob("bkt/d/*")) == ([], *[["bkt/d/x"]] * 3)

    fs.get("bkt/", tmp_path, recursive=True)
    assert ((tmp_path / "e").is_dir(), (tmp_path / "d/x").read_bytes()) == (True, b"d/x")
    fs.rm(["bkt/d", "bkt/e"], recursive=True)
    assert server.names("bkt") == []


def test_a_file_and_a_directory_of_one_name(fs, server, tmp_path):
    fill(server, "k", "k/child", "k2")
    assert fs.find("bkt") == ["bkt/k", "bkt/k/child", "bkt/k2"]
    assert (fs.cat("bkt/k"), fs.cat("bkt/k/child"), fs.isfile("bkt/k")) == (b"k", b"k/child", True)
    with pytest.raises(OSError, match="k"):
        fs.get("bkt/", tmp_path, recursive=True)
    assert (tmp_path / "k2").read_bytes() == b"k2"
    fs.rm("bkt/k")
    assert server.names("bkt") == ["k/child", "k2"]


def test_an_exact_name_beats_a_pattern_and_listed_names_are_not_expanded_again(fs, server):
    names = ["q?", "r1.csv", "r[1].csv", "s*"]
    fill(server, *(f"d/{name}" for name in names))
    fs.copy("bkt/d/*", "bkt/e/")
    assert fs.cat("bkt/e/*") == {f"bkt/e/{name}": f"d/{name}".encode() for name in names}
    assert ops(server).count("rewrite") == len(names)

    assert fs.cat("bkt/d/r[1].csv") == b"d/r[1].csv"
    fs.rm("bkt/d/r[1].csv")
    fs.rm("bkt/e/*")
    assert server.names("bkt") == ["d/q?", "d/r1.csv", "d/s*"]


def test_a_glob_lists_only_under_its_literal_prefix(fs, server):
    fill(server, "logs/2025-01/a.csv", "logs/2026-01/a.csv", "logs/2026-01/b.txt", "other/a.csv")
    assert fs.glob("bkt/logs/2026-*/*.csv") == ["bkt/logs/2026-01/a.csv"]
    assert all(r.query["prefix"].startswith("logs/2026-") for r in server.requests if r.op == "list")


def test_a_download_never_leaves_its_destination(fs, server, tmp_path):
    fill(server, "d/../../out.txt", "d/fine")
    with pytest.raises(OSError, match=r"\.\./\.\./out\.txt"):
        fs.get("bkt/d/", tmp_path / "a/b/", recursive=True)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["fine"]


def test_emptying_a_bucket_leaves_the_bucket(fs, server):
    fill(server, "a", "d/", "d/b")
    fs.rm("bkt/", recursive=True)
    assert (fs.ls("bkt"), fs.exists("bkt")) == ([], True)


def test_times_are_aware_and_in_utc_whatever_the_zone(fs, server, monkeypatch):
    moment = datetime(2024, 3, 1, 12, 0, 0, 250_000, UTC)
    server.advance(moment.timestamp() - time.time())
    stored = datetime.fromisoformat(server.put("bkt/f", b"")["updated"])
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        times = [fs.modified("bkt/f"), fs.created("bkt/f"), fs.info("bkt/f")["mtime"]]
    time.tzset()
    assert abs((stored - moment).total_seconds()) < 60
    assert [(each, each.tzinfo) for each in times] == [(stored, UTC)] * 3


def test_making_and_removing_directories(fs, server):
    fs.makedirs("bkt/a/b", exist_ok=True)
    assert server.requests == []
    fs.mkdir("bkt/d")
    fill(server, "implied/x")
    for existing in ("bkt/d", "bkt/implied", "bkt/implied/x", "bkt"):
        with pytest.raises(FileExistsError):
            fs.mkdir(existing)
    for full in ("bkt/implied", "bkt"):
        with pytest.raises(OSError, match="not empty"):
            fs.rmdir(full)
    assert server.names("bkt") == ["d/", "implied/x"]
    fs.rmdir("bkt/d")
    assert server.names("bkt") == ["implied/x"]


def test_only_a_bare_name_makes_or_removes_a_bucket(fs):
    for call in (lambda: fs.mkdir("new/d"), lambda: fs.makedirs("new"), lambda: fs.pipe("new/f", b"")):
        with pytest.raises(FileNotFoundError):
            call()
    fs.mkdir("new")
    assert fs.ls("") == ["bkt", "new"]
    fs.rmdir("new")
    assert fs.ls("") == ["bkt"]


def test_a_move_by_copy_spares_a_newcomer_under_the_old_name(fs, server):
    server.create_bucket("other")
    fill(server, "f")
    server.before("delete", lambda: server.put("bkt/f", b"newcomer"))
    fs.mv("bkt/f", "other/f")
    assert (server.get("bkt/f"), server.get("other/f")) == (b"newcomer", b"f")


LAYOUTS = {
    "flat numbers": [f"f{number:05}" for number in range(3000)],
    "folders": [f"{folder:02}/f{number:03}" for folder in range(20) for number in range(150)],
    "hashes": [noise(8, number).hex() for number in range(3000)],
    "one full folder among few": ["a", *(f"m/{number}" for number in range(2500)), "m0", "z/z"],
    "not ascii": [f"{start}{number}" for start in "aé日\uffee😀" for number in range(500)],
    "a folder for each": [f"{number:04}/f" for number in range(2000)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_listing_split_into_ranges_gives_each_name_once_and_in_order(fs, server, layout):
    server.page_size = 120
    fill(server, *(f"d/{key}" for key in LAYOUTS[layout]), "c", "d0")
    assert fs.ls("bkt/d") == list(dict.fromkeys(f"bkt/d/{key.partition('/')[0]}" for key in sorted(LAYOUTS[layout])))
    assert fs.du("bkt/d") == sum(len(f"d/{key}".encode()) for key in LAYOUTS[layout])
    assert fs.find("bkt/d") == [f"bkt/d/{key}" for key in sorted(LAYOUTS[layout])]
    assert any("startOffset" in request.query for request in server.requests)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("x" * 1025, "1,024 bytes"),
        ("é" * 513, "1,024 bytes"),
        ("a\r\nX-Injected: 1", "carriage return"),
        ("a\nDELETE /storage/v1/b/bkt/o/other HTTP/1.1", "line feed"),
        ("\udcff", "UTF-8"),
    ],
    ids=["long", "long in bytes", "CR LF", "LF", "not UTF-8"],
)
def test_an_illegal_name_is_refused_before_any_request(fs, server, key, cause):
    path = f"bkt/{key}"
    for call in (
        *(lambda method=method: method(path) for method in (fs.info, fs.cat, fs.open, fs.ls, fs.mkdir, fs.touch)),
        lambda: fs.rm(["bkt/fine", path]),
        lambda: fs.append(path, b"x"),
        lambda: fs.pipe({"bkt/fine": b"", path: b""}),
        lambda: fs.cp_file("bkt/fine", path),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    assert server.requests == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metadata": {"k": "v" * 8 * KiB}}, "8,192 bytes"),
        ({"content_type": "text/plain\r\nX-Injected: 1"}, "line break"),
        ({"cache_control": "a\nb"}, "line break"),
    ],
)
def test_fields_past_their_limits_are_refused_before_any_request(fs, server, options, cause):
    for mode in ("wb", "ab"):
        with pytest.raises(ValueError, match=cause):
            fs.open("bkt/f", mode, **options)
    assert server.requests == []


def test_a_name_of_the_greatest_length_can_be_appended_to_by_compose(server):
    fs, path = connect(append_mode="compose"), "bkt/" + "é" * 512
    fs.append(path, b"1")
    fs.append(path, b"2")
    assert (fs.cat(path), fs.metrics["appends_by_compose"]) == (b"12", 1)


def test_a_directory_that_exists_means_itself_inside_a_pattern(fs, server, tmp_path):
    fill(server, "d[1]/x", "d1/x", "e1/x")
    assert fs.glob("bkt/d[1]/*") == ["bkt/d[1]/x"]
    assert fs.glob("bkt/d[1]/**") == ["bkt/d[1]", "bkt/d[1]/x"]
    assert fs.glob("bkt/e[1]/*") == ["bkt/e1/x"]
    fs.get("bkt/d[1]/*", f"{tmp_path}/")
    assert (tmp_path / "x").read_bytes() == b"d[1]/x"
    fs.rm("bkt/d[1]/*")
    assert server.names("bkt") == ["d1/x", "e1/x"]


def test_a_time_in_seconds_after_a_hash_is_part_of_the_name(server):
    with fsspec.open("gs://bkt/run#1700000000", "wb") as file:
        file.write(b"data")
    assert server.names("bkt") == ["run#1700000000"]


def test_more_long_listings_at_once_than_there_are_threads(server):
    fill(server, *(f"d/{number}" for number in range(5)))
    server.page_size, server.latency = 2, 0.2
    code = """
        import resource, stitchfs
        from concurrent.futures import ThreadPoolExecutor
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        print(set(map(len, ThreadPoolExecutor(24).map(stitchfs.GCSFileSystem().ls, ["bkt/d"] * 24))))
    """
    assert python(code).stdout == "{5}\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda fs: fs.open("bkt/k", if_generation_match=5),
        lambda fs: fs.cat("bkt", recursive=True, generation=5),
        lambda fs: fs.cat_ranges(["bkt/k"], 0, 1, on_error="bogus"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(fs, server, call):
    with pytest.raises(ValueError):
        call(fs)
    assert ops(server) == []


def test_files_take_the_argument_names_of_fsspec(fs, server):
    fill(server, "abc")
    for mode in ("rb", "r+b"):
        with fs.open("bkt/abc", mode) as file:
            assert (file.seek(loc=-2, whence=2), file.read(length=1)) == (1, b"b")
