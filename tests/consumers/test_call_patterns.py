"""What the libraries of `make consumers` ask of a filesystem, without the libraries."""

import asyncio
import gzip
import io
import os
import pickle

import fsspec
import pytest

from stitchfs import GCSFileSystem


def test_lightning_numbers_its_runs_by_listing_a_folder_that_it_has_just_made(server, fs):
    for version in range(2):
        fs.makedirs("gs://bkt/logs", exist_ok=True)
        assert fs.isdir("gs://bkt/logs")
        assert [entry["name"] for entry in fs.listdir("gs://bkt/logs")] == ["bkt/logs/version_0"] * version
        with fs.open(f"gs://bkt/logs/version_{version}/metrics.csv", "a", newline="") as file:
            file.write("step\r\n")


def test_lightning_pipes_a_checkpoint_in_a_transaction(server, fs):
    server.put("bkt/last.ckpt", b"old")

    with fs.transaction:
        fs.pipe("bkt/last.ckpt", b"new")
        assert server.get("bkt/last.ckpt") == b"old"

    assert server.get("bkt/last.ckpt") == b"new"


def test_torch_tries_to_fsync_a_checkpoint_and_then_renames_it(server, fs):
    with fs.open("gs://bkt/step/.metadata.tmp", "wb") as file:
        pickle.dump("index", file)
        with pytest.raises(io.UnsupportedOperation):  # any other error would fail the save
            os.fsync(file.fileno())
    fs.rename("gs://bkt/step/.metadata.tmp", "gs://bkt/step/.metadata")

    assert server.names("bkt") == ["step/.metadata"]


def test_datasets_streams_with_options_of_its_own_after_resetting_fsspecs_loop(server):
    server.put("bkt/a.txt.gz", gzip.compress(b"text"))
    options = {"client_kwargs": {"trust_env": True}, "encoding": "utf-8", "errors": None}
    fsspec.asyn.reset_lock()

    with fsspec.open("gs://bkt/a.txt.gz", "rt", compression="infer", gs=options) as file:
        assert file.read() == "text"


def test_datasets_keys_its_cache_by_etag(server, fs):
    etags = {server.put("bkt/a", data) and fs.info("gs://bkt/a")["etag"] for data in (b"1", b"2")}

    assert len(etags) == 2


def test_tensorboard_appends_by_reopening_and_reads_on_from_an_offset(server, fs):
    offset = 0
    for record in (b"one", b"two"):
        with fs.open("bkt/events", "ab", encoding=None) as file:
            file.write(record)
        with fs.open("bkt/events", "rb", encoding=None) as file:
            file.seek(offset)
            assert file.read(2**24) == record
            offset = file.tell()


def test_epath_walks_and_renames_a_folder_that_it_made(server):
    fs = fsspec.filesystem("gcs", finalize_on_close=True)
    fs.makedirs("gs://bkt/step.tmp", exist_ok=True)
    fs.pipe("gs://bkt/step.tmp/state", b"state")

    fs.rename("gs://bkt/step.tmp", "gs://bkt/step", recursive=True)

    assert list(fs.walk("gs://bkt", max_depth=None)) == [("bkt", ["step"], []), ("bkt/step", [], ["state"])]


def test_dvc_runs_coroutines_on_the_filesystems_loop_and_reads_old_versions(server):
    server.create_bucket("versions", versioning={"enabled": True})
    fs = GCSFileSystem(consistency=None, version_aware=True, endpoint_url=None, session_kwargs={"trust_env": True})
    server.put("versions/a", b"old")
    generation = fs.info("versions/a")["generation"]
    server.put("versions/a", b"new")

    assert asyncio.run_coroutine_threadsafe(fs._cat_file(f"versions/a#{generation}"), fs.loop).result() == b"old"


def test_pyiceberg_passes_every_option_even_when_it_is_unset(server):
    unset = dict.fromkeys(["project", "token", "cache_timeout", "endpoint_url", "default_location"])
    fs = GCSFileSystem(access="full_control", consistency="none", requester_pays=False, session_kwargs={}, **unset)

    assert not fs.lexists("gs://bkt/table/metadata.json")


def test_kedro_finds_versions_by_a_glob_and_clears_caches_after_each_save(server, fs):
    names = [f"bkt/model.pkl/2026-01-0{day}T00.00.00.000Z/model.pkl" for day in (1, 2)]
    for name in names:
        fs.pipe(name, b"")
        fs.invalidate_cache(name)

    assert fs.glob("bkt/model.pkl/*/model.pkl") == names
