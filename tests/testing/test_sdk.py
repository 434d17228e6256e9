"""Google's own SDK does a round of every operation."""

import gzip
import io
import random

import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.storage import transfer_manager
from google.cloud.storage.exceptions import DataCorruption

from stitchfs.testing import Fault
from tests.testing.plain_http import BUCKET, QUANTUM, crc32c

DATA = random.Random(0).randbytes(2 * QUANTUM + 17)


@pytest.fixture
def client(emu):
    client = storage.Client("project", AnonymousCredentials())
    yield client
    client.close()


@pytest.fixture
def bucket(client):
    return client.bucket(BUCKET)


def test_buckets(client, emu):
    emu.page_size = 1
    bucket = client.create_bucket("second", location="europe-west1")
    assert [found.name for found in client.list_buckets()] == [BUCKET, "second"]
    bucket.versioning_enabled = True
    bucket.patch(if_metageneration_match=1)
    found = client.get_bucket("second")
    assert (found.versioning_enabled, found.location, found.metageneration) == (True, "EUROPE-WEST1", 2)
    with pytest.raises(exceptions.Conflict):
        client.create_bucket("second")
    emu.put("second/k", b"")
    with pytest.raises(exceptions.Conflict):
        bucket.delete()
    bucket.delete_blob("k")
    (old,) = client.list_blobs("second", versions=True)
    old.delete()
    bucket.delete()
    assert client.lookup_bucket("second") is None


@pytest.mark.parametrize("checksum", ["md5", "crc32c"])
@pytest.mark.parametrize("data", [b"", b"\r\n", DATA[:QUANTUM], DATA], ids=len)
@pytest.mark.parametrize("resumable", [False, True])
def test_round_trip(bucket, emu, checksum, data, resumable):
    blob = bucket.blob("dir/é +%.bin", chunk_size=QUANTUM)
    blob.metadata = {"colour": "red"}
    size = None if resumable else len(data)
    blob.upload_from_file(io.BytesIO(data), size=size, content_type="a/b", checksum=checksum)
    assert emu.requests[0].op == ("start_upload" if resumable else "upload")
    found = bucket.get_blob(blob.name)
    assert (found.content_type, found.metadata, found.crc32c) == ("a/b", {"colour": "red"}, crc32c(data))
    assert found.download_as_bytes(checksum=checksum) == data


def test_file_objects_and_ranges(bucket):
    with bucket.blob("k").open("wb", chunk_size=QUANTUM) as file:
        file.write(DATA)
    with bucket.blob("k").open("rb", chunk_size=1000) as file:
        file.seek(QUANTUM - 5)
        assert file.read(10) == DATA[QUANTUM - 5 : QUANTUM + 5]
    assert bucket.blob("k").download_as_bytes(start=-3) == DATA[-3:]


def test_gzip(bucket, emu):
    packed = gzip.compress(DATA)
    emu.put("bkt/k", packed, contentEncoding="gzip")
    assert bucket.blob("k").download_as_bytes() == DATA
    assert bucket.blob("k").download_as_bytes(raw_download=True) == packed


def test_listing(client, emu):
    emu.page_size = 2
    for name in ["a", "b/1", "b/2", "c.txt", "d/e.txt"]:
        emu.put(f"bkt/{name}", b"")
    blobs = client.list_blobs(BUCKET, delimiter="/")
    assert ([blob.name for blob in blobs], blobs.prefixes) == (["a", "c.txt"], {"b/", "d/"})
    assert [blob.name for blob in client.list_blobs(BUCKET, match_glob="**/*.txt")] == ["c.txt", "d/e.txt"]


def test_patch_compose_rewrite_copy_move_delete(bucket, emu):
    emu.put("bkt/a", b"head", metadata={"x": "1", "y": "2"})
    emu.put("bkt/b", DATA)
    first = bucket.blob("a")
    first.metadata = {"x": None, "z": "3"}
    first.patch()
    assert first.metadata == {"y": "2", "z": "3"}

    joined = bucket.blob("joined")
    joined.compose([first, bucket.blob("b")], if_generation_match=0, delete_source_objects=True)
    assert joined.crc32c == crc32c(b"head" + DATA)
    joined.update_storage_class("COLDLINE")
    assert [record.op for record in emu.requests].count("rewrite") == 3
    assert emu.stat("bkt/joined")["storageClass"] == "COLDLINE"

    bucket.move_blob(bucket.copy_blob(joined, bucket, "copy"), "moved", if_generation_match=0)
    with pytest.raises(exceptions.PreconditionFailed):
        joined.delete(if_generation_match=1)
    joined.delete()
    assert emu.names(BUCKET) == ["moved"]
    assert emu.get("bkt/moved") == b"head" + DATA


def test_batch(client, bucket, emu):
    emu.put("bkt/a b", b"")
    emu.put("bkt/c", b"")
    with pytest.raises(exceptions.NotFound), client.batch():
        bucket.delete_blob("a b")
        bucket.delete_blob("missing")
        blob = bucket.blob("c")
        blob.content_type = "text/plain"
        blob.patch()
    assert emu.names(BUCKET) == ["c"]
    assert blob.content_type == emu.stat("bkt/c")["contentType"] == "text/plain"


def test_customer_supplied_key(bucket):
    bucket.blob("k", encryption_key=b"1" * 32).upload_from_string(b"secret")
    assert bucket.blob("k", encryption_key=b"1" * 32).download_as_bytes() == b"secret"
    for key in (None, b"2" * 32):
        with pytest.raises(exceptions.BadRequest):
            bucket.blob("k", encryption_key=key).download_as_bytes()


@pytest.mark.parametrize("checksum", ["md5", "crc32c"])
def test_transfer_manager(bucket, emu, tmp_path, checksum):
    data = DATA * 12
    (tmp_path / "up").write_bytes(data)
    options = {"chunk_size": 5 * 2**20, "worker_type": transfer_manager.THREAD}
    transfer_manager.upload_chunks_concurrently(
        str(tmp_path / "up"), bucket.blob("a/b c"), checksum=checksum, **options
    )
    assert [record.op for record in emu.requests].count("xml_upload_part") == 2
    transfer_manager.download_chunks_concurrently(bucket.blob("a/b c"), str(tmp_path / "down"), **options)
    assert (tmp_path / "down").read_bytes() == data


def test_the_sdk_notices_a_flipped_bit(bucket, emu):
    emu.put("bkt/k", DATA)
    emu.inject(Fault("flip"))
    with pytest.raises(DataCorruption):
        bucket.blob("k").download_as_bytes()
