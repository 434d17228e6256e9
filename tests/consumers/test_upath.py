import pickle
import stat

import pytest
from upath import UPath

import stitchfs
from tests.support import python

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["gs", "gcs", "stitchfs"])
def root(request, server):
    return UPath(f"{request.param}://bkt")


def test_the_bucket_is_the_drive(root):
    path = root / "d" / "a b#1.txt"

    assert isinstance(path.fs, stitchfs.GCSFileSystem)
    assert (path.drive, path.parts, path.name) == ("bkt", ("bkt/", "d", "a b#1.txt"), "a b#1.txt")
    assert str(path) == f"{root.protocol}://bkt/d/a b#1.txt"
    assert path.parent.parent == path.parent.parent.parent == root
    assert str(path.relative_to(root)) == "d/a b#1.txt"
    assert pickle.loads(pickle.dumps(path)) == path


def test_our_own_scheme_works_as_the_first_use_in_a_process():
    done = python("from upath import UPath; print(UPath('stitchfs://bkt/a').drive)")

    assert (done.stdout, done.stderr) == ("bkt\n", "")


def test_write_append_and_read(root):
    path = root / "d" / "log.txt"
    path.write_text("é\n", encoding="utf-8")
    with path.open("a", encoding="utf-8", buffering=1) as file:
        file.write("two\n")

    assert path.read_bytes() == "é\ntwo\n".encode()
    assert path.read_text(encoding="utf-8") == "é\ntwo\n"


def test_stat(server, fs, root):
    server.put("bkt/d/a", b"abc")

    file = (root / "d/a").stat()
    assert (file.st_size, file.st_mtime) == (3, fs.modified("bkt/d/a").timestamp())
    assert file.st_birthtime == file.st_ctime == fs.created("bkt/d/a").timestamp()
    assert stat.S_ISREG(file.st_mode)
    for directory in (root / "d", root):
        assert stat.S_ISDIR(directory.stat().st_mode)
        assert (directory.is_dir(), directory.is_file(), directory.exists()) == (True, False, True)
    assert not (root / "none").exists()


def test_touch_keeps_the_contents(server, fs, root):
    (root / "new").touch()
    server.put("bkt/old", b"abc")
    before = fs.modified("bkt/old")
    server.advance(5)
    (root / "old").touch()

    assert (server.get("bkt/new"), server.get("bkt/old")) == (b"", b"abc")
    assert fs.modified("bkt/old") > before
    with pytest.raises(FileExistsError):
        (root / "old").touch(exist_ok=False)


def test_mkdir_and_rmdir(server, root):
    directory = root / "a" / "b"
    directory.mkdir(parents=True)
    directory.mkdir(exist_ok=True)
    assert directory.is_dir()
    assert list(directory.iterdir()) == []
    with pytest.raises(FileExistsError):
        directory.mkdir()

    (directory / "f").touch()
    with pytest.raises(OSError, match="not empty"):
        directory.rmdir(recursive=False)
    (directory / "f").unlink()
    directory.rmdir(recursive=False)
    assert server.names("bkt") == []


def test_rmdir_of_a_tree(server, root):
    for name in ("d/", "d/e/f", "d2"):
        server.put(f"bkt/{name}", b"")

    (root / "d").rmdir(recursive=True)
    assert server.names("bkt") == ["d2"]


def test_making_the_parent_needs_no_right_to_make_buckets(server, root):
    server.grant(None, ["storage.objects.create", "storage.objects.get", "storage.objects.list"])

    (root / "file").parent.mkdir(parents=True, exist_ok=True)
    assert "create_bucket" not in [request.op for request in server.requests]


def test_glob_and_walk(server, root):
    for name in ("a.txt", "d/b.txt", "d/c.csv", "d/e/f.txt"):
        server.put(f"bkt/{name}", b"")

    def names(paths):
        return sorted(str(path.relative_to(root)) for path in paths)

    assert names(root.iterdir()) == names(root.glob("*")) == ["a.txt", "d"]
    assert names(root.glob("*/")) == ["d"]
    assert names((root / "d").glob("*.txt")) == ["d/b.txt"]
    assert names(root.rglob("*.txt")) == ["a.txt", "d/b.txt", "d/e/f.txt"]
    assert [(path.name, files) for path, _, files in (root / "d").walk()] == [
        ("d", ["b.txt", "c.csv"]),
        ("e", ["f.txt"]),
    ]


def test_rename_and_copy(server, root, tmp_path):
    server.put("bkt/d/a", b"a")

    assert (root / "d/a").rename(root / "d/b").read_bytes() == b"a"
    (root / "d").rename(root / "e")
    (root / "e/b").copy(root / "c")
    (root / "e").copy(UPath(tmp_path) / "e")
    assert server.names("bkt") == ["c", "e/b"]
    assert (tmp_path / "e/b").read_bytes() == b"a"
