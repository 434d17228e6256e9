"""pandas. Its parquet calls reach fsspec only when they are given `storage_options`."""

import gzip

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.support import ops, temporaries


@pytest.mark.parametrize("scheme", ["gs", "gcs", "stitchfs"])
def test_csv_round_trip(server, frame, scheme):
    frame.to_csv(f"{scheme}://bkt/deep/t.csv", index=False)

    assert_frame_equal(pd.read_csv(f"{scheme}://bkt/deep/t.csv"), frame)
    assert ops(server) == ["upload", "download"]
    assert server.stat("bkt/deep/t.csv")["contentType"] == "text/csv"


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.bz2"])
@pytest.mark.parametrize("append_mode", ["rewrite", "compose"])
def test_mode_a_appends(server, frame, name, append_mode):
    for start in (0, 100, 200):
        frame[start : start + 100].to_csv(
            f"gs://bkt/{name}", mode="a", header=not start, index=False, storage_options={"append_mode": append_mode}
        )

    assert_frame_equal(pd.read_csv(f"gs://bkt/{name}"), frame)
    assert ("compose" in ops(server)) == (append_mode == "compose")
    assert not temporaries(server)


def test_appending_writes_one_byte_order_mark(server, frame):
    frame[:1].to_csv("gs://bkt/t.csv", index=False, encoding="utf-8-sig")
    frame[1:].to_csv("gs://bkt/t.csv", mode="a", header=False, index=False, encoding="utf-8-sig")

    assert server.get("bkt/t.csv") == frame.to_csv(index=False).encode("utf-8-sig")


@pytest.mark.parametrize("suffix", ["gz", "zip", "xz", "tar"])
def test_compressed_csv(server, frame, suffix):
    frame.to_csv(f"gs://bkt/t.csv.{suffix}", index=False)

    assert_frame_equal(pd.read_csv(f"gs://bkt/t.csv.{suffix}"), frame)


def test_a_gzip_encoded_csv_reads_decoded(server, frame):
    server.put("bkt/t.csv", gzip.compress(frame.to_csv(index=False).encode()), contentEncoding="gzip")

    assert_frame_equal(pd.concat(pd.read_csv("gs://bkt/t.csv", chunksize=70)), frame)


def test_mode_x_keeps_what_is_there(server, frame):
    server.put("bkt/t.csv", b"old")

    with pytest.raises(FileExistsError):
        frame.to_csv("gs://bkt/t.csv", mode="x")
    assert server.get("bkt/t.csv") == b"old"


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_write_that_fails_halfway_publishes_nothing(server, frame, mode):
    server.put("bkt/t.csv", b"old")

    with pytest.raises(UnicodeEncodeError):
        frame.to_csv("gs://bkt/t.csv", mode=mode, encoding="ascii")
    assert server.get("bkt/t.csv") == b"old"


def test_a_missing_file_is_not_found(server):
    with pytest.raises(FileNotFoundError, match="gs://bkt/none.csv"):
        pd.read_csv("gs://bkt/none.csv")


def test_options_written_for_gcsfs(server, frame):
    options = {"token": "anon", "project": "p", "cache_timeout": 0, "consistency": "md5", "block_size": 2**20}
    frame.to_json("gs://bkt/t.jsonl", orient="records", lines=True, storage_options=options)
    frame.to_pickle("gs://bkt/t.pkl", storage_options={"anon": True})

    assert_frame_equal(pd.read_json("gs://bkt/t.jsonl", lines=True, storage_options=options), frame)
    assert_frame_equal(pd.read_pickle("gs://bkt/t.pkl", storage_options=options), frame)


def test_parquet(server, frame):
    frame.to_parquet("gs://bkt/t.parquet", storage_options={})

    assert_frame_equal(pd.read_parquet("gs://bkt/t.parquet", storage_options={}), frame)


def test_partitioned_parquet(server, frame):
    frame.to_parquet("gs://bkt/table", partition_cols=["part"], storage_options={})

    read = pd.read_parquet("gs://bkt/table", filters=[("part", "=", 1)], storage_options={})
    assert list(read["id"]) == list(range(1, 300, 3))


def test_a_versioned_url(server):
    server.create_bucket("kept", versioning={"enabled": True})
    server.put("kept/t.csv", b"n\n1\n")
    generation = server.stat("kept/t.csv")["generation"]
    server.put("kept/t.csv", b"n\n2\n")

    assert list(pd.read_csv(f"gs://kept/t.csv#{generation}")["n"]) == [1]
    assert list(pd.read_csv(f"gs://kept/t.csv?generation={generation}")["n"]) == [1]
