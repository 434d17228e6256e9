"""Listings give no checksum for an object with a KMS key."""

import os
from itertools import pairwise

import pytest

from stitchfs.testing import Fault
from tests.support import ops
from tests.transfer.trees import contents, read_tree, write_tree

KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


@pytest.fixture(autouse=True)
def buckets(server):
    for name in ("kms", "kms2"):
        server.create_bucket(name, encryption={"defaultKmsKeyName": KEY})


@pytest.mark.parametrize("size", [1000, 17 * 2**20])
@pytest.mark.parametrize("times", [1, None])
def test_a_damaged_download_never_replaces_its_source(stitchfs, server, here, size, times):
    server.put("kms/d/x", data := os.urandom(size))
    server.inject(Fault("flip", op="download", times=times))
    stitchfs("mv", "gs://kms/d", "d", status=0 if times else 1)
    assert any(request.fault for request in server.requests)
    assert read_tree(here / "d") == ({"x": data} if times else {})
    assert contents(server, "kms") == ({} if times else {"d/x": data})


def test_a_damaged_slice_of_a_copy_is_fetched_again(stitchfs, server, here):
    server.put("kms/d/x", data := os.urandom(17 * 2**20))
    server.inject(Fault("flip", op="download"))
    stitchfs("cp", "-r", "gs://kms/d", "d")
    assert any(request.fault for request in server.requests)
    assert (here / "d/x").read_bytes() == data


@pytest.mark.parametrize("flags", [[], ["--checksum"]])
def test_a_second_sync_moves_no_bytes(stitchfs, server, here, flags):
    write_tree(here / "up", files := {"a": b"1", "b/c": b"2"})
    hops = ["up", "gs://kms", "gs://kms2", "gs://bkt", "gs://kms/again", "down"]
    for pair in pairwise(hops):
        stitchfs("sync", *flags, *pair)
        server.requests.clear()
        assert stitchfs("sync", *flags, *pair).err.startswith("2 unchanged")
        assert set(ops(server)) <= {"list", "storage_layout", "stat"}
    assert read_tree(here / "down") == files


def test_two_absent_checksums_are_not_equal(stitchfs, server):
    times = {"goog-reserved-file-mtime": "1000", "mtime": "1970-01-01T00:16:40Z"}
    server.put("kms/x", b"new", metadata=times)
    server.put("kms2/x", b"old", metadata=times)
    stitchfs("sync", "gs://kms", "gs://kms2")
    assert server.get("kms2/x") == b"new"
