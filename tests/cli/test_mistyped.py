"""A destination gives what its author meant, or a refusal."""

import os

import pytest

from tests.platforms import HOME, posix_only
from tests.transfer.trees import contents, read_tree, write_tree

DAMAGED = [
    " gs://bkt/x", "\ufeffgs://bkt/x", '"gs://bkt/x"', "'gs://bkt/x'", "\u201cgs://bkt/x\u201d", "\u200bgs://bkt/x",
    "<gs://bkt/x>", "gs:/bkt/x", "gs:\\\\bkt\\x", "gs//bkt/x", "gs;//bkt/x", "gs ://bkt/x", "GS:bkt/x", "\ts3://bkt/x",
]  # fmt: skip


@pytest.mark.parametrize("destination", DAMAGED)
def test_a_damaged_url_is_never_a_local_name(fs, server, here, monkeypatch, destination):
    monkeypatch.chdir(here)
    server.put("bkt/a", b"a")
    for get in (fs.get, fs.get_file):
        with pytest.raises(ValueError, match="gs://BUCKET/NAME"):
            get("bkt/a", destination)
    assert os.listdir(here) == []


@posix_only("names with a colon")
@pytest.mark.parametrize("command", ["cp", "mv", "sync"])
def test_not_even_where_the_same_slip_has_made_a_folder(stitchfs, here, command):
    write_tree(here, before := {"d/a": b"a", " gs:/bkt/x/old": b"o"})
    assert "byte order mark" in stitchfs(command, "-r", "d", " gs://bkt/x", status=2).err
    assert read_tree(here) == before


@posix_only("names with a colon")
def test_what_the_slip_left_can_still_be_reached(stitchfs, fs, server, here, monkeypatch):
    monkeypatch.chdir(here)
    write_tree(here, {"gs:/bkt/a": b"a"})
    stitchfs("cp", "gs:/bkt/a", "GS://bkt/a")
    stitchfs("cp", "gs://bkt/a", "./gs:/bkt/b")
    fs.put("gs:/bkt/b", "bkt/b")
    assert contents(server) == {"a": b"a", "b": b"a"}


@pytest.mark.parametrize("key", [".", "d/.", "d/../", "d/ ", "d\\", 'x"'])
def test_a_habit_of_disks_is_refused_in_a_bucket(stitchfs, server, here, key):
    write_tree(here, {"a": b"a"})
    assert "cp -T" in stitchfs("cp", "a", f"gs://bkt/{key}", status=2).err
    assert contents(server) == {}


@pytest.mark.parametrize("key", ["x//y", "/x", "./x", "d/../x"])
def test_a_name_that_a_script_joined_is_kept_with_a_warning(stitchfs, server, here, key):
    write_tree(here, {"a": b"a"})
    assert "warning" in stitchfs("cp", "a", f"gs://bkt/{key}").err
    assert contents(server) == {key: b"a"}


def test_a_stray_ending_can_come_from_the_source(stitchfs, server, here):
    write_tree(here, {"a ": b"a"})
    stitchfs("cp", "a ", "gs://bkt/a ")
    assert contents(server) == {"a ": b"a"}


def test_such_a_name_can_be_made_on_purpose_and_then_used(stitchfs, server, here):
    write_tree(here, {"d/a": b"a"})
    stitchfs("cp", "-T", "d/a", "gs://bkt/x/./first")
    stitchfs("sync", "d", "gs://bkt/x/.")
    assert contents(server) == {"x/./first": b"a", "x/./a": b"a"}


@pytest.mark.parametrize("destination", ["bkt/.", "bkt/d/.", "bkt/d/..", "bkt/d/./"])
def test_put_takes_no_dot_for_a_folder(fs, server, here, destination):
    write_tree(here, {"a": b"a"})
    with pytest.raises(ValueError, match=r"no '\.' or '\.\.'"):
        fs.put(str(here / "a"), destination)
    assert contents(server) == {}


def test_a_quoted_tilde_is_the_home_folder(stitchfs, server, here):
    write_tree(here, {"home/": b""})
    stitchfs.env[HOME] = str(here / "home")
    server.put("bkt/a", b"a")
    stitchfs("cp", "gs://bkt/a", "~")
    assert read_tree(here) == {"home/a": b"a"}
