import pytest
from etils import epath


@pytest.fixture
def root(server):
    epath.backend.fsspec_backend._get_filesystem.cache_clear()  # it would keep the last test's server
    return epath.Path("gs://bkt/root")


def test_files(server, root):
    (root / "a.txt").write_text("one\n")
    with (root / "a.txt").open("a") as file:
        file.write("two\n")
    (root / "a.txt").copy(root / "b.txt")
    (root / "b.txt").rename(root / "c.txt")
    (root / "c.txt").replace(root / "a.txt")
    (root / "empty").touch()

    assert (root / "a.txt").read_text() == "one\ntwo\n"
    assert (root / "a.txt").stat().length == 8
    (root / "a.txt").unlink()
    (root / "a.txt").unlink(missing_ok=True)
    assert server.names("bkt") == ["root/empty"]


def test_listings(server, root):
    for name in ("a.txt", "sub/b.txt", "sub/c.bin"):
        server.put(f"bkt/root/{name}", b"")

    assert sorted(root.iterdir()) == [root / "a.txt", root / "sub"]
    assert list(root.glob("*/*.txt")) == [root / "sub/b.txt"]
    assert [(folders, files) for _, folders, files in root.walk()] == [(["sub"], ["a.txt"]), ([], ["b.txt", "c.bin"])]


@pytest.mark.parametrize("exist_ok", [False, True])
def test_a_folder_is_filled_and_renamed_as_a_checkpoint_is(server, root, exist_ok):
    (root / "step.tmp").mkdir(parents=True, exist_ok=exist_ok)
    assert (root / "step.tmp").is_dir()
    assert list((root / "step.tmp").iterdir()) == []
    (root / "step.tmp/state").write_bytes(b"state")

    (root / "step.tmp").rename(root / "step")

    assert list(root.iterdir()) == [root / "step"]
    assert server.get("bkt/root/step/state") == b"state"
    root.rmtree()
    assert not root.exists()


def test_an_empty_folder(root):
    root.mkdir()
    with pytest.raises(FileExistsError):
        root.mkdir()
    root.mkdir(exist_ok=True)
    root.rmdir()
    assert not root.exists()
