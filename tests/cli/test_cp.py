import json
import os
import signal
import tarfile
import zipfile

import pytest

from stitchfs.testing import Fault
from tests.platforms import WINDOWS, limiting_file_size, needs_links, posix_only
from tests.support import MiB, eventually, noise, ops, temporaries
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

TREE = {"a.txt": b"a", "sub/b.log": b"b", "sub/deep/c.txt": b"c", "empty/": b""}


def under(prefix, files):
    return {prefix + name: data for name, data in files.items()}


def test_a_tree_goes_up_across_and_down(stitchfs, server, here):
    write_tree(here / "d", TREE)
    server.create_bucket("other")
    assert stitchfs("-m", "cp", "-r", "d", "gs://bkt").err.startswith("Copied 3 files (3 B), 1 folder in ")
    stitchfs("cp", "-R", "gs://bkt/d", "gs://other/e")
    assert "download" not in ops(server)
    stitchfs("cp", "-r", "gs://other/e", "back")
    assert read_tree(here / "back") == TREE


def test_a_rerun_nests_as_in_gcloud_unless_told_not_to(stitchfs, server, here):
    write_tree(here / "d", {"x": b"x"})
    for _ in range(2):
        stitchfs("cp", "-r", "d", "gs://bkt/nested")
        stitchfs("cp", "-r", "-T", "d", "gs://bkt/same")
    stitchfs("cp", "-r", "d/.", "gs://bkt/dot/")
    assert server.names("bkt") == ["dot/x", "nested/d/x", "nested/x", "same/x"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["{}/*"], {"a.txt": b"a"}),
        (["{}/**.txt"], {"a.txt": b"a", "c.txt": b"c"}),
        (["-r", "{}/s*"], {"sub/b.log": b"b", "sub/deep/c.txt": b"c"}),
        (["{}/a.txt", "{}/sub/b.log"], {"a.txt": b"a", "b.log": b"b"}),
        (["-r", "{}", "--include", "*.txt", "--exclude", "deep"], {"d/a.txt": b"a"}),
        (["-r", "{}", "-x", r"sub/.*\.txt$|empty", "--exclude", "/a.txt"], {"d/sub/b.log": b"b"}),
    ],
)
def test_what_is_chosen_is_the_same_in_both_directions(stitchfs, server, here, args, expected):
    write_tree(here / "d", TREE)
    stitchfs("cp", *[arg.format("d") for arg in args], "gs://bkt/out/")
    assert contents(server) == under("out/", expected)
    seed(server, under("d/", TREE))
    stitchfs("cp", *[arg.format("gs://bkt/d") for arg in args], "out/")
    assert read_tree(here / "out") == expected


def test_a_small_file_is_one_request(stitchfs, server, here):
    server.put("bkt/x", b"x")
    assert "requests: 1\n" in stitchfs("--stats", "cp", "gs://bkt/x", ".").err
    stitchfs("cp", "x", "gs://bkt/d/")
    assert ops(server) == ["download", "upload"]


def test_streams(stitchfs, server):
    data = noise(20 * MiB)
    stitchfs("cp", "-", "gs://bkt/big", stdin=data)
    server.put("bkt/small", b"small")
    done = stitchfs("cp", "gs://bkt/big", "gs://bkt/small", "-")
    assert (done.out.encode(errors="surrogateescape") == data + b"small", done.err) == (True, "")
    assert "name a file and not a folder" in stitchfs("cp", "-", "gs://bkt/d/", status=1).err


@pytest.mark.parametrize(("mode", "commit"), [("rewrite", "upload"), ("COMPOSE", "compose")])
def test_an_append_lands_once_even_if_its_reply_is_lost(stitchfs, server, here, mode, commit):
    write_tree(here, {"one": b"1", "two": b"2"})
    stitchfs("cp", "--append", "-", "gs://bkt/p.html", stdin=b"0")
    server.inject(Fault("drop_reply", op=commit, name="p.html"))
    stitchfs("cp", "--append", "--append-mode", mode, "one", "two", "gs://bkt/p.html")
    assert contents(server) == {"p.html": b"012"}
    assert "drop_reply" in [request.fault for request in server.requests]
    assert server.stat("bkt/p.html")["contentType"] == "text/html"


