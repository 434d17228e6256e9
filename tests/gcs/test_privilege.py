"""What each role can do, and that a denial is never taken for absence."""

import asyncio

import pytest

from stitchfs import UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, ops, temporaries

LARGE = noise(17 * MiB)


def role(server, *verbs, prefix="", **options):
    server.grant("token", [f"storage.objects.{verb}" for verb in verbs], prefix)
    return connect(token="token", **options)


def streamed(fs, path):
    with fs.open(path) as file:
        return b"".join(iter(lambda: file.read(MiB), b""))


def downloaded(method, **options):
    def read(fs, path, folder):
        getattr(fs, method)(path, str(folder / "out"), **options)
        return (folder / "out").read_bytes()

    return read


READS = {
    "cat": lambda fs, path, folder: fs.cat(path),
    "cat a list": lambda fs, path, folder: fs.cat([path])[path],
    "cat_ranges": lambda fs, path, folder: b"".join(fs.cat_ranges([path] * 2, [0, 3], [3, None], on_error="raise")),
    "open": lambda fs, path, folder: streamed(fs, path),
    "follow": lambda fs, path, folder: fs.open(path, follow=True).read(),
    "region": lambda fs, path, folder: fs.open_region(path).data.tobytes(),
    "get_file": downloaded("get_file"),
    "get": downloaded("get"),
    "recursive get": downloaded("get", recursive=True),
}


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "small", "large"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_role_that_can_only_get_reads(server, tmp_path, read, data):
    server.put("bkt/d/f", data)
    assert read(role(server, "get"), "bkt/d/f", tmp_path) == data


@pytest.mark.parametrize("name", ["bkt/d/f", "bkt/d/f.txt", "bkt/d/f[1]"])
def test_a_role_that_can_only_get_describes_a_file(server, name):
    server.put(name, b"abc")
    fs = role(server, "get")
    assert (fs.exists(name), fs.isfile(name), fs.isdir(name), fs.size(name), fs.du(name)) == (True, True, False, 3, 3)
    assert fs.ls(name) == fs.find(name) == fs.glob(name) == [name]
    assert fs.cat(name) == b"abc"


def written(mode):
    def write(fs, path, data, folder):
        with fs.open(path, mode) as file:
            file.write(data)

    return write


def uploaded(method):
    def write(fs, path, data, folder):
        (folder / "in").write_bytes(data)
        getattr(fs, method)(str(folder / "in"), path)

    return write


WRITES = {
    "pipe": lambda fs, path, data, folder: fs.pipe(path, data),
    "pipe if new": lambda fs, path, data, folder: fs.pipe_file(path, data, mode="create"),
    "wb": written("wb"),
    "xb": written("xb"),
    "put_file": uploaded("put_file"),
    "put": uploaded("put"),
}


@pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_role_that_can_only_create_writes_new_files(server, tmp_path, write, data):
    fs = role(server, "create")
    fs.makedirs("bkt/d", exist_ok=True)
    write(fs, "bkt/d/f", data, tmp_path)
    assert (server.names("bkt"), server.get("bkt/d/f") == data) == (["d/f"], True)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_role_that_can_only_create_replaces_nothing(server, tmp_path, write):
    server.put("bkt/f", b"good")
    with pytest.raises((PermissionError, FileExistsError), match="gs://bkt/f"):
        write(role(server, "create"), "bkt/f", b"bad", tmp_path)
    assert server.get("bkt/f") == b"good"


@pytest.mark.parametrize("mode", ["overwrite", "create"])
def test_a_role_that_can_only_create_is_not_told_that_its_own_write_was_denied(server, mode):
    server.inject(Fault("drop_reply", op="upload"))
    server.before("upload", lambda: server.advance(600), skip=1)  # the service no longer recognises the resend
    with pytest.raises(UnknownOutcomeError, match="gs://bkt/f"):
        role(server, "create").pipe_file("bkt/f", b"new", mode=mode)
    assert server.get("bkt/f") == b"new"


@pytest.mark.parametrize("verbs", [["create"], ["create", "get", "list"], ["create", "delete"]], ids="+".join)
def test_a_role_that_could_not_join_and_delete_parts_makes_none(server, verbs):
    server.grant("token", "storage.buckets.get")
    role(server, *verbs).pipe_file("bkt/f", LARGE)
    assert (server.names("bkt"), "upload" in ops(server)) == (["f"], False)


def test_a_role_limited_to_a_prefix_composes_inside_it(server):
    server.put("bkt/team/log", b"a")
    with pytest.raises(PermissionError, match="temp_prefix"):
        role(server, "*", prefix="team/").append("bkt/team/log", b"b", append_mode="compose")
    connect(token="token", temp_prefix="team").append("bkt/team/log", b"c", append_mode="compose")
    assert (server.get("bkt/team/log"), temporaries(server)) == (b"ac", [])


