"""Nothing that gcloud's reading of a filter would spare is deleted."""

import pytest

from tests.transfer.trees import contents, seed, write_tree


@pytest.mark.parametrize(
    ("command", "flag", "value", "name"),
    [
        ("rsync", "--exclude", "secret.env,*.key", "secret.env"),
        ("sync", "--exclude", "secret.env,*.key", "sub/id.key"),
        ("rsync", "-x", "a,b", "b/x"),
        ("rsync", "-x", "^:^a:b", "b"),
        ("rsync", "--exclude", "logs", "logs2024/x"),
        ("rsync", "--exclude", ".*.key", "id.key"),
    ],
)
def test_a_name_that_depends_on_the_reading_stops_every_deletion(stitchfs, server, here, command, flag, value, name):
    write_tree(here / "d", {"new": b"n"})
    seed(server, before := {name: b"s", "extra": b"e"})
    error = stitchfs(command, "--delete", flag, value, "d", "gs://bkt", status=1).err
    assert f"gs://bkt/{name}: gcloud would spare it" in error
    assert contents(server) == before | {"new": b"n"}


def test_what_a_list_names_is_not_uploaded(stitchfs, server, here):
    write_tree(here / "d", {"secret.env": b"s", "public": b"p"})
    assert "once for each" in stitchfs("rsync", "--exclude", "secret.env,*.key", "d", "gs://bkt", status=1).err
    assert contents(server) == {"public": b"p"}


def test_the_flags_keep_their_meaning(stitchfs, server, here):
    write_tree(here / "d", {"new": b"n"})
    seed(server, (spared := {"one,two": b"", "xx": b"", "logs/x": b""}) | {"logs2": b""})
    stitchfs("sync", "--delete", "--exclude", "one,two", "-x", "x{1,3}$", "--exclude", "logs", "d", "gs://bkt")
    assert contents(server) == spared | {"new": b"n"}
