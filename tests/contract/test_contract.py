"""What must hold on any server, seen only through the public API."""

import gzip

import pytest

from stitchfs import ConflictError, ObjectChangedError, Refused
from stitchfs.runtime.tasks import block_on
from tests.support import KiB, MiB, noise

MODES = ["rewrite", "compose", "auto"]


@pytest.mark.parametrize("size", [0, 1, 300 * KiB, 9 * MiB + 1, 17 * MiB + 3])
def test_every_route_gives_back_what_was_written(fs, root, tmp_path, size):
    data = noise(size)
    (tmp_path / "up").write_bytes(data)
    fs.pipe_file(f"{root}/piped", data)
    fs.put_file(tmp_path / "up", f"{root}/put")
    with fs.open(f"{root}/written", "wb") as file:
        for start in range(0, size, MiB):
            file.write(data[start : start + MiB])

    assert fs.cat_file(f"{root}/put") == data
    fs.get_file(f"{root}/written", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == data
    with fs.open(f"{root}/piped") as file:
        assert b"".join(iter(lambda: file.read(700 * KiB), b"")) == data
    with fs.open_region(f"{root}/piped") as region:
        assert region.data.tobytes() == data


def test_one_resumable_stream(fs, root):
    data = noise(17 * MiB + 5)
    fs.pipe_file(f"{root}/known", data, parallel_uploads=False)
    with fs.open(f"{root}/streamed", "wb", parallel_uploads=False) as file:
        file.write(data)
    assert fs.cat([f"{root}/known", f"{root}/streamed"]) == {f"{root}/known": data, f"{root}/streamed": data}


def test_ranges_mean_what_slices_do(fs, root):
    data = noise(100)
    fs.pipe_file(f"{root}/r", data)
    edges = [None, 0, 3, 99, 100, 150, -1, -30, -150]
    pairs = [(start, end) for start in edges for end in edges]
    assert [fs.cat_file(f"{root}/r", *pair) for pair in pairs] == [data[slice(*pair)] for pair in pairs]
    assert fs.cat_ranges([f"{root}/r"] * len(pairs), *zip(*pairs, strict=True)) == [data[slice(*p)] for p in pairs]


@pytest.mark.parametrize("mode", MODES)
def test_append_adds_to_the_end_and_keeps_the_fields(fs, root, mode):
    path, start = f"{root}/log", noise(2 * MiB)
    fs.pipe_file(path, start, content_type="text/x-log", metadata={"team": "data"})
    with fs.open(path, "ab", append_mode=mode) as file:
        assert file.tell() == len(start)
        file.write(b"one")
        file.flush()
        file.write(b"two")
    fs.append(path, b"three", append_mode=mode)

    assert fs.cat_file(path) == start + b"onetwothree"
    info = fs.info(path)
    assert (info["contentType"], info["metadata"]) == ("text/x-log", {"team": "data"})


@pytest.mark.parametrize("mode", MODES)
def test_append_creates_a_missing_object(fs, root, mode):
    fs.append(f"{root}/new", b"B", append_mode=mode)
    assert fs.cat_file(f"{root}/new") == b"B"


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_two_handles_both_land(fs, root, needs, mode):
    needs(f"{mode} preconditions")
    fs.pipe_file(f"{root}/log", b"0")
    with fs.open(f"{root}/log", "ab", append_mode=mode) as b, fs.open(f"{root}/log", "ab", append_mode=mode) as a:
        a.write(b"A")
        b.write(b"B")
    assert fs.cat_file(f"{root}/log") == b"0AB"


def test_conditional_writes(fs, root):
    fs.pipe_file(f"{root}/x", b"1", mode="create")
    generation = fs.info(f"{root}/x")["generation"]
    with pytest.raises(FileExistsError):
        fs.pipe_file(f"{root}/x", b"2", mode="create")
    fs.pipe_file(f"{root}/x", b"3", if_generation_match=generation)
    with pytest.raises(ConflictError):
        fs.pipe_file(f"{root}/x", b"4", if_generation_match=generation)
    assert fs.cat_file(f"{root}/x") == b"3"


def test_a_handle_never_mixes_generations(fs, root):
    old = noise(3 * MiB)
    fs.pipe_file(f"{root}/p", old)
    with fs.open(f"{root}/p") as file:
        fs.pipe_file(f"{root}/p", bytes(3 * MiB))
        try:
            assert file.read_at(2 * MiB, 100) == old[2 * MiB :][:100]
        except ObjectChangedError as error:
            assert root in str(error)  # noqa: PT017 - either outcome is right


def test_gzip_reads_decoded(fs, root):
    text = b"0123456789" * 500
    fs.pipe_file(f"{root}/z", stored := gzip.compress(text), content_encoding="gzip", content_type="text/plain")
    assert fs.cat_file(f"{root}/z") == text
    assert fs.cat_file(f"{root}/z", 1, 3) == b"12"
    assert fs.cat_file(f"{root}/z", raw=True) == stored
    assert (fs.info(f"{root}/z")["size"], fs.size(f"{root}/z")) == (len(stored), len(gzip.decompress(stored)))


def test_a_tree(fs, root):
    fs.pipe({f"{root}/{name}": name.encode() for name in ["a.csv", "d/b.csv", "d/e/c.txt"]})
    fs.mkdir(f"{root}/empty")

    assert fs.ls(root) == [f"{root}/a.csv", f"{root}/d", f"{root}/empty"]
    assert fs.ls(f"{root}/empty") == []
    assert fs.find(root) == [f"{root}/a.csv", f"{root}/d/b.csv", f"{root}/d/e/c.txt"]
    assert fs.glob(f"{root}/**/*.csv") == [f"{root}/a.csv", f"{root}/d/b.csv"]
    assert [(name, files) for name, _, files in fs.walk(f"{root}/d")] == [
        (f"{root}/d", ["b.csv"]),
        (f"{root}/d/e", ["c.txt"]),
    ]
    assert fs.du(root) == 21
    assert (fs.isdir(f"{root}/d"), fs.isfile(f"{root}/d"), fs.exists(f"{root}/none")) == (True, False, False)

    fs.rmdir(f"{root}/empty")
    fs.rm(f"{root}/d", recursive=True)
    assert fs.ls(root) == [f"{root}/a.csv"]


def test_copy_move_and_merge(fs, root):
    fs.pipe_file(f"{root}/a", b"A", metadata={"k": "v"})
    fs.cp_file(f"{root}/a", f"{root}/b")
    fs.mv_file(f"{root}/b", f"{root}/c")
    fs.merge(f"{root}/all", [f"{root}/a", f"{root}/c"] * 20)

    assert fs.cat(f"{root}/*") == {f"{root}/a": b"A", f"{root}/all": b"A" * 40, f"{root}/c": b"A"}
    assert fs.getxattr(f"{root}/c", "k") == "v"


@pytest.mark.parametrize("name", ["a b", "100%", "%41", "q?x=1", "n#1", "a+b&c", "é/日本語", "r[1]"])
def test_odd_names(fs, root, name):
    fs.pipe_file(f"{root}/{name}", b"1")
    fs.append(f"{root}/{name}", b"2", append_mode="compose")
    assert fs.find(root) == [f"{root}/{name}"]
    assert fs.cat(f"{root}/{name}") == b"12"
    fs.rm(f"{root}/{name}")
    assert fs.find(root) == []


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_an_append_keeps_a_private_acl(fs, root, mode):
    try:
        fs.pipe_file(f"{root}/f", b"1", acl="private")
    except Refused as error:
        pytest.skip(f"the bucket has no object ACLs: {error.strerror}")
    fs.append(f"{root}/f", b"2", append_mode=mode)
    path = fs._store.parse(f"{root}/f")  # no public call shows an ACL
    assert [entry["role"] for entry in block_on(fs._store.bucket(path).stat(path)).acl] == ["OWNER"]


def test_what_is_missing_says_so(fs, root):
    for call in (fs.info, fs.cat_file, fs.open, fs.open_region, fs.ls, fs.rm):
        with pytest.raises(FileNotFoundError, match=f"{root}/none"):
            call(f"{root}/none")