def test_appending_several_sources_can_be_retried_without_repeating_any(stitchfs, server, here):
    seed(server, {"log": b"0", "two": b"2"})
    write_tree(here, {"one": b"1"})
    command = ["cp", "--append", "--json", "one", "gs://bkt/two", "three", "gs://bkt/log"]
    done = stitchfs(*command, status=1)
    assert "nothing was appended" in done.err
    assert [json.loads(line)["status"] for line in done.lines] == ["failed", "skipped", "skipped"]
    write_tree(here, {"three": b"3"})
    server.inject(Fault("status", op="upload", status=403))
    assert [json.loads(line)["status"] for line in stitchfs(*command, status=1).lines] == ["failed"] * 3
    server.requests.clear()
    stitchfs(*command, "--dry-run")
    stitchfs(*command)
    assert (server.get("bkt/log"), ops(server).count("upload")) == (b"0123", 1)


def test_appending_a_tree_adds_each_file_once_to_its_own_object(stitchfs, server, here):
    write_tree(here, {"d/a": b"a", "d/b": b"b"})
    seed(server, {"d/a": b"old "})
    stitchfs("cp", "--append", "-r", "d", "d", "gs://bkt/")
    assert contents(server) == {"d/a": b"old a", "d/b": b"b"}


def test_an_interrupted_append_says_that_it_may_have_landed(stitchfs, server, here):
    write_tree(here, {"x": b"x"})
    server.inject(Fault("stall", op="upload"))
    process = stitchfs.start("cp", "--append", "x", "gs://bkt/log")
    eventually(lambda: "upload" in ops(server))
    process.send_signal(signal.SIGINT)
    assert b"may have been completed" in process.stderr.read()
    assert process.wait(20) == 130


def test_a_role_that_can_only_create_uploads(stitchfs, server, here):
    write_tree(here, files := {"small": b"x", "d/big": noise(17 * MiB), "d/empty/": b""})
    server.grant(None, "storage.objects.create")
    stitchfs("cp", "small", "gs://bkt/small")
    stitchfs("cp", "-r", "d", "gs://bkt/d")
    assert "2 skipped" in stitchfs("cp", "-r", "-n", "small", "d", "gs://bkt/").err
    assert contents(server) == files


def test_a_role_that_can_only_get_downloads(stitchfs, server, here):
    seed(server, files := {"small[1]": b"x", "big": noise(17 * MiB)})
    server.grant(None, "storage.objects.get")
    stitchfs("cp", "gs://bkt/small[1]", "gs://bkt/big", ".")
    assert read_tree(here) == files
    assert stitchfs("cat", "gs://bkt/small[1]").out == "x"


@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"]])
def test_copying_starts_before_the_listing_ends(stitchfs, server, command):
    seed(server, numbered(300))
    server.page_size = 5
    stitchfs(*command, "-j2", "gs://bkt", "out")
    assert "list" in ops(server)[ops(server).index("download") :]


def test_a_file_cannot_take_the_name_of_a_folder(stitchfs, server, here):
    write_tree(here, {"x": b"x"})
    assert "cannot end in a slash" in stitchfs("cp", "-T", "x", "gs://bkt/d/", status=1).err
    assert server.names("bkt") == []


def test_no_clobber_is_a_precondition(stitchfs, server, here):
    write_tree(here, {"raced": b"ours", "kept": b"local"})
    server.before("upload", lambda: server.put("bkt/raced", b"theirs"))
    assert "1 skipped" in stitchfs("cp", "-n", "raced", "gs://bkt/").err
    assert (ops(server), server.get("bkt/raced")) == (["upload"], b"theirs")
    seed(server, {"kept": b"remote", "late": b"remote"})
    server.before("download", lambda: (here / "late").write_bytes(b"local"))
    stitchfs("cp", "-n", "gs://bkt/kept", "gs://bkt/late", ".")
    assert read_tree(here) == {"raced": b"ours", "kept": b"local", "late": b"local"}