@pytest.mark.parametrize("append_mode", ["rewrite", "compose", "auto"])
def test_no_object_operation_needs_a_bucket_permission(server, tmp_path, append_mode):
    fs = role(server, "*", append_mode=append_mode)
    fs.mkdir("bkt/d")
    fs.pipe({"bkt/d/large": LARGE, "bkt/d/small": b"a"})
    for name in ("large", "small"):
        fs.append(f"bkt/d/{name}", b"+")
    fs.setxattrs("bkt/d/small", colour="red")
    fs.touch("bkt/d/small", truncate=False)
    fs.merge("bkt/d/merged", ["bkt/d/small", "bkt/d/small"])
    fs.copy("bkt/d", "bkt/e", recursive=True)
    fs.mv("bkt/e", "bkt/f", recursive=True)
    fs.get("bkt/f", str(tmp_path / "f"), recursive=True)
    fs.put(str(tmp_path / "f"), "bkt/g", recursive=True)

    assert fs.cat(fs.glob("bkt/g/*")) == {"bkt/g/large": LARGE + b"+", "bkt/g/merged": b"a+a+", "bkt/g/small": b"a+"}
    assert (fs.info("bkt")["type"], fs.ls("bkt"), fs.sweep("bkt")) == ("directory", ["bkt/d", "bkt/f", "bkt/g"], [])
    with pytest.raises(FileExistsError):
        fs.mkdir("bkt")
    fs.rm("bkt/", recursive=True)
    assert server.names("bkt") == []


def call(method, *args, **options):
    return lambda fs, path, folder: getattr(fs, method)(path, *args, **options)


ABOUT_ANY_PATH = {
    **{
        method: call(method)
        for method in ["info", "exists", "lexists", "isdir", "size", "ls", "find", "glob", "du", "tree", "ukey"]
    },
    "modified": call("modified"),
    "sizes": lambda fs, path, folder: fs.sizes([path]),
    "walk": lambda fs, path, folder: list(fs.walk(path)),
    "expand_path": call("expand_path", recursive=True),
    "pattern": lambda fs, path, folder: fs.glob(path + "*"),
    "cat a pattern": lambda fs, path, folder: fs.cat(path + "*"),
    "recursive cat": call("cat", recursive=True),
    "recursive get": READS["recursive get"],
    "recursive copy": call("copy", "bkt/out", recursive=True),
    "recursive copy, ignoring the missing": call("copy", "bkt/out", recursive=True, on_error="ignore"),
    "recursive mv": call("mv", "bkt/out", recursive=True),
    "recursive rm": call("rm", recursive=True),
    "rmdir": call("rmdir"),
    "coroutine": lambda fs, path, folder: asyncio.run(fs._exists(path)),
}
ABOUT_A_FILE = {
    **READS,
    **{method: call(method) for method in ["isfile", "head", "tail", "read_text", "rm", "rm_file"]},
    **{method: call(method, "bkt/out") for method in ["cp_file", "mv_file", "copy", "mv"]},
    "getxattr": call("getxattr", "colour"),
    "setxattrs": call("setxattrs", colour="red"),
    "touch": call("touch", truncate=False),
    "append": call("append", b"+"),
    "ab": call("open", "ab"),
    "r+b": call("open", "r+b"),
    "merge": lambda fs, path, folder: fs.merge("bkt/out", [path]),
    "rm a list": lambda fs, path, folder: fs.rm([path, "bkt/d/none"]),
}


@pytest.mark.parametrize("verbs", [[], ["create"]], ids=["no permission", "create"])
@pytest.mark.parametrize("name", {**ABOUT_ANY_PATH, **ABOUT_A_FILE})
def test_a_file_that_may_not_be_read_is_never_reported_absent(server, tmp_path, name, verbs):
    server.put("bkt/d/f", b"good")
    with pytest.raises(PermissionError, match="gs://bkt"):
        (ABOUT_ANY_PATH | ABOUT_A_FILE)[name](role(server, *verbs), "bkt/d/f", tmp_path)
    assert (server.names("bkt"), server.get("bkt/d/f")) == (["d/f"], b"good")


@pytest.mark.parametrize("name", ABOUT_ANY_PATH)
def test_a_directory_that_may_not_be_listed_is_never_reported_absent_or_empty(server, tmp_path, name):
    server.put("bkt/d/f", b"good")
    with pytest.raises(PermissionError, match="gs://bkt"):
        ABOUT_ANY_PATH[name](role(server, "get", "create", "delete"), "bkt/d", tmp_path)
    assert server.names("bkt") == ["d/f"]


@pytest.mark.parametrize("name", [*READS, "recursive cat", "cat a pattern", "recursive copy, ignoring the missing"])
def test_a_file_that_may_be_listed_but_not_read_is_never_skipped(server, tmp_path, name):
    server.put("bkt/d/f", b"good")
    with pytest.raises(PermissionError, match="gs://bkt"):
        (ABOUT_ANY_PATH | READS)[name](role(server, "list", "create"), "bkt/d/f", tmp_path)


def test_an_exact_name_beats_a_pattern_for_a_role_that_cannot_get(server):
    for name in ("r[1].csv", "r1.csv"):
        server.put(f"bkt/{name}", b"")
    role(server, "list", "delete").rm("bkt/r[1].csv")
    assert server.names("bkt") == ["r1.csv"]


def test_rm_of_a_directory_that_may_not_be_listed_deletes_nothing(server):
    server.put("bkt/d/k", b"")
    with pytest.raises(FileNotFoundError):
        role(server, "delete").rm("bkt/d")
    assert server.names("bkt") == ["d/k"]
