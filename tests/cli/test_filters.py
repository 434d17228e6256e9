"""Nothing that a pattern was meant to spare is deleted or uploaded."""

import pytest

from tests.transfer.trees import contents, read_tree, seed, write_tree


@pytest.mark.parametrize(
    ("flag", "pattern", "cause"),
    [
        ("--exclude", "*.key\r", "line break"),
        ("--exclude", "*.pem\n*.key", "line break"),
        ("--exclude", "*.key ", "space"),
        ("--exclude", "\ufeff*.key", "byte order mark"),
        ("--exclude", "'*.key'", "quotes"),
        ("--exclude", "", "empty"),
        ("--exclude", "*.{key,pem}", "braces"),
        ("--exclude", "- *.key", "rsync"),
        ("--exclude", "gs://bkt/server.key", "URL"),
        ("--include", "!*.key", "git"),
        ("--include", "*.txt\r", "line break"),
        ("-x", ".*key\r", "line break"),
        ("-x", '".*key"', "quotes"),
    ],
)
def test_a_damaged_or_foreign_pattern_is_refused(stitchfs, server, here, flag, pattern, cause):
    write_tree(here / "d", {"new": b"n"})
    assert cause in stitchfs("sync", "--delete", flag, pattern, "d", "gs://bkt", status=2).err
    assert server.requests == []


@pytest.mark.parametrize(
    ("command", "flag", "value", "name"),
    [
        ("rsync", "--exclude", "secret.env,*.key", "secret.env"),
        ("sync", "--exclude", "secret.env, *.key", "sub/id.key"),
        ("sync", "--exclude", "*.pem;*.key", "id.key"),
        ("sync", "--exclude", "*.pem *.key", "id.key"),
        ("sync", "--exclude", "./d/secret", "secret/x"),
        ("sync", "--exclude", "{}/d/*.key", "id.key"),
        ("sync", "-x", "logs/*.txt", "logs/a.txt"),
        ("rsync", "-x", "a,b", "b/x"),
        ("rsync", "-x", "^:^a:b", "b"),
        ("rsync", "--exclude", "logs", "logs2024/x"),
        ("rsync", "--exclude", ".*.key", "id.key"),
    ],
)
def test_a_name_that_depends_on_the_reading_stops_every_deletion(stitchfs, server, here, command, flag, value, name):
    write_tree(here / "d", {"new": b"n"})
    seed(server, before := {name: b"s", "extra": b"e"})
    error = stitchfs(command, "-r", "--delete", flag, value.format(here.as_posix()), "d", "gs://bkt", status=1).err
    assert f"gs://bkt/{name}: It was left alone, because a pattern is ambiguous" in error
    assert contents(server) == before | {"new": b"n"}


@pytest.mark.parametrize(
    "words",
    [
        ["rsync", "--exclude", ".*.env"],
        ["sync", "--exclude", "secret.env,*.key"],
        ["cp", "-rT", "--exclude", "d/secret.env"],
        ["mv", "-T", "--exclude", "secret.env,*.key"],
        ["cp", "-rT", "--include", "public", "--include", "*.env,*.key"],
    ],
    ids=" ".join,
)
def test_a_name_that_depends_on_the_reading_is_not_copied(stitchfs, server, here, words):
    write_tree(here / "d", {"secret.env": b"s", "public": b"p"})
    assert "d/secret.env: It was left alone" in stitchfs(*words, "d", "gs://bkt", status=1).err
    assert contents(server) == {"public": b"p"}
    assert "secret.env" in read_tree(here / "d")


def test_the_flags_keep_their_meaning(stitchfs, server, here):
    write_tree(here / "d", files := {"new": b"n", "a.txt": b"a", "left": b"l"})
    spared = dict.fromkeys(["one,two", "xx", "logs/x", "Copy of b.txt", "left,right", "end ", "!x", "{a,b}"], b"")
    seed(server, spared | {"logs2": b""})
    globs = ["one,two", "logs", "Copy of *.txt", "left[,]right", "end[ ]", "**/!x", "[{]a[,]b[}]"]
    stitchfs("sync", "--delete", "-x", "x{1,3}$", *(f"--exclude={glob}" for glob in globs), "d", "gs://bkt")
    assert contents(server) == spared | files