def test_fields_and_generations(stitchfs, server, here):
    server.create_bucket("old", versioning={"enabled": True})
    write_tree(here, {"x": b"new"})
    first = server.put("old/x", b"old")["generation"]
    fields = ["--content-type", "text/x", "--cache-control", "no-store", "--metadata", "a=b=c", "--metadata", "d=é"]
    stitchfs("cp", "x", "gs://old/x", "--if-generation-match", first, *fields)
    stored = server.stat("old/x")
    assert (stored["contentType"], stored["cacheControl"]) == ("text/x", "no-store")
    assert stored["metadata"].items() >= {"a": "b=c", "d": "é"}.items()
    assert "has changed" in stitchfs("cp", "x", "gs://old/x", "--if-generation-match", first, status=1).err
    stitchfs("cp", f"gs://old/x#{first}", ".")
    assert read_tree(here) == {"x": b"old"}


@pytest.mark.parametrize(
    "names",
    [
        b"a\nb c\n",
        b"\xef\xbb\xbfa\r\n\r\n  \r\nb c",
        b"a\rb c\ra\r",
        b'"a"\r\n""\r\n"b c"\r\n',
        "a\r\nb c\r\n".encode("utf-16"),
        "\ufeffa\nb c".encode("utf-16-be"),
    ],
)
def test_names_on_standard_input(stitchfs, server, here, names):
    write_tree(here, {"a": b"a", "b c": b"b"})
    stitchfs("cp", "-I", "gs://bkt/d", stdin=names)
    assert contents(server) == {"d/a": b"a", "d/b c": b"b"}
    assert ops(server) == ["upload"] * 2


@pytest.mark.parametrize("names", ["a\r\n".encode("utf-16-le"), b".\0./a\0"])
def test_a_list_with_null_bytes_is_refused_with_the_cause(stitchfs, names):
    assert "Line 1 of standard input has a null" in stitchfs("cp", "-I", "gs://bkt/d", stdin=names, status=1).err


@pytest.mark.parametrize(
    ("line", "cause"), [(b"a ", "starts or ends with a space"), (b"a,", "looks like a row"), (b"\xe9", "is not in UTF")]
)
@pytest.mark.parametrize("command", [["cp", "-I", "."], ["rm", "-f", "-I"], ["restore", "-I"]], ids=" ".join)
def test_a_suspect_line_that_fails_is_named(stitchfs, server, command, line, cause):
    seed(server, {"a": b"a"})
    assert f"line 2 of standard input {cause}" in stitchfs(*command, stdin=b"\ngs://bkt/" + line, status=1).err
    assert server.names("bkt") == ["a"]


@pytest.mark.parametrize("command", [["cp", "-I", "."], ["rm", "-I"]])
def test_a_stray_space_after_a_name_is_pointed_out(stitchfs, server, command):
    seed(server, {"a": b"a"})
    cause = "cannot end in a dot or a space" if WINDOWS and "cp" in command else "ends with a space"
    assert cause in stitchfs(*command, stdin=b"gs://bkt/a \n", status=1).err
    assert server.names("bkt") == ["a"]


def test_a_dry_run_changes_nothing(stitchfs, server, here):
    write_tree(here / "d", {"x": b"x", "y": b"y"})
    seed(server, {"d/y": b"old"})
    assert stitchfs("cp", "-r", "-n", "--dry-run", "d", "gs://bkt").lines == ["would copy d/x -> gs://bkt/d/x"]
    assert stitchfs("mv", "--dry-run", "gs://bkt/d", "new").lines == ["would move gs://bkt/d/y -> new/y"]
    assert (contents(server), read_tree(here)) == ({"d/y": b"old"}, {"d/x": b"x", "d/y": b"y"})


def test_each_bad_object_is_named_and_the_rest_are_copied(stitchfs, server, here):
    seed(
        server,
        dict.fromkeys(["d/../../out.txt", "d/k", "d/k/child", "d/k2", "d/\x1b[31mdenied", "d/" + "n" * 300], b"x"),
    )
    server.inject(Fault("status", op="download", name="*denied", status=403))
    done = stitchfs("cp", "-r", "--json", "gs://bkt/d", "in/dest", status=1)
    assert read_tree(here) == {"in/dest/k": b"x", "in/dest/k2": b"x"}
    assert "error: gs://bkt/d/../../out.txt: Its name has an empty, '.' or '..' part" in done.err
    assert "error: gs://bkt/d/k/child: in/dest/k cannot be both a file and a folder" in done.err
    assert "error: gs://bkt/d/\\x1b[31mdenied: " in done.err
    assert f"error: gs://bkt/d/{'n' * 300}: " in done.err
    assert WINDOWS or "File name too long" in done.err
    assert "\x1b" not in done.err + done.out
    records = {record["source"]: record for record in map(json.loads, done.lines)}
    assert records["gs://bkt/d/k"] == {
        "status": "copied",
        "source": "gs://bkt/d/k",
        "destination": "in/dest/k",
        "bytes": 1,
    }
    assert records["gs://bkt/d/\x1b[31mdenied"]["error"] == ("OSError" if WINDOWS else "PermissionError")


