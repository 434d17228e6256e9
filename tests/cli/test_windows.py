"""What the command must get right on Windows. Most of it holds everywhere."""

import os

import pytest

from tests.platforms import windows_only
from tests.transfer.trees import contents, read_tree, seed, write_tree


def test_standard_streams_are_binary(stitchfs, server):
    data = b"a\r\nb\nc\x1ad\xff"  # in text mode, Ctrl-Z would end it
    stitchfs("cp", "-", "gs://bkt/x", stdin=data)
    assert contents(server) == {"x": data}
    for args in (["cat", "gs://bkt/x"], ["cp", "gs://bkt/x", "-"]):
        assert stitchfs.start(*args).communicate(timeout=60)[0] == data


def test_arguments_are_not_expanded_again(stitchfs, server, here):
    write_tree(here, {"x": b"x"})
    stitchfs.env["NAME"] = "expanded"
    stitchfs("cp", "x", "gs://bkt/%NAME%$NAME")
    assert server.names("bkt") == ["%NAME%$NAME"]


def test_a_move_keeps_the_object_that_the_disk_cannot_tell_from_another(stitchfs, server, here):
    if not (here.parent / "HERE").exists():
        pytest.skip("this disk tells the cases apart")
    seed(server, {"d/A": b"upper", "d/a": b"lower"})
    assert "gs://bkt/d/a: This disk cannot tell its name from" in stitchfs("mv", "gs://bkt/d", ".", status=1).err
    assert (read_tree(here), contents(server)) == ({"d/A": b"upper"}, {"d/a": b"lower"})
    stitchfs("sync", "--delete", "gs://bkt/d", "d", status=1)
    assert "overlaps" in stitchfs("sync", "--delete", "d", "D/inner", status=1).err
    assert read_tree(here) == {"d/A": b"upper"}


@windows_only
@pytest.mark.parametrize("spelt", ["d\\e", ".\\d\\e\\", "{here}\\d\\e", "{drive}d\\e", "file:///{here}/d/e", "d\\*"])
def test_drive_letters_and_backslashes(stitchfs, server, here, spelt):
    write_tree(here, {"d/e/f/x": b"x"})
    stitchfs("cp", "-r", spelt.format(here=here, drive=here.drive), "gs://bkt/")
    assert contents(server) == {"e/f/x": b"x"}


@windows_only
def test_a_bare_drive_is_its_current_folder(stitchfs, server, here):
    seed(server, {"x": b"x"})
    stitchfs("cp", "gs://bkt/x", here.drive)
    assert os.listdir(here) == ["x"]
