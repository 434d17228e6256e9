"""Customer-supplied encryption keys, through the command."""

import os
from itertools import pairwise

import pytest

from stitchfs.testing import Fault
from tests.cli.test_resume import DATA, UP, stop
from tests.keys import KMS, NEW, OLD, OTHER, key_of, sha256, shows_a_key
from tests.support import connect, eventually, ops, temporaries
from tests.transfer.trees import read_tree, write_tree


def test_gclouds_flags(stitchfs, server, here):
    connect(encryption_key=OLD).pipe_file("bkt/d/old", b"old")
    server.put("bkt/d/plain", b"plain")
    stitchfs("--encryption-key", NEW, "cp", "-", "gs://bkt/d/new", stdin=b"new")
    stitchfs("cp", "-r", "gs://bkt/d", "gs://bkt/e", f"--decryption-keys={OLD},{NEW}")
    assert [key_of(server, f"bkt/e/{name}") for name in ("new", "old", "plain")] == [NEW, OLD, None]
    stitchfs("mv", "gs://bkt/e", "e", "--encryption-key", NEW, "--decryption-keys", OLD)
    assert read_tree(here / "e") == {"new": b"new", "old": b"old", "plain": b"plain"}
    stitchfs("cp", "e/new", "gs://bkt/kms", "--encryption-key", KMS)
    assert key_of(server, "bkt/kms") == KMS


def test_the_key_file_serves_unless_a_flag_is_given_and_doctor_shows_no_key(stitchfs, server, here):
    write_tree(here, {"keys.yaml": f"encryption_key: {NEW}\ndecryption_keys:\n- {OLD}\n".encode()})
    connect(encryption_key=OLD).pipe_file("bkt/a", b"secret")
    stitchfs.env["CLOUDSDK_STORAGE_KEY_STORE_PATH"] = "keys.yaml"
    stitchfs("cp", "gs://bkt/a", "gs://bkt/b", "--encryption-key", OTHER)
    stitchfs("cp", "gs://bkt/a", "gs://bkt/a")
    assert (key_of(server, "bkt/a"), key_of(server, "bkt/b")) == (NEW, OTHER)
    doctor = stitchfs("doctor", "gs://bkt/a")
    assert f"SHA-256 is {sha256(NEW)}; 2 customer-supplied keys" in doctor.out
    assert not shows_a_key(doctor.out + doctor.err)


@pytest.mark.parametrize(
    "flags",
    [
        ["--encryption-key", ""],
        ["--encryption-key", NEW[:-2]],
        ["--decryption-keys", f"{OLD};{NEW}"],
        ["--decryption-keys", f"{OLD},", NEW],
        [f"--decryption-keys={OLD}", NEW],
    ],
    ids=["empty", "short", "semicolon", "comma and space", "space"],
)
def test_a_bad_key_exits_2_and_is_not_shown(stitchfs, server, flags):
    done = stitchfs("cp", "-", "gs://bkt/a", *flags, status=2)
    assert "cryption" in done.err
    assert (shows_a_key(done.err), ops(server)) == (False, [])


def test_a_second_sync_under_a_key_moves_no_bytes(stitchfs, server, here):
    write_tree(here / "up", files := {"a": b"1", "b/c": b"2"})
    for pair in pairwise(["up", "gs://bkt/one", "gs://bkt/two", "down"]):
        stitchfs("sync", "--checksum", "--encryption-key", NEW, *pair)
        server.requests.clear()
        assert stitchfs("sync", "--checksum", "--decryption-keys", NEW, *pair).err.startswith("2 unchanged")
        assert set(ops(server)) <= {"list", "storage_layout", "stat"}
    assert read_tree(here / "down") == files


def test_sync_does_not_replace_what_it_cannot_compare_without_the_key(stitchfs, server, here):
    write_tree(here / "up", {"a": b"1"})
    stitchfs("sync", "--encryption-key", NEW, "up", "gs://bkt")
    assert stitchfs("sync", "up", "gs://bkt").err.startswith("1 unchanged")
    os.utime(here / "up/a", (1000, 1000))
    errors = stitchfs("sync", "--checksum", "up", "gs://bkt", status=1).err
    assert f"{sha256(NEW)}, but no key was given; add it to --decryption-keys" in errors
    assert key_of(server, "bkt/a") == NEW


def test_an_append_from_an_object_with_a_key_never_lands_in_a_plain_one(stitchfs, server):
    connect(encryption_key=OLD).pipe_file("bkt/a", b"secret")
    server.put("bkt/log", b"log ")
    append = ("cp", "--append", "gs://bkt/a", "gs://bkt/log", "--decryption-keys", OLD)
    assert "pass --encryption-key" in stitchfs(*append, status=1).err
    stitchfs(*append, "--encryption-key", NEW)
    assert (server.get("bkt/log"), key_of(server, "bkt/log")) == (b"log secret", NEW)


@pytest.mark.parametrize(("op", "flags"), [("upload", []), ("upload_chunk", ["--storage-class", "nearline"])])
@pytest.mark.parametrize("first", [NEW, OLD], ids=["same", "other"])
def test_an_upload_resumes_only_under_its_own_key_and_records_none(stitchfs, server, here, op, flags, first):
    write_tree(here, {"big": DATA})
    server.inject(Fault("stall", op=op, skip=2, times=None))
    process = stitchfs.start(*UP, *flags, "--encryption-key", first)
    eventually(lambda: len(temporaries(server)) == 2 or ops(server).count("upload_chunk") == 3)
    stop(process, server)
    (resume_file,) = stitchfs.resume_files()
    assert not shows_a_key(resume_file.read_text())
    stitchfs(*UP, *flags, "--encryption-key", NEW, "--decryption-keys", OLD)
    assert (sum(request.bytes_in for request in server.requests) < len(DATA)) == (first == NEW)
    assert (server.names("bkt"), key_of(server, "bkt/big"), server.get("bkt/big") == DATA) == (["big"], NEW, True)
