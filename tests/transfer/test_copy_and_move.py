import pytest

from stitchfs.testing import Fault
from tests.support import ops
from tests.transfer.trees import contents, numbered, seed


def test_a_copy_keeps_fields_and_markers_and_moves_no_bytes(server, fs):
    server.put("bkt/d/p.html", b"<p>", contentType="text/html", metadata={"k": "v"})
    seed(server, {"d/": b"", "d/e/": b"bytes"})
    server.create_bucket("other")
    fs.copy("bkt/d", "other/d", recursive=True)
    assert contents(server, "other") == contents(server)
    assert server.stat("other/d/p.html")["contentType"] == "text/html"
    assert server.stat("other/d/p.html")["metadata"] == {"k": "v"}
    assert "download" not in ops(server)


def test_names_with_wildcards_are_each_moved_once(server, fs):
    names = ["r[1].csv", "r1.csv", "q?", "s*"]
    seed(server, {f"d/{name}": name.encode() for name in names})
    fs.mv("bkt/d/r[1].csv", "bkt/one/")
    fs.mv("bkt/d/*", "bkt/rest/")
    assert contents(server) == {"one/r[1].csv": b"r[1].csv"} | {f"rest/{name}": name.encode() for name in names[1:]}
    assert ops(server).count("move") == 4


def test_a_move_takes_markers_along(server, fs):
    seed(server, {"d/": b"", "d/full/": b"bytes", "d/empty/": b"", "d/sub/x": b"x"})
    fs.mv("bkt/d", "bkt/e", recursive=True)
    assert contents(server) == {"e/": b"", "e/full/": b"bytes", "e/empty/": b"", "e/sub/x": b"x"}


def test_a_file_and_folder_of_one_name_both_move(server, fs):
    seed(server, {"k": b"k", "k/child": b"c", "k2": b"2"})
    fs.mv("bkt/k", "bkt/m", recursive=True)
    assert contents(server) == {"m": b"k", "m/child": b"c", "k2": b"2"}


@pytest.mark.parametrize(
    ("source", "destination"),
    [("bkt/d/x", "gs://bkt/d/x"), ("bkt/d/x", "bkt/d/"), ("bkt/d", "bkt"), ("bkt/d/", "bkt/d"), ("bkt/d/*", "bkt/d")],
)
def test_a_move_onto_itself_changes_nothing(server, fs, source, destination):
    seed(server, before := {"d/x": b"x", "d/empty/": b"", "d/sub/": b"", "d/sub/y": b"y"})
    fs.mv(source, destination, recursive=True)
    assert contents(server) == before


def test_a_folder_cannot_move_into_itself(server, fs):
    seed(server, before := {"d/x": b"outer", "d/sub/x": b"inner"})
    with pytest.raises(OSError, match="into itself"):
        fs.mv("bkt/d/", "bkt/d/sub", recursive=True)
    assert contents(server) == before


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (["bkt/d/x", "bkt/d/d/x"], ["bkt/d/d/x", "bkt/d/x"]),  # a swap
        (["bkt/d/x", "bkt/d/d/x"], "bkt/flat/"),  # one name for two
        ("bkt/d/", "bkt/"),  # upward, where d/d/x would land on d/x
        ("bkt/d/*", "bkt/d/d"),
    ],
)
def test_a_move_overwrites_none_of_its_own_sources(server, fs, source, destination):
    seed(server, {"d/x": b"outer", "d/d/x": b"inner"})
    with pytest.raises(FileExistsError):
        fs.mv(source, destination, recursive=True)
    assert sorted(contents(server).values()) == [b"inner", b"outer"]


def test_a_folder_moves_only_when_recursive(server, fs):
    seed(server, {"d/x": b"x"})
    with pytest.raises(IsADirectoryError):
        fs.mv("bkt/d", "bkt/e")
    assert contents(server) == {"d/x": b"x"}


def test_a_copy_into_its_own_subtree_ends_and_can_be_repeated(server, fs):
    seed(server, numbered(30, "d/"))
    server.page_size = 4
    for _ in range(2):
        fs.copy("bkt/d/", "bkt/d/zzz", recursive=True, batch_size=2)
        assert contents(server) == numbered(30, "d/") | numbered(30, "d/zzz/")


def test_a_move_deletes_only_what_it_copied(server, fs):
    server.create_bucket("other")
    seed(server, {"d/failed": b"1", "d/moved": b"2", "d/replaced": b"old"})
    server.inject(Fault("status", op="rewrite", name="*failed", status=403, times=None))
    server.before("delete", lambda: seed(server, {"d/replaced": b"new", "d/newcomer": b"n"}), skip=1)
    with pytest.raises(PermissionError, match="failed"):
        fs.mv("bkt/d", "other/d", recursive=True, batch_size=1)
    assert contents(server) == {"d/failed": b"1", "d/newcomer": b"n", "d/replaced": b"new"}
    assert contents(server, "other") == {"d/moved": b"2", "d/replaced": b"old"}


def test_a_real_folder_is_renamed_in_one_request(server, fs):
    server.create_bucket("hns", hierarchicalNamespace={"enabled": True})
    seed(server, numbered(5, "d/sub/"), "hns")
    fs.mv("hns/d", "hns/e", recursive=True)
    assert contents(server, "hns") == numbered(5, "e/sub/")
    assert ops(server).count("rename_folder") == 1
    assert not {"move", "rewrite"} & set(ops(server))


def test_a_real_folder_merges_into_one_that_exists(server, fs):
    server.create_bucket("hns", hierarchicalNamespace={"enabled": True})
    seed(server, {"d/sub/x": b"x", "e/y": b"y"}, "hns")
    fs.mkdir("hns/d/empty")
    fs.mv("hns/d/", "hns/e", recursive=True)
    assert fs.find("hns", withdirs=True)[-5:] == ["hns/e", "hns/e/empty", "hns/e/sub", "hns/e/sub/x", "hns/e/y"]
    assert not fs.exists("hns/d")


def test_on_error_ignore_passes_over_missing_sources_only(server, fs):
    server.put("bkt/a", b"a")
    fs.copy(["bkt/missing", "bkt/a"], "bkt/d/", on_error="ignore")
    assert contents(server) == {"a": b"a", "d/a": b"a"}
    with pytest.raises(FileExistsError):
        fs.copy("bkt/a", "bkt/d/a", on_error="ignore", mode="create")


def test_a_copy_onto_itself_changes_the_key(fs, server):
    server.put("bkt/k", b"data")
    key = "projects/p/locations/us/keyRings/r/cryptoKeys/new"
    fs.copy("bkt/k", "bkt/k", kms_key_name=key)
    assert server.stat("bkt/k")["kmsKeyName"].startswith(key)


def test_ignoring_missing_sources_does_not_hide_a_missing_bucket(fs, server):
    server.put("bkt/k", b"data")
    with pytest.raises(FileNotFoundError, match="No such bucket"):
        fs.copy("bkt/k", "absent/k", on_error="ignore")
