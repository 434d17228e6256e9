import gzip

from tests.support import python

WRITERS = """
    import json, fsspec, stitchfs
    fs = stitchfs.GCSFileSystem(**{options})
    json.dump([1], fs.open("bkt/collected", "w"))
    json.dump([1], fs.open("bkt/collected.gz", "w", compression="infer"))
    print(fs.find("bkt"))
    kept = [
        fs.open("bkt/kept", "w"),
        fs.open("bkt/updated", "w+"),
        fs.open("bkt/kept.gz", "w", compression="infer"),
        fsspec.open("gs://bkt/wrapped", "w", **{options}).open(),
        fsspec.open("gs://bkt/wrapped.gz", "wt", compression="infer", **{options}).open(),
    ]
    for file in kept:
        json.dump([1], file)
"""


def test_dropped_bytes_are_reported_by_default(server):
    done = python(WRITERS.format(options={}))

    assert server.names("bkt") == []
    for name in ("collected", "kept", "updated"):
        assert any(f"gs://bkt/{name}'" in line and "3 bytes were dropped" in line for line in done.stderr.splitlines())


def test_unclosed_files_are_published_if_asked(server):
    done = python(WRITERS.format(options={"unclosed": "publish"}))

    assert (done.stdout.strip(), done.stderr) == ("['bkt/collected', 'bkt/collected.gz']", "")
    stored = {name: server.get(f"bkt/{name}") for name in server.names("bkt")}
    assert [gzip.decompress(data) if name.endswith(".gz") else data for name, data in stored.items()] == [b"[1]"] * 7


def test_an_exception_still_publishes_nothing(server):
    code = """
        import stitchfs
        with stitchfs.GCSFileSystem().open("bkt/f", "w", unclosed="publish") as file:
            file.write("half")
            raise KeyError
    """
    assert "KeyError" in python(code, check=False).stderr
    assert server.names("bkt") == []