@needs_links
def test_links_special_files_and_names_that_are_not_utf_8(stitchfs, server, here):
    root = write_tree(here / "d", {"file": b"x", os.fsdecode(b"caf\xe9"): b"x", "line\nbreak": b"x"})
    (root / "to-file").symlink_to("file")
    (root / "loop").symlink_to(".")
    (root / "broken").symlink_to("nowhere")
    os.mkfifo(root / "pipe")
    assert stitchfs("cp", "-r", "d", "gs://bkt", status=1).err.splitlines()[:-1] == [
        "warning: skipped d/broken: a broken symbolic link",
        "error: d/caf\\xe9: An object name must be valid UTF-8",
        "error: d/line\\nbreak: An object name cannot hold a carriage return or a line feed",
        "warning: skipped d/loop: a symbolic link to a folder",
        "warning: skipped d/pipe: not a regular file",
    ]
    assert contents(server) == {"d/file": b"x", "d/to-file": b"x"}


def test_sources_that_cannot_be_copied(stitchfs, server, here):
    seed(server, {"d/x": b"1", "e/x": b"2"})
    sources = ["gs://bkt/d", "gs://bkt/none", "gs://bkt/none*", "gs://bkt/d/x", "gs://bkt/e/x", "x"]
    errors = stitchfs("cp", "-j1", *sources, ".", status=1).err.splitlines()[:-1]
    assert errors == [
        "error: gs://bkt/d/: Is a directory. Use -r to include what is in it",
        "error: gs://bkt/none: No such file or directory",
        "error: gs://bkt/none*: Nothing matches this pattern",
        "error: gs://bkt/e/x: It was not copied, because gs://bkt/d/x also goes to ./x",
        "error: x: It was not copied, because gs://bkt/d/x also goes to ./x",
    ]
    assert read_tree(here) == {"x": b"1"}


@posix_only("/dev or /proc")
def test_a_write_that_fails_keeps_the_old_file(stitchfs, server, here):
    write_tree(here, {"big": b"old"})
    server.put("bkt/big", bytes(20 * MiB))
    assert (
        "big: File too large" in stitchfs("cp", "gs://bkt/big", ".", status=1, preexec_fn=limiting_file_size(MiB)).err
    )
    assert (read_tree(here), stitchfs.resume_files()) == ({"big": b"old"}, [])
    if os.path.exists("/dev/full"):
        assert "No space left on device" in stitchfs("cp", "gs://bkt/big", "/dev/full", status=1).err


def test_a_source_that_changes_midway_is_not_published(stitchfs, server, here):
    def grow():
        with open(here / "big", "ab") as file:
            file.write(b"more")

    write_tree(here, {"big": bytes(20 * MiB)})
    server.before("upload", grow)
    assert "big: The file changed" in stitchfs("cp", "big", "gs://bkt/", status=1).err
    assert (server.names("bkt"), temporaries(server), stitchfs.resume_files()) == ([], [], [])


def test_an_object_that_is_replaced_midway_is_not_mixed(stitchfs, server, here):
    server.put("bkt/big", bytes(20 * MiB))
    server.before("download", lambda: server.put("bkt/big", b"new"), skip=3)
    stitchfs("cp", "gs://bkt/big", ".")
    assert (read_tree(here), stitchfs.resume_files()) == ({"big": b"new"}, [])


def test_a_full_temporary_folder_is_named(stitchfs, server, here):
    write_tree(here, {"big": bytes(20 * MiB)})
    assert (
        "TMPDIR" in stitchfs("cp", "--append", "big", "gs://bkt/log", status=1, preexec_fn=limiting_file_size(MiB)).err
    )
    assert server.names("bkt") == []


