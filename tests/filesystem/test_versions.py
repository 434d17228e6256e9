"""`version_aware`: a name that has a generation never comes to mean the live object."""

import gzip
import urllib.request

import fsspec
import pytest

from tests.support import connect


@pytest.fixture
def generations(server):
    server.create_bucket("kept", versioning={"enabled": True})
    return [server.put("kept/d/a", data)["generation"] for data in (b"old", b"newer")]


@pytest.fixture
def fs(server):
    return connect(version_aware=True)


@pytest.fixture(params=["#", "?generation="])
def old(request, generations):
    return f"kept/d/a{request.param}{generations[0]}"


def test_reading(fs, old, generations, tmp_path):
    assert fs.cat(old) == fs.cat(old, recursive=True) == fs.cat_file(old) == fs.open_region(old).data == b"old"
    assert fs.cat([old, "kept/d/a"]) == {old: b"old", "kept/d/a": b"newer"}
    assert fs.cat_ranges([old, "kept/d/a"], 0, 2) == [b"ol", b"ne"]
    assert (fs.size(old), fs.isfile(old), fs.info(old)["generation"]) == (3, True, generations[0])
    assert fs.ukey(old) != fs.ukey("kept/d/a")
    assert fs.split_path(old) == ("kept", "d/a", generations[0])
    with fs.open(old) as file:
        assert file.read() == b"old"
        assert urllib.request.urlopen(file.url()).read() == b"old"


def test_copying(server, fs, old, tmp_path):
    fs.get(old, f"{tmp_path}/one")
    fs.get_file(old, tmp_path / "two")
    fs.copy(old, "kept/d/a")

    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes() == server.get("kept/d/a") == b"old"


def test_expanding_keeps_the_generation(fs, old):
    for names in (fs.glob(old), fs.find(old), fs.ls(old), fs.expand_path(old), fs.expand_path(old, recursive=True)):
        assert [fs.cat(name) for name in names] == [b"old"]


def test_a_url_turns_it_on(old):
    with fsspec.open(f"gs://{old}") as file:
        assert file.read() == b"old"
    with fsspec.open_files(f"gs://{old}") as files:
        assert [file.read() for file in files] == [b"old"]


def test_the_generation_option_needs_no_awareness(generations):
    fs = connect()

    assert fs.cat_file("kept/d/a", generation=generations[0]) == b"old"
    assert fs.info("kept/d/a", generation=int(generations[0]))["size"] == 3
    assert not fs.exists(f"kept/d/a#{generations[0]}")


def test_a_short_number_in_a_url_is_part_of_the_name(server):
    server.put("bkt/issue#12", b"a")

    with fsspec.open("gs://bkt/issue#12") as file:
        assert file.read() == b"a"


def test_listing(server, fs, generations):
    names = [f"kept/d/a#{generation}" for generation in generations]
    server.delete("kept/d/a")

    assert fs.ls("kept/d", versions=True) == fs.ls("kept/d/a", versions=True) == names
    assert fs.find("kept", versions=True) == fs.find("kept/d/a", versions=True) == names
    assert fs.glob("kept/*/a", versions=True) == fs.glob("kept/d/a", versions=True) == names
    assert [info["size"] for info in fs.ls("kept/d", detail=True, versions=True)] == [3, 5]
    assert fs.ls("kept", versions=True) == ["kept/d"]
    assert fs.find("kept") == []


@pytest.mark.parametrize("recursive", [False, True])
def test_removing_one_generation_leaves_the_live_one(fs, old, generations, recursive):
    fs.rm(old, recursive=recursive)

    assert fs.find("kept", versions=True) == [f"kept/d/a#{generations[1]}"]
    with pytest.raises(FileNotFoundError):
        fs.cat(old)


@pytest.mark.parametrize("mode", ["wb", "ab", "r+b"])
def test_a_generation_cannot_be_written_to(fs, old, mode):
    with pytest.raises(ValueError, match="if_generation_match"):
        fs.open(old, mode)


def test_two_generations_in_one_call(fs, old, generations):
    with pytest.raises(ValueError, match="names generation"):
        fs.cat_file(old, generation=generations[1])


def test_compression_is_inferred_from_the_name_alone(server, fs):
    generation = server.put("bkt/a.gz", gzip.compress(b"a"))["generation"]

    with fs.open(f"bkt/a.gz#{generation}", compression="infer") as file:
        assert file.read() == b"a"
