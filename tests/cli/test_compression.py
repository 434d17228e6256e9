"""`-z`, `-Z` and `gzip=`."""

import gzip
import os
import random

import pytest

from stitchfs.testing import Fault
from tests.transfer.trees import contents, read_tree, write_tree

SITE = {"site/a.html": b"<p>" * 1000, "site/B.CSS": b"p {}", "site/c.png": b"png", "site/nothtml": b"plain"}


def fields(server, key):
    found = server.stat(f"bkt/{key}")
    return found["contentType"], found.get("contentEncoding"), found.get("cacheControl")


@pytest.mark.parametrize("extensions", ["html,css", " .HTML, *.css,"])
def test_chosen_files_keep_their_names_and_types(stitchfs, server, here, extensions):
    write_tree(here, SITE)
    stitchfs("cp", "-r", "-z", extensions, "site", "gs://bkt/")
    assert gzip.decompress(server.get("bkt/site/a.html")) == SITE["site/a.html"]
    assert fields(server, "site/a.html") == ("text/html", "gzip", "no-transform")
    assert fields(server, "site/B.CSS") == ("text/css", "gzip", "no-transform")
    assert (server.get("bkt/site/c.png"), server.get("bkt/site/nothtml")) == (b"png", b"plain")
    stitchfs("cp", "-r", "gs://bkt/site", "back/")
    assert read_tree(here / "back") == SITE


def test_every_file(stitchfs, server, here):
    write_tree(here, {"empty": b"", "a.tar.gz": gzip.compress(b"tar")})
    stitchfs("mv", "-Z", "--cache-control", "max-age=60", "empty", "a.tar.gz", "gs://bkt/")
    stitchfs("cp", "-Z", "-", "gs://bkt/piped.txt", stdin=b"piped")
    stored = {key: gzip.decompress(data) for key, data in contents(server).items()}
    assert (stored["empty"], gzip.decompress(stored["a.tar.gz"]), stored["piped.txt"]) == (b"", b"tar", b"piped")
    assert fields(server, "a.tar.gz") == ("application/gzip", "gzip", "max-age=60, no-transform")
    assert os.listdir(here) == []


@pytest.mark.parametrize("parallel", [False, True])
def test_a_large_file_is_streamed(fs, server, here, parallel):
    write_tree(here, {"big": (data := random.Random(0).randbytes(17 * 2**20))})
    fs.put(here / "big", "bkt/big", gzip=True, parallel_uploads=parallel)
    assert server.names("bkt") == ["big"]
    assert fs.cat("bkt/big") == gzip.decompress(server.get("bkt/big")) == data


@pytest.mark.parametrize(("value", "count"), [(True, 4), ("html", 1), (["html", ".css"], 2), (False, 0), ([], 0)])
def test_put(fs, server, here, value, count):
    fs.put(write_tree(here, SITE) / "site", "bkt/site", recursive=True, gzip=value)
    assert sum(fields(server, key)[1] == "gzip" for key in SITE) == count
    assert {key: fs.cat(f"bkt/{key}") for key in SITE} == SITE


def test_a_move_that_fails_keeps_its_source(stitchfs, server, here):
    write_tree(here, {"a": b"a"})
    server.inject(Fault("status", op="upload", status=403))
    stitchfs("mv", "-Z", "a", "gs://bkt/a", status=1)
    assert any(request.fault for request in server.requests)
    assert (read_tree(here), contents(server)) == ({"a": b"a"}, {})


@pytest.mark.parametrize(
    "arguments",
    [
        ["-Z", "a", "b"],
        ["-Z", "--append", "a", "gs://bkt/a"],
        ["-Z", "--content-encoding", "br", "a", "gs://bkt/a"],
        ["-Z", "-z", "txt", "a", "gs://bkt/a"],
        ["-z", "", "a", "gs://bkt/a"],
        ["-z", "html;css", "a", "gs://bkt/a"],
        ["-z", "dir/a.txt", "a", "gs://bkt/a"],
    ],
)
def test_what_cannot_be_meant_is_refused(stitchfs, server, here, arguments):
    write_tree(here, {"a": b"a"})
    stitchfs("cp", *arguments, status=2)
    assert (read_tree(here), contents(server)) == ({"a": b"a"}, {})


def test_a_copy_between_buckets_is_not_passed_off_as_compressed(stitchfs, fs, server):
    server.put("bkt/a", b"a")
    assert "Only uploads" in stitchfs("cp", "-Z", "gs://bkt/a", "gs://bkt/b", status=1).err
    with pytest.raises(TypeError, match="no option 'gzip'"):
        fs.copy("bkt/a", "bkt/b", gzip=True)
