import asyncio
import gzip
import os

import pytest
from fsspec.callbacks import Callback

from stitchfs.testing import Fault
from tests.platforms import needs_links, posix_only
from tests.support import connect, ops
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

ODD = {"r[1].csv": b"bracket", "r1.csv": b"plain", "q?": b"query", "s*": b"star"}


def described(error):
    return "\n".join([str(error), *getattr(error, "__notes__", [])])


@pytest.mark.parametrize("marker", [b"", b"bytes"])
def test_markers_become_folders(server, fs, tmp_path, marker):
    seed(server, {"d/": marker, "d/x": b"x", "e/": b""})
    fs.get("bkt/", tmp_path, recursive=True)
    assert read_tree(tmp_path) == {"d/x": b"x", "e/": b""}


def test_only_empty_folders_become_markers(server, fs, tmp_path):
    write_tree(tmp_path, {"a/b/x": b"x", "a/empty/": b"", "c/d/": b""})
    fs.put(tmp_path, "bkt/t", recursive=True)
    assert contents(server) == {"t/a/b/x": b"x", "t/a/empty/": b"", "t/c/d/": b""}


def test_a_file_and_folder_of_one_name_is_reported_and_the_rest_copied(server, fs, tmp_path):
    seed(server, {"k": b"k", "k.txt": b"t", "k/child": b"c", "k2": b"2"})
    with pytest.raises(NotADirectoryError, match="both a file and a folder.*k/child"):
        fs.get("bkt/", tmp_path, recursive=True)
    assert read_tree(tmp_path) == {"k": b"k", "k.txt": b"t", "k2": b"2"}


@pytest.mark.parametrize("source", ["bkt/d/", "bkt/d/**"])
def test_no_name_leads_out_of_the_destination(server, fs, tmp_path, source):
    bad = ["d/../../out.txt", f"d/{tmp_path.as_posix()}/absolute", "d/a//b", "d/./c", "d/.."]
    seed(server, dict.fromkeys([*bad, "d/good"], b"x"))
    with pytest.raises(PermissionError) as raised:
        fs.get(source, tmp_path / "in/dest", recursive=True)
    assert read_tree(tmp_path) == {"in/dest/good": b"x"}
    assert [name for name in bad if f"bkt/{name}'" not in described(raised.value)] == []


@needs_links
def test_no_link_leads_out_of_the_destination(server, fs, tmp_path):
    write_tree(tmp_path, {"outside/kept": b"kept", "dest/real/": b""})
    (tmp_path / "dest/away").symlink_to(tmp_path / "outside")
    (tmp_path / "dest/file").symlink_to(tmp_path / "outside/kept")
    (tmp_path / "dest/near").symlink_to("real")
    seed(server, {"away/x": b"x", "away/sub/": b"", "file": b"x", "near/y": b"y"})
    with pytest.raises(PermissionError, match="leads out of the destination"):
        fs.get("bkt/", tmp_path / "dest", recursive=True)
    assert read_tree(tmp_path / "outside") == {"kept": b"kept"}
    assert read_tree(tmp_path / "dest/real") == {"y": b"y"}


