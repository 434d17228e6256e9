"""Object names that a local disk cannot hold, or cannot tell apart."""

import os

import pytest

from stitchfs.transfer.backends import local
from stitchfs.transfer.plan import local_names
from tests.platforms import posix_only, windows_only
from tests.transfer.trees import contents, read_tree, seed, write_tree

COMPOSED, DECOMPOSED = "caf\xe9", "cafe\u0301"
TWINS = [("README", "readme"), ("Data/x", "data/x"), ("DATA", "data/x"), (DECOMPOSED, COMPOSED)]
NOT_ON_WINDOWS = [
    *("a:b", "C:/x", "..\\..\\escaped", "d\\x", 'q"', "a*", "a?", "a<b", "a|b", "tab\t"),
    *("ok.", "ok ", "d./x", ".. /escaped", "NUL", "con.txt", "d/Aux .tar.gz", "COM1/x", "lpt\xb9"),
]


def confuses(folder, first, second):
    """Found without the product's help."""
    first, second = (folder / name.partition("/")[0] for name in (first, second))
    first.touch()
    found = second.exists()
    first.unlink()
    return found


@pytest.mark.parametrize(("first", "second"), TWINS)
def test_no_object_overwrites_another_whatever_the_disk(fs, server, tmp_path, first, second):
    seed(server, objects := {first: b"first", second: b"second", "z": b"z"})
    if confuses(tmp_path, first, second):
        for _ in range(2):
            with pytest.raises(OSError, match="This disk cannot tell its name from") as caught:
                fs.get("bkt/", str(tmp_path), recursive=True)
            assert caught.value.filename == f"gs://bkt/{second}"
        del objects[second]
    else:
        fs.get("bkt/", str(tmp_path), recursive=True)
    assert read_tree(tmp_path) == objects


def test_a_file_that_is_spelt_otherwise_stays(fs, server, tmp_path):
    if not confuses(tmp_path, "A", "a"):
        pytest.skip("this disk tells the cases apart")
    write_tree(tmp_path, {"notes": b"mine"})
    seed(server, {"NOTES": b"theirs"})
    with pytest.raises(OSError, match=r"This disk cannot tell its name from .*/notes"):
        fs.get("bkt/", str(tmp_path), recursive=True)
    assert read_tree(tmp_path) == {"notes": b"mine"}
    fs.get("bkt/NOTES", str(tmp_path / "NOTES"))  # named in full, it is meant
    assert list(read_tree(tmp_path).values()) == [b"theirs"]


@pytest.mark.parametrize(("first", "second"), TWINS)
@pytest.mark.parametrize("in_full", [False, True])
def test_twins_are_refused_on_a_disk_that_is_said_to_confuse_them(
    fs, server, tmp_path, monkeypatch, first, second, in_full
):
    monkeypatch.setattr(local_names, "probe", lambda folder: local.fold_both)  # a test cannot mount such a disk
    if in_full:
        first, second = first.partition("/")[0], second.partition("/")[0]
    seed(server, {first: b"first", second: b"second"})
    with pytest.raises(OSError, match="This disk cannot tell its name from"):
        if in_full:
            fs.get([f"bkt/{first}", f"bkt/{second}"], [str(tmp_path / first), str(tmp_path / second)])
        else:
            fs.get("bkt/", str(tmp_path), recursive=True)
    assert read_tree(tmp_path) == {first: b"first"}


def test_a_folder_is_known_by_its_stored_spelling(tmp_path):
    (tmp_path / "Data").mkdir()
    expected = "Data" if (tmp_path / "dATA").exists() else "dATA"
    assert local.as_stored(str(tmp_path / "dATA" / "new")) == str(tmp_path / expected / "new")


@windows_only
@pytest.mark.parametrize("name", NOT_ON_WINDOWS)
def test_a_name_that_windows_cannot_hold_is_named_and_skipped(fs, server, tmp_path, name):
    fine = {"ok": b"ok", "console.txt": b"", "com10": b"", "d/.nul": b""}
    seed(server, fine | {name: b"bad"})
    with pytest.raises(OSError, match="Windows") as caught:
        fs.get("bkt/", str(tmp_path / "a/b"), recursive=True)
    assert caught.value.filename == f"gs://bkt/{name}"
    assert read_tree(tmp_path) == {f"a/b/{each}": data for each, data in fine.items()}


@posix_only("room for these names")
def test_other_systems_hold_those_names(fs, server, tmp_path):
    seed(server, objects := dict.fromkeys(NOT_ON_WINDOWS, b"x"))
    fs.get("bkt/", str(tmp_path), recursive=True)
    assert read_tree(tmp_path) == objects


@windows_only
def test_a_short_name_does_not_replace_the_file_that_has_it(fs, server, tmp_path):
    import ctypes

    write_tree(tmp_path, mine := {"a long name.txt": b"mine"})
    short = ctypes.create_unicode_buffer(1024)
    ctypes.windll.kernel32.GetShortPathNameW(str(tmp_path / "a long name.txt"), short, len(short))
    if "~" not in (name := os.path.basename(short.value)):
        pytest.skip("this disk makes no short names")
    seed(server, {name: b"theirs"})
    with pytest.raises(OSError, match="This disk cannot tell its name from"):
        fs.get("bkt/", str(tmp_path), recursive=True)
    assert read_tree(tmp_path) == mine


@windows_only
def test_an_open_file_is_left_whole(fs, server, tmp_path):
    write_tree(tmp_path, {"x": b"old"})
    seed(server, {"x": b"new"})
    with open(tmp_path / "x", "rb"), pytest.raises(PermissionError, match="open in some program"):
        fs.get_file("bkt/x", tmp_path / "x")
    assert read_tree(tmp_path) == {"x": b"old"}


@windows_only
def test_a_backslash_ends_a_folder(fs, server, tmp_path):
    write_tree(tmp_path, {"d/e/x": b"x"})
    fs.put(f"{tmp_path}\\d\\", "bkt/", recursive=True)
    assert contents(server) == {"e/x": b"x"}
    fs.get("bkt/e/x", f"{tmp_path}\\new\\")
    assert read_tree(tmp_path / "new") == {"x": b"x"}
