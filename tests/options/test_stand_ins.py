"""Values as data code and settings files have them, and options that belong to other libraries."""

import warnings
from decimal import Decimal
from fractions import Fraction

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stitchfs import GCSFileSystem
from tests.support import connect

COLLECTIONS = [tuple, iter, np.array, pd.Series, pd.Index, pa.array, lambda items: dict.fromkeys(items).keys()]


@pytest.mark.parametrize("number", [np.int64, np.uint64, np.array, Decimal, Fraction, pa.scalar])
def test_numbers(server, number):
    fs = connect(timeout=number(5), concurrency=number(2), block_size=number(7))
    fs.pipe("bkt/d/f", b"0123456789", if_generation_match=number(0), timeout=number(5))
    generation = number(int(fs.info("bkt/d/f")["generation"]))

    assert fs.cat_file("bkt/d/f", number(1), number(3), generation=generation) == b"12"
    assert (fs.head("bkt/d/f", number(2)), fs.tail("bkt/d/f", number(2))) == (b"01", b"89")
    assert fs.find("bkt/d", maxdepth=number(1)) == ["bkt/d/f"]
    assert fsspec.AbstractFileSystem.from_json(fs.to_json())._store.options == fs._store.options


@pytest.mark.parametrize("duration", [np.float32(1.5), np.timedelta64(1_500_000_000, "ns"), pd.Timedelta(seconds=1.5)])
def test_durations(duration):
    assert connect(timeout=duration)._store.options.timeout == 1.5


@pytest.mark.parametrize("many", COLLECTIONS)
def test_lists(server, fs, many, tmp_path):
    names, copies = ["bkt/a", "bkt/b"], ["bkt/c", "bkt/d"]
    fs.pipe(zip(names, [b"012", b"345"], strict=True))

    assert fs.cat(many(names)) == {"bkt/a": b"012", "bkt/b": b"345"}
    assert fs.cat_ranges(many(names), many([0, 1]), many([1, 3])) == [b"0", b"45"]
    assert fs.sizes(many(names)) == [3, 3]
    fs.get(many(names), many([str(tmp_path / "x"), str(tmp_path / "y")]))
    assert (tmp_path / "y").read_bytes() == b"345"
    fs.merge("bkt/m", many(names))
    fs.mv(many(names), many(copies))
    assert server.names("bkt") == ["c", "d", "m"]
    fs.rm(many(copies))
    assert fs.cat({"bkt/m"}) == {"bkt/m": b"012345"}
    assert server.names("bkt") == ["m"]


@pytest.mark.parametrize("no", ["false", "False", " no ", "0", "off", "none", ""])
def test_text_means_what_it_says(server, no):
    server.put("bkt/d/f", b"\x1f\x8b\x08\0\0\0\0\0\0\3K\4\0C\xbe\xb7\xe8\1\0\0\0", contentEncoding="gzip")
    fs = GCSFileSystem(asynchronous=no, skip_instance_cache=no, requester_pays=no, version_aware=no)

    assert (fs.asynchronous, fs.requester_pays, fs.version_aware) == (False, False, False)
    assert fs is GCSFileSystem(asynchronous=no, skip_instance_cache=no, requester_pays=no, version_aware=no)
    assert fs.cat("bkt/d/f", raw=no) == fs.open("bkt/d/f", raw=no, follow=no).read() == b"a"
    assert fs.ls("bkt/d", detail=no) == fs.find("bkt", withdirs=no) == ["bkt/d/f"]
    with pytest.raises(IsADirectoryError):
        fs.rm("bkt/d", recursive=no)


def test_none_as_text(server):
    options = connect(timeout="None", cache_dir="none", flush_interval="null", batch_size="None")._store.options
    assert (options.timeout, options.cache_dir, options.flush_interval, options.batch_size) == (60, None, None, None)
    with connect().open("bkt/f", "ab", flush_interval="none", timeout="None", compression="none") as file:
        assert file.flush_interval is None


def test_the_options_of_other_libraries_are_ignored_in_silence(server):
    with warnings.catch_warnings(action="error"):
        fs = connect(client_kwargs={"trust_env": True}, encoding="utf-8", errors="strict", token="anon")
        fs.pipe("bkt/d/f", b"a", **fs.storage_options)
        assert list(fs.walk("bkt/d", max_depth=None)) == [("bkt/d", [], ["f"])]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fs: connect(tiemout=5), "did you mean 'timeout'"),
        (lambda fs: connect(Project="p"), "did you mean 'project'"),
        (lambda fs: fs.find("bkt", concurency=1), "did you mean 'concurrency'"),
    ],
)
def test_an_option_that_resembles_ours_warns(fs, call, message):
    with pytest.warns(UserWarning, match=message):
        call(fs)


@pytest.mark.parametrize(
    "call",
    [
        lambda fs: connect(requestor_pays=True),
        lambda fs: fsspec.open("gs://bkt/a", "wb", content_type="a/b"),
        lambda fs: connect(endpoint="http://127.0.0.1:1"),
        lambda fs: fsspec.open("gs://bkt/a", "wb", if_generation_match=0),
        lambda fs: fs.pipe("bkt/a", b"", kms_key="k"),
        lambda fs: fs.rm("bkt/a", if_metageneration_match=1),
        lambda fs: fs.rm("bkt/a", recursive=True, max_depth=1),
        lambda fs: fs.rm("bkt/a", dry_run=True),
        lambda fs: fs.put_file(__file__, "bkt/a", skip_newer=True),
        lambda fs: fs.cp_file("bkt/b", "bkt/a", skip_newer=True),
        lambda fs: fs.glob("bkt/*", soft_deleted=True),
        lambda fs: type(fs)(impersonate="robot@example.com"),
    ],
)
def test_one_that_guards_data_is_refused(server, fs, call):
    with pytest.raises(TypeError, match="has no option"):
        call(fs)
    assert not server.requests


def test_the_commands_name_for_the_bandwidth_limit_is_not_ignored_in_silence(fs):
    with pytest.warns(UserWarning, match="did you mean 'max_bandwidth'"):
        type(fs)(bwlimit="4M", skip_instance_cache=True)


@pytest.mark.parametrize(("text", "encoding"), [("true", "gzip"), ("Yes", "gzip"), ("py", "gzip"), ("", None)])
def test_gzip_as_text_means_what_it_says(server, fs, text, encoding):
    fs.put(__file__, "bkt/a.py", gzip=text)

    assert server.stat("bkt/a.py").get("contentEncoding") == encoding