@needs_links
def test_a_link_that_is_named_is_written_through(server, fs, tmp_path):
    write_tree(tmp_path, {"real": b"old"})
    (tmp_path / "link").symlink_to("real")
    server.put("bkt/x", b"new")
    fs.get("bkt/x", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


@posix_only("`?` in a file's name")
def test_names_with_wildcards_are_each_handled_once(server, fs, tmp_path):
    write_tree(tmp_path / "up[1]", ODD)
    fs.put(f"{tmp_path}/up[1]/*", "bkt/d")
    fs.get("bkt/d/*", tmp_path / "down")
    assert read_tree(tmp_path / "down") == ODD
    assert (ops(server).count("upload"), ops(server).count("download")) == (4, 4)


@posix_only("`?` in a file's name")
def test_an_exact_name_beats_its_reading_as_a_pattern(server, fs, tmp_path):
    write_tree(tmp_path / "up", ODD)
    fs.put(tmp_path / "up/r[1].csv", "bkt/d/")
    assert contents(server) == {"d/r[1].csv": b"bracket"}
    server.put("bkt/d/r1.csv", b"plain")
    fs.get("bkt/d/r[1].csv", tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == b"bracket"


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("name", ["missing", "missing/", "missing*"])
def test_a_missing_source_is_an_error(server, fs, tmp_path, name, recursive):
    for method, source, destination in [
        (fs.get, f"bkt/{name}", tmp_path / "x"),
        (fs.put, f"{tmp_path}/{name}", "bkt/x"),
        (fs.copy, f"bkt/{name}", "bkt/x"),
        (fs.mv, f"bkt/{name}", "bkt/x"),
    ]:
        with pytest.raises(FileNotFoundError, match="missing"):
            method(source, destination, recursive=recursive)
    assert read_tree(tmp_path) == contents(server) == {}


def test_each_small_file_is_one_request(server, fs, tmp_path):
    write_tree(tmp_path / "up", numbered(200, "sub/"))
    fs.put(tmp_path / "up", "bkt/d", recursive=True)
    assert ops(server).count("upload") == 200
    assert len(server.requests) <= 202
    server.requests.clear()
    fs.get("bkt/d", tmp_path / "down", recursive=True)
    assert len(server.requests) <= 203
    server.requests.clear()
    fs.get("bkt/d/sub/0001", tmp_path / "one")
    assert ops(server) == ["download"]


def test_write_options_apply_to_every_file(server, fs, tmp_path):
    write_tree(tmp_path, {"p.html": b"<p>", "q": b"q"})
    fs.put(tmp_path, "bkt/guessed", recursive=True)
    fs.put(tmp_path, "bkt/given", recursive=True, content_type="text/x", metadata={"k": "v"})
    assert server.stat("bkt/guessed/p.html")["contentType"] == "text/html"
    for name in ("p.html", "q"):
        assert server.stat(f"bkt/given/{name}")["contentType"] == "text/x"
        assert server.stat(f"bkt/given/{name}")["metadata"] == {"k": "v"}
    with pytest.raises(TypeError, match="content_type"):
        fs.put(tmp_path, "bkt/x", recursive=True, contenttype="text/x")


def test_create_mode_overwrites_nothing(server, fs, tmp_path):
    write_tree(tmp_path, {"a": b"new", "b": b"new"})
    server.put("bkt/a", b"old")
    with pytest.raises(FileExistsError, match="bkt/a"):
        fs.put(f"{tmp_path}/", "bkt", recursive=True, mode="create")
    assert contents(server) == {"a": b"old", "b": b"new"}


def test_roles_that_can_only_get_or_only_create(server, tmp_path):
    server.grant("writer", "storage.objects.create")
    server.grant("reader", "storage.objects.get")
    write_tree(tmp_path / "up", {"a": b"a", "sub/b": b"b", "empty/": b""})
    connect(token="writer").put(tmp_path / "up/a", "bkt/one")
    connect(token="writer").put(tmp_path / "up", "bkt/tree", recursive=True)
    assert contents(server) == {"one": b"a", "tree/a": b"a", "tree/sub/b": b"b", "tree/empty/": b""}
    for recursive in (False, True):
        connect(token="reader").get("bkt/one", tmp_path / f"got{recursive}", recursive=recursive)
        assert (tmp_path / f"got{recursive}").read_bytes() == b"a"


def test_two_lists_are_taken_as_written(server, fs, tmp_path):
    seed(server, {"a*": b"star", "ab": b"ab", "d/x": b"x"})
    fs.get(["bkt/a*", "bkt/ab", "bkt/d"], [tmp_path / "1", tmp_path / "new/2", tmp_path / "folder"])
    assert read_tree(tmp_path) == {"1": b"star", "new/2": b"ab", "folder/": b""}
    with pytest.raises(ValueError, match="2 sources, but 1 destination"):
        fs.get(["bkt/a*", "bkt/ab"], [tmp_path / "1"])


def test_a_pattern_pairs_with_a_list_in_name_order(server, fs, tmp_path):
    seed(server, {"b": b"b", "a": b"a"})
    fs.get("bkt/*", [tmp_path / "1", tmp_path / "2"])
    assert read_tree(tmp_path) == {"1": b"a", "2": b"b"}


def test_callbacks_count_files_and_their_branches_count_bytes(server, fs, tmp_path):
    class Parent(Callback):
        def branched(self, source, destination, **kwargs):
            return branches.setdefault(os.path.basename(source), Callback())

    files = {"a": b"123", "sub/b": b"12345"}
    write_tree(tmp_path / "up", files)
    for method, source, destination in [
        (fs.put, tmp_path / "up", "bkt/d"),
        (fs.get, "bkt/d", tmp_path / "down"),
        (fs.copy, "bkt/d", "bkt/e"),
    ]:
        parent, branches = Parent(), {}
        method(source, destination, recursive=True, callback=parent)
        assert (parent.size, parent.value) == (2, 2)
        assert {name: (each.size, each.value) for name, each in branches.items()} == {"a": (3, 3), "b": (5, 5)}


def test_gzip_is_decoded_unless_raw(server, fs, tmp_path):
    stored = gzip.compress(b"x" * 5000)
    server.put("bkt/d/z", stored, contentEncoding="gzip")
    fs.get("bkt/d", tmp_path / "plain", recursive=True)
    fs.get("bkt/d", tmp_path / "raw", recursive=True, raw=True)
    assert read_tree(tmp_path) == {"plain/z": b"x" * 5000, "raw/z": stored}


def test_cancelling_stops_the_remaining_work(server, fs, tmp_path):
    seed(server, numbered(50, "d/"))
    server.inject(Fault("stall", op="download", skip=3, times=None))

    async def cancel_midway():
        task = asyncio.create_task(fs._get("bkt/d", tmp_path, recursive=True, batch_size=2))
        while ops(server).count("download") < 5:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_midway())
    assert len({request.name for request in server.requests if request.op == "download"}) == 5
    assert len(read_tree(tmp_path)) == 3


def test_the_type_is_guessed_by_put_and_survives_a_copy_and_a_move(server, fs, tmp_path):
    write_tree(tmp_path, {"p.html": b"<p>"})
    fs.put(tmp_path / "p.html", "bkt/")
    fs.copy("bkt/p.html", "bkt/copy", metadata={"k": "v"})
    fs.mv("bkt/p.html", "bkt/moved")
    assert [server.stat(f"bkt/{name}")["contentType"] for name in ("copy", "moved")] == ["text/html"] * 2


@pytest.mark.parametrize("fault", ["flip", "cut", "status"])
def test_many_small_files_arrive_whole_through_faults(fs, server, tmp_path, fault):
    files = {f"{number:03}": b"%d" % number * number for number in range(100)}
    for name, data in files.items():
        server.put(f"bkt/d/{name}", data)
    server.inject(Fault(fault, op="download", skip=20, times=3))
    fs.get("bkt/d", tmp_path / "out", recursive=True)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == files
    assert sum(request.op == "download" for request in server.requests) == len(files) + 3
