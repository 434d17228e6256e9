import base64
import gzip
import hashlib
import json

import pytest

from tests.keys import KMS, OLD
from tests.support import connect, ops
from tests.transfer.trees import seed, write_tree

DATA = b"123456789"
CRC, MD5 = "e3069283", "25f9e794323b453885f5181f1b624d0b"  # the algorithms' published check values
BOTH = "  ".join(base64.b64encode(bytes.fromhex(digits)).decode() for digits in (CRC, MD5))


def test_a_file_an_object_and_a_stream_agree(stitchfs, server, here):
    write_tree(here, {"f": DATA})
    server.put("bkt/f", DATA)
    assert stitchfs("hash", "f", "gs://bkt/f", "-", stdin=DATA).lines == [
        f"{BOTH}  {x}" for x in ("f", "gs://bkt/f", "-")
    ]
    assert stitchfs("hash", "--hex", "--skip-crc32c", "f").lines == [f"{MD5}  f"]
    assert stitchfs("hash", "--hex", "--skip-md5", "gs://bkt/f").lines == [f"{CRC}  gs://bkt/f"]
    assert json.loads(stitchfs("hash", "--json", "--hex", "f").out) == {"url": "f", "crc32c": CRC, "md5": MD5}
    assert "download" not in ops(server)


@pytest.mark.parametrize("top", ["d", "gs://bkt/d"])
def test_folders_and_patterns(stitchfs, server, here, top):
    write_tree(here, files := {"d/a": DATA, "d/sub/b": DATA, "d/z": DATA, "d/empty/": b""})
    seed(server, files)

    def named(*words, status=0):
        return [line.removeprefix(f"{BOTH}  {top}/") for line in stitchfs("hash", *words, status=status).lines]

    assert named("-r", top) == named("-r", f"{top}/*") == named("-r", f"{top}/**") == ["a", "sub/b", "z"]
    assert named(f"{top}/*") == ["a", "z"]
    assert named(top, f"{top}/none", f"{top}/*.none", f"{top}/z", status=1) == ["z"]


def test_a_composite_object_is_downloaded_only_on_request(stitchfs, server, fs):
    seed(server, {"a": DATA[:4], "b": DATA[4:]})
    fs.merge("bkt/joined", ["bkt/a", "bkt/b"])
    assert stitchfs("hash", "--hex", "gs://bkt/joined").lines == [f"{CRC}  -  gs://bkt/joined"]
    assert json.loads(stitchfs("hash", "--json", "gs://bkt/j*").out)["md5"] is None
    assert "download" not in ops(server)
    assert stitchfs("hash", "--download", "gs://bkt/joined").lines == [f"{BOTH}  gs://bkt/joined"]


def test_a_gzip_encoded_object_is_hashed_as_stored(stitchfs, server):
    server.md5 = False
    server.put("bkt/z", packed := gzip.compress(DATA), contentEncoding="gzip")
    assert stitchfs("hash", "--download", "--hex", "gs://bkt/z").out.split()[1] == hashlib.md5(packed).hexdigest()


def test_encrypted_objects(stitchfs, server):
    connect(encryption_key=OLD).pipe("bkt/secret", DATA)
    server.put("bkt/managed", DATA, kmsKeyName=KMS)
    process = stitchfs("hash", "-r", "gs://bkt", status=1)
    assert (process.lines, "--decryption-keys" in process.err) == ([f"{BOTH}  gs://bkt/managed"], True)
    assert stitchfs("hash", "-r", "--decryption-keys", OLD, "gs://bkt").lines[1] == f"{BOTH}  gs://bkt/secret"
    assert "download" not in ops(server)
