"""fsspec's caches end an append or an update by uploading their whole copy. It is still a change of the object."""

import fsspec
import pytest

from stitchfs import ConflictError
from tests.ops.write.test_inheritance import guarded, protection, server  # noqa: F401 - a fixture

# ruff: noqa: F811 - the fixture above is an argument below


@pytest.fixture(params=["simplecache", "filecache"])
def cache(request, fs, tmp_path):
    return fsspec.filesystem(request.param, fs=fs, cache_storage=str(tmp_path))


def write(cache, mode, data):
    with cache.open("bkt/k", mode) as file:
        file.write(data)


@pytest.mark.parametrize(("mode", "expected"), [("ab", b"old+"), ("r+b", b"+ld")])
def test_a_change_through_a_cache_keeps_the_acl_key_and_class(server, cache, mode, expected):
    before = guarded(server)
    write(cache, mode, b"+")
    assert (server.get("bkt/k"), protection(server, "bkt/k")) == (expected, before)


def test_so_does_one_in_the_caches_transaction(server, fs, tmp_path):
    before, cache = guarded(server), fsspec.filesystem("simplecache", fs=fs, cache_storage=str(tmp_path))
    with cache.transaction:
        write(cache, "ab", b"+")
        cache.pipe_file("bkt/new", b"new")
    assert (server.get("bkt/k"), protection(server, "bkt/k"), server.get("bkt/new")) == (b"old+", before, b"new")


def test_an_append_to_an_outdated_copy_loses_nobodys_bytes(server, fs, cache):
    server.put("bkt/k", b"")
    write(cache, "ab", b"1")
    fs.append("bkt/k", b"2")
    with pytest.raises(ConflictError, match="outdated copy"):
        write(cache, "ab", b"3")
    write(cache, "ab", b"3")
    assert server.get("bkt/k") == b"123"


def test_a_missing_object_is_created_where_a_wrapper_puts_it(server, fs, tmp_path):
    folder = fsspec.filesystem("dir", path="bkt/folder", fs=fs)
    write(fsspec.filesystem("simplecache", fs=folder, cache_storage=str(tmp_path)), "ab", b"new")
    assert server.get("bkt/folder/bkt/k") == b"new"
