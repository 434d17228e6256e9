import pytest

from stitchfs import GCSFileSystem
from stitchfs.filesystem.empty_directories import MOST
from tests.support import connect


def test_a_folder_exists_once_makedirs_has_returned(server, fs):
    fs.makedirs("gs://bkt/logs/run/", exist_ok=True)
    assert not server.requests
    server.put("bkt/logs/z", b"")

    other = connect(timeout=5)
    assert (other.isdir("bkt/logs/run"), other.exists("bkt/logs/run/"), other.ls("bkt/logs/run")) == (True, True, [])
    assert fs.ls("bkt/logs") == fs.glob("bkt/logs/*") == ["bkt/logs/run", "bkt/logs/z"]
    assert fs.find("bkt/logs", withdirs=True) == ["bkt/logs", "bkt/logs/run", "bkt/logs/z"]
    assert list(fs.walk("bkt/logs")) == [("bkt/logs", ["run"], ["z"]), ("bkt/logs/run", [], [])]
    assert (fs.find("bkt"), fs.exists("bkt/logs/ru")) == (["bkt/logs/z"], False)


@pytest.mark.parametrize(
    "remove",
    [
        lambda fs: fs.rmdir("bkt/a/b"),
        lambda fs: fs.rm("bkt/a/b"),
        lambda fs: fs.rm("bkt/a", recursive=True),
        lambda fs: fs.rm("bkt/a/*", recursive=True),
        lambda fs: fs.rm("bkt", recursive=True),
        lambda fs: (fs.touch("bkt/a/b/f"), fs.mv("bkt/a", "bkt/c", recursive=True)),
    ],
)
def test_until_it_is_removed(fs, remove):
    fs.makedirs("bkt/a/b", exist_ok=True)
    remove(fs)
    assert not fs.exists("bkt/a/b")


def test_files_go_into_it_and_a_tree_takes_its_name(server, fs, tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    server.put("bkt/b", b"b")
    for name in ("put", "moved", "tree", "b"):
        fs.makedirs(f"bkt/{name}", exist_ok=True)
    fs.put(tmp_path / "a", "bkt/put")
    fs.put(tmp_path / "a", "bkt/b")
    fs.mv("bkt/b", "bkt/moved")
    fs.put(tmp_path, "bkt/tree", recursive=True)

    assert {name: server.get(f"bkt/{name}") for name in server.names("bkt")} == dict.fromkeys(
        ["moved/b", "put/a", "tree/a"], b"a"
    )


def test_only_so_many_are_remembered(fs):
    for number in range(MOST):
        fs.makedirs(f"bkt/d/{number}", exist_ok=True)
    assert [fs.isdir(f"bkt/{name}") for name in ("d", "d/0", f"d/{MOST - 1}")] == [True, False, True]


def test_an_empty_write_to_a_name_with_a_slash_makes_a_marker(server, fs):
    fs.touch("bkt/a/")
    fs.touch("bkt/a/", truncate=False)
    fs.pipe({"bkt/b/": b"", "bkt/b/f": b""})
    with pytest.raises(IsADirectoryError):
        fs.pipe("bkt/c/", b"data")
    assert server.names("bkt") == ["a/", "b/", "b/f"]


@pytest.mark.parametrize("root", ["bkt/d", "bkt"])
def test_all_that_find_lists_can_be_removed(server, fs, root):
    for name in ("d/", "d/implicit/deep/f", "d/marked/", "d/marked/empty/", "d/f"):
        server.put(f"bkt/{name}", b"")
    fs.rm(fs.find(root, withdirs=True))
    assert server.names("bkt") == []


def test_split_path_as_dvc_calls_it():
    assert GCSFileSystem._split_path("gs://bkt/d/f#12", version_aware=True) == ("bkt", "d/f", "12")
    assert GCSFileSystem._split_path("bkt/d/f#12") == ("bkt", "d/f#12", None)
