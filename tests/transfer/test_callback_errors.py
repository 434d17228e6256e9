"""A progress callback's own exception stops the call, and reaches the caller unchanged."""

import asyncio
import errno
import io
import os

import pytest
from fsspec.callbacks import Callback

import stitchfs
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

# Each is a class that some retry, restart or recovery acts on.
KINDS = [
    FileNotFoundError, FileExistsError, IsADirectoryError, PermissionError, TimeoutError, ConnectionError, OSError,
    stitchfs.ConflictError, stitchfs.ChecksumError, stitchfs.ObjectChangedError, ValueError,
]  # fmt: skip
CALLS = {
    "get_file": (["bkt/a", "new"], {}),
    "put_file": (["a", "bkt/new"], {}),
    "get": (["bkt/a", "new"], {"on_error": "ignore"}),
    "put": (["a", "bkt/new"], {"on_error": "ignore"}),
    "copy": (["bkt/a", "bkt/new"], {"on_error": "ignore"}),
    "mv": (["bkt/a", "bkt/new"], {}),
}


class Failing(Callback):
    """Raises once. In a bulk call, it is the branch that counts a file's bytes that does."""

    def __init__(self, error, method="relative_update"):
        super().__init__()
        self.errors = [error]
        setattr(self, method, self._fail)

    def _fail(self, *arguments):
        if self.errors:
            raise self.errors.pop()

    def branched(self, *names):
        return self


@pytest.fixture(autouse=True)
def sources(server, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"a": b"data"}))
    seed(server, {"a": b"data"})


def check(call, error, method="relative_update"):
    before = str(error)
    with pytest.raises(type(error)) as raised:
        call(Failing(error, method))
    assert raised.value is error
    assert (str(error), error.__context__, getattr(error, "__notes__", None)) == (before, None, None)


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_every_kind_by_every_call(fs, server, name, awaited):
    arguments, options = CALLS[name]

    def call(callback):
        seed(server, {"a": b"data"})
        result = getattr(fs, "_" * awaited + name)(*arguments, callback=callback, **options)
        return asyncio.run(result) if awaited else result

    for kind in KINDS:
        check(call, kind(errno.EIO, "the callback's"))
    assert os.listdir() == ["a"]


@pytest.mark.parametrize("method", ["set_size", "branched", "close"])
def test_every_method_of_the_callback(fs, method):
    check(lambda callback: fs.get("bkt/a", "new", callback=callback), FileNotFoundError("the callback's"), method)


def test_a_download_to_a_stream(fs):
    check(lambda callback: fs.get_file("bkt/a", outfile=io.BytesIO(), callback=callback), TimeoutError("slow"))


@pytest.mark.parametrize("kind", [TimeoutError, stitchfs.ChecksumError, stitchfs.ObjectChangedError, SystemExit])
def test_large_files_are_not_started_again_and_leave_nothing(fs, server, tmp_path, kind):
    write_tree(tmp_path, files := {"a": bytes(40 * 2**20)})
    seed(server, files)
    check(lambda callback: fs.get_file("bkt/a", "new", callback=callback), kind("stop"))
    for parallel in ("always", False):
        options = {"parallel_uploads": parallel}
        check(lambda callback, options=options: fs.put_file("a", "bkt/new", callback, **options), kind("stop"))
    assert (list(read_tree(tmp_path)), server.names("bkt")) == (["a"], ["a"])


def test_the_other_files_are_not_tried(fs, server, tmp_path):
    write_tree(tmp_path / "d", numbered(20))
    check(lambda callback: fs.put("d", "bkt/d", True, callback, batch_size=1), OSError("stop"), "set_size")
    check(lambda callback: fs.put("d", "bkt/d", True, callback, batch_size=1), OSError("stop"))
    assert contents(server).keys() <= {"a", "d/0000"}
