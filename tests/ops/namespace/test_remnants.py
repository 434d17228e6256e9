"""Hadoop's markers and managed folders, which outlast a directory's objects."""

import json
import subprocess
import sys
import threading
from urllib.request import Request, urlopen

import pytest

from stitchfs.testing import Fault

SUB, EMPTY = "d/sub_$folder$", "d/empty_$folder$"


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "stitchfs", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def tree(folder):
    return sorted(path.relative_to(folder).as_posix() + "/" * path.is_dir() for path in folder.rglob("*"))


@pytest.fixture
def hadoop(server):
    for name, data in {SUB: b"", EMPTY: b"", "d/sub/x": b"x"}.items():
        server.put(f"bkt/{name}", data)


DOWNLOADS = {
    "get": lambda fs, to: fs.get("bkt/d/", f"{to}/", recursive=True),
    "get a pattern": lambda fs, to: fs.get("bkt/d/*", f"{to}/", recursive=True),
    "cp": lambda fs, to: run("cp", "-rT", "gs://bkt/d", to),
    "cp a pattern": lambda fs, to: run("cp", "-r", "gs://bkt/d/*", to),
    "sync": lambda fs, to: run("sync", "gs://bkt/d", to),
    "mv": lambda fs, to: run("mv", "-T", "gs://bkt/d", to),
}


@pytest.mark.parametrize("way", DOWNLOADS)
def test_hadoops_markers_arrive_as_folders(fs, server, hadoop, tmp_path, way):
    DOWNLOADS[way](fs, tmp_path)
    assert tree(tmp_path) == ["empty/", "sub/", "sub/x"]
    assert len(server.names("bkt")) == (0 if way == "mv" else 3)


def test_a_marker_is_a_file_by_its_exact_name_or_with_bytes_or_between_buckets(fs, server, hadoop, tmp_path):
    fs.get(f"bkt/{SUB}", f"{tmp_path}/", recursive=True)
    server.put("bkt/e/full_$folder$", b"bytes")
    fs.get("bkt/e/", f"{tmp_path}/", recursive=True)
    assert tree(tmp_path) == ["full_$folder$", "sub_$folder$"]
    fs.rm_file(f"bkt/{SUB}")
    fs.copy("bkt/d", "bkt/f", recursive=True)
    assert fs.find("bkt/f") == ["bkt/f/empty_$folder$", "bkt/f/sub/x"]


def test_a_marker_cannot_lead_out_of_the_destination(fs, server, tmp_path):
    server.put("bkt/d/../out_$folder$", b"")
    with pytest.raises(PermissionError, match="lead out"):
        fs.get("bkt/d/", f"{tmp_path}/to/", recursive=True)
    assert not (tmp_path / "out").exists()


def test_sync_keeps_a_marker_and_its_folder_together(server, hadoop, tmp_path):
    run("sync", "gs://bkt/d", tmp_path)
    assert "copied" not in run("sync", "--delete", "--json", "gs://bkt/d", tmp_path).stdout
    assert tree(tmp_path) == ["empty/", "sub/", "sub/x"]
    (tmp_path / "empty").rmdir()
    run("sync", "--delete", tmp_path, "gs://bkt/d")
    assert server.names("bkt") == ["d/sub/x", SUB]


@pytest.mark.parametrize(
    ("name", "left"), [("d/sub", [EMPTY]), ("d/s?b/", [EMPTY]), ("d/empty", ["d/sub/x", SUB]), ("d/*", [])]
)
def test_removing_a_directory_takes_its_marker(fs, server, hadoop, name, left):
    foreseen = run("rm", "-r", "--dry-run", "--json", f"gs://bkt/{name}").stdout
    assert foreseen.count("gs://bkt/") == 3 - len(left)
    fs.rm(f"bkt/{name}", recursive=True)
    assert server.names("bkt") == left


def test_moving_a_directory_takes_its_marker(fs, server, hadoop):
    fs.mv("bkt/d/sub", "bkt/e", recursive=True)
    fs.mv("bkt/d/empty", "bkt/f", recursive=True)
    assert server.names("bkt") == ["e/x", "f/"]


def test_a_file_with_a_markers_name_stays(fs, server, hadoop):
    server.put(f"bkt/{SUB}", b"bytes")
    fs.rm("bkt/d/sub", recursive=True)
    assert server.names("bkt") == [EMPTY, SUB]


@pytest.fixture(params=[False, True], ids=["flat", "hierarchical"])
def managed(server, request):
    """Makes the bucket `man`. Calling it gives the managed folders that are left."""
    uniform = {"uniformBucketLevelAccess": {"enabled": True}}
    server.create_bucket("man", iamConfiguration=uniform, hierarchicalNamespace={"enabled": request.param})
    url = f"{server.url}/storage/v1/b/man/managedFolders"
    for name in ("d/", "d/full/", "d/deep/empty/", "d2/"):
        urlopen(Request(url, json.dumps({"name": name}).encode(), {"Content-Type": "application/json"})).close()
    server.put("man/d/full/x", b"x")

    def left():
        with urlopen(url) as reply:
            return [folder["name"] for folder in json.load(reply).get("items", [])]

    return left


REMOVALS = {
    "rm": lambda fs, _: fs.rm("man/d", recursive=True),
    "rm a pattern": lambda fs, _: fs.rm("man/?", recursive=True),
    "command": lambda fs, _: run("rm", "-r", "gs://man/d"),
}
TRANSFERS = {
    "mv": lambda fs, _: fs.mv("man/d", "bkt/d", recursive=True),
    "mv to disk": lambda fs, folder: run("mv", "gs://man/d", folder),
    "sync": lambda fs, folder: run("sync", "--delete", "--max-delete", "1", folder, "gs://man"),
}


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_managed_folders_go_with_their_directory(fs, managed, tmp_path, remove):
    remove(fs, tmp_path)
    assert (managed(), fs.ls("man")) == (["d2/"], ["man/d2"])


@pytest.mark.parametrize("transfer", TRANSFERS.values(), ids=TRANSFERS)
def test_a_move_or_a_sync_leaves_managed_folders_and_so_their_policies(fs, managed, tmp_path, transfer):
    transfer(fs, tmp_path)
    assert (managed(), fs.find("man")) == (["d/", "d/deep/empty/", "d/full/", "d2/"], [])


def test_rmdir_takes_only_an_empty_managed_folder(fs, managed):
    fs.rmdir("man/d2")
    with pytest.raises(OSError, match="not empty"):
        fs.rmdir("man/d/deep")
    assert managed() == ["d/", "d/deep/empty/", "d/full/"]


@pytest.mark.parametrize("managed", [False], indirect=True)
@pytest.mark.parametrize("op", ["list_managed_folders", "delete_managed_folder"])
def test_a_role_that_may_not_remove_managed_folders_removes_the_rest(server, managed, op):
    server.inject(Fault("status", op=op, status=403, times=None))
    done = run("rm", "-r", "gs://man/d")
    assert (server.names("man"), "gs://man/d/full/" in done.stdout) == ([], False)
    assert ("managed folder 'gs://man/d/full/' stays" in done.stderr) == (op == "delete_managed_folder")
    assert 403 in [request.status for request in server.requests]


def test_remnants_are_asked_for_beside_the_listing(fs, server):
    together = threading.Barrier(2, timeout=10)
    server.put("bkt/d/x", b"x")
    for op in ("list", "list_managed_folders"):
        server.before(op, together.wait)
    fs.rm("bkt/d", recursive=True)
    assert (server.names("bkt"), together.broken) == ([], False)