def test_an_archive_that_cannot_be_opened_stops_no_other_source(stitchfs, server, here):
    write_tree(here, {"bad.zip": b"text", "d/x": b"x"})
    with tarfile.open(here / "dot.tar", "w") as archive:
        archive.add(here / "d", ".")
    errors = stitchfs("cp", "-r", "zip://::bad.zip", "zip://::none.zip", "tar://::dot.tar", "gs://bkt", status=1).err
    assert "error: zip://::bad.zip: BadZipFile: File is not a zip file" in errors
    assert "none.zip: No such file" in errors
    assert contents(server) == {"x": b"x"}


def test_other_filesystems_as_either_end(stitchfs, server, here):
    with zipfile.ZipFile(here / "a.zip", "w") as archive:
        archive.writestr("d/x", b"x")
        archive.writestr("d/sub/y[1]", b"y")
    stitchfs("cp", "-r", "zip://d::a.zip", "gs://bkt/")
    stitchfs("cp", "-r", "zip://*::a.zip", "gs://bkt/star/")
    stitchfs("cp", "-r", "zip://::a.zip", "gs://bkt/root/")
    files = {"d/x": b"x", "d/sub/y[1]": b"y"}
    assert contents(server) == files | under("star/", files) | under("root/", files)
    (here / "out").mkdir()
    stitchfs("sync", "gs://bkt/d", f"dir://d::file://{here}/out")
    assert "2 unchanged" in stitchfs("sync", "gs://bkt/d", f"dir://d::file://{here}/out").err
    assert read_tree(here / "out") == files
    assert stitchfs("cp", f"{server.url}/download/storage/v1/b/bkt/o/d%2Fx?alt=media", "-").out == "x"


def test_a_copy_into_its_own_subtree_ends(stitchfs, here):
    write_tree(here / "d", numbered(20))
    stitchfs("cp", "-r", "-T", "d", "d/zzz")
    assert read_tree(here / "d") == numbered(20) | numbered(20, "zzz/")


def test_a_billing_project(stitchfs, server):
    server.create_bucket("paid", billing={"requesterPays": True})
    server.put("paid/x", b"x")
    assert "--billing-project" in stitchfs("cp", "gs://paid/x", "-", status=1).err
    assert stitchfs("cp", "--anonymous", "--billing-project", "mine", "gs://paid/x", "-").out == "x"


def test_mv_removes_only_what_arrived(stitchfs, server, here):
    write_tree(here / "d", TREE)
    server.inject(Fault("status", op="upload", name="*b.log", status=403))
    stitchfs("mv", "d", "gs://bkt/", status=1)
    assert read_tree(here) == {"d/sub/b.log": b"b"}
    server.before("delete", lambda: server.put("bkt/d/a.txt", b"newer"))
    assert "it was replaced after it was listed" in stitchfs("mv", "-j1", "gs://bkt/d", "back", status=1).err
    assert contents(server) == {"d/a.txt": b"newer"}
    assert read_tree(here / "back") == {"a.txt": b"a", "sub/deep/c.txt": b"c", "empty/": b""}


@needs_links
def test_mv_never_loses_the_only_copy(stitchfs, server, here):
    write_tree(here, before := {"d/x": b"x"})
    seed(server, before)
    (here / "link").symlink_to("d")
    for args in [("gs://bkt/d/x", "gs://bkt/d"), ("gs://bkt/d", "gs://bkt/d/sub"), ("d/x", "link/x"), ("link", "e")]:
        stitchfs("mv", *args, status=1)
    assert "1 skipped" in stitchfs("mv", "-n", "d/x", "gs://bkt/d/x").err
    assert contents(server) == read_tree(here) == before


def test_a_name_on_standard_input_does_not_wait_for_the_next(stitchfs, server, here):
    write_tree(here, files := numbered(20))  # more than the first few, which get a thread each anyway
    process = stitchfs.start("cp", "-I", "gs://bkt/")
    for name in files:
        process.stdin.write(f"{name}\n".encode())
        process.stdin.flush()
        eventually(lambda name=name: name in server.names("bkt"))
    assert contents(server) == files
