"""What the releases left on disks and in buckets: interrupted transfers, caches, manifests, queues and metadata."""

import gzip
import http.client
import json
import shutil
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import pytest

from stitchfs.testing import Fault
from tests.release import scenes
from tests.support import KiB, MiB, connect, ops

LEFT = scenes.load("left_by_kills.json")
OBJECTS = scenes.load("objects.json")


@pytest.fixture(scope="module")
def data():
    return scenes.big()


def restore_resume_file(name, server, home, **values):
    template = Template((scenes.FIXTURES / f"{name}.resume").read_text())
    text = template.substitute(ENDPOINT=server.url, WORK=home.work, **values)
    header, *records = map(json.loads, text.strip().splitlines())
    (home.resume / scenes.resume_name(header["transfer"])).write_text(text)
    return header, records


def restore_source(home, data):
    scenes.write_dated(home.work / "big", data)
    return (home.work / "big").stat().st_ino


def restore_parts(name, server, home, data):
    """Returns how many bytes they hold."""
    _, records = restore_resume_file(name, server, home, INODE=restore_source(home, data))
    landed = [record for record in records if record["part"] in LEFT[name]["parts"]]
    for record in landed:
        server.put(f"bkt/{record['part']}", data[record["start"] :][: record["size"]])
    return sum(record["size"] for record in landed)


def restore_session(server, data):
    with closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection:
        fields = json.dumps({"name": "big", "storageClass": "NEARLINE"})
        connection.request(
            "POST", "/upload/storage/v1/b/bkt/o?uploadType=resumable", fields, {"Content-Type": "application/json"}
        )
        (reply := connection.getresponse()).read()
        url = reply.headers["Location"]
        connection.request("PUT", url.removeprefix(server.url), data, {"Content-Range": f"bytes 0-{len(data) - 1}/*"})
        assert connection.getresponse().status == 308
    return url


def rerun(name, server, home):
    server.requests.clear()
    done = home.run(*scenes.TRANSFERS[name])
    assert done.returncode == 0, done.stderr
    assert [path.name for path in home.work.iterdir()] == server.names("bkt") == ["big"]
    assert (home.work / "big").read_bytes() == server.get("bkt/big")
    assert list(home.resume.iterdir()) == []


def test_a_download_goes_on(server, home, data):
    scenes.put(server, "bkt/big", data)
    header, records = restore_resume_file("download", server, home)
    with Path(header["partial"]).open("wb") as partial:
        partial.truncate(LEFT["download"]["partial_size"])
        for record in records:
            partial.seek(record["start"])
            partial.write(data[record["start"] : record["end"]])
    kept = sum(record["end"] - record["start"] for record in records)
    rerun("download", server, home)
    fetched = [request.bytes_out for request in server.requests if request.op == "download"]
    assert kept >= 8 * MiB
    assert sum(fetched[1:]) <= len(data) - kept  # the first learns the size


@pytest.mark.parametrize("name", ["parts", "sync"])
def test_an_upload_in_parts_goes_on(server, home, data, name):
    kept = restore_parts(name, server, home, data)
    rerun(name, server, home)
    assert sum(request.bytes_in for request in server.requests) < len(data) - kept + 64 * KiB < len(data)


def test_an_upload_in_a_session_goes_on(server, home, data):
    kept = LEFT["session"]["kept"]
    url = restore_session(server, data[:kept])
    restore_resume_file("session", server, home, INODE=restore_source(home, data), SESSION=url)
    rerun("session", server, home)
    assert sum(request.bytes_in for request in server.requests) < len(data) - kept + 64 * KiB < len(data)


def test_stranded_parts_are_hidden_and_swept(fs, server, home, data):
    restore_parts("parts", server, home, data)
    assert fs.find("bkt") == []
    assert len(fs.sweep("bkt", older_than=0)) == 2
    assert server.names("bkt") == []


@pytest.mark.parametrize(("key", "content"), [("small", b"0123456789"), ("encoded", b"decoded")])
def test_cached_regions_are_not_fetched_again(server, tmp_path, key, content):
    path, encoded = f"bkt/{key}", {"contentEncoding": "gzip"} if key == "encoded" else {}
    scenes.put(server, path, gzip.compress(content) if encoded else content, **encoded)
    folder = shutil.copytree(scenes.FIXTURES / "cache_dir" / key, tmp_path / scenes.cache_name(server, path))
    fs = connect(cache_dir=tmp_path)
    assert (fs.open_region(path).data, fs.open_region(path, 2, 5).data) == (content, content[2:5])
    assert "download" not in ops(server)

    server.put(path, b"new")
    assert fs.open_region(path).data == b"new"
    assert list(folder.glob(f"{scenes.GENERATION}.*")) == []


@pytest.mark.parametrize("release", scenes.RELEASES, ids=lambda folder: folder.name)
def test_cached_regions_are_evicted_under_a_size_limit(server, tmp_path, release):
    scenes.put(server, "bkt/small", b"0123456789")
    scenes.put(server, "bkt/encoded", gzip.compress(b"decoded"), contentEncoding="gzip")
    for key in ("small", "encoded"):
        shutil.copytree(release / "cache_dir" / key, tmp_path / scenes.cache_name(server, f"bkt/{key}"))
    fs = connect(cache_dir=tmp_path, cache_dir_max_size_mb=1)
    assert (fs.open_region("bkt/small").data, fs.open_region("bkt/encoded").data) == (b"0123456789", b"decoded")
    assert (fs.cat("bkt/small"), fs.open("bkt/small").read(3)) == (b"0123456789", b"012")
    next(tmp_path.glob("*/*.0_10")).unlink()
    assert (fs.open_region("bkt/small", 2, 5).data, fs.open_region("bkt/encoded", 2, 5).data) == (b"234", b"cod")
    assert "download" not in ops(server)

    server.put("bkt/large", bytes(MiB))
    fs.open_region("bkt/large").close()
    assert [file.stat().st_size for file in tmp_path.glob("*/*.*")] == [MiB]


def restore_object(server, key):
    fields = dict(OBJECTS[key])
    scenes.put(server, f"bkt/{key}", fields.pop("text").encode(), **fields)


@pytest.mark.parametrize("append_mode", ["rewrite", "compose"])
@pytest.mark.parametrize("key", ["rewrite", "compose", "synced twice"])
def test_an_append_continues_the_list_of_commits(fs, server, key, append_mode):
    restore_object(server, key)
    server.inject(Fault("drop_reply", op="upload" if append_mode == "rewrite" else "compose"))
    server.before(None, lambda: server.advance(600), skip=3)
    fs.append(f"bkt/{key}", b"+", append_mode=append_mode)
    assert any(request.fault for request in server.requests)

    old, new = OBJECTS[key], server.stat(f"bkt/{key}")
    assert (server.get(f"bkt/{key}").decode(), new["contentType"]) == (old["text"] + "+", old["contentType"])
    # A writer of that release may still be looking for its entry, and reads ours to learn that it lost.
    earlier, _, ours = new["metadata"]["stitchfs-commits"].rpartition(",")
    assert {**new["metadata"], "stitchfs-commits": earlier} == old["metadata"]
    assert ours.startswith(f"{old['generation']}:")


def test_a_synced_tree_is_not_sent_again(server, home):
    restore_object(server, "tree/a.txt")
    scenes.write_dated(home.work / "a.txt", b"text")
    assert json.loads(home.run("sync", "--json", ".", "gs://bkt/tree").stdout)["status"] == "unchanged"
    assert "upload" not in ops(server)


def test_what_a_manifest_lists_is_not_copied_again(server, home):
    scenes.put_texts(server)
    scenes.write_dated(home.work / "a.txt", b"text")
    scenes.write_dated(home.work / "b.txt", b"more")
    rows = Template((scenes.RELEASES[1] / "manifest.csv").read_text())
    rows = rows.substitute(NOW=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")
    (home.work / "manifest.csv").write_text(rows)

    assert [json.loads(home.run(*line.split()).stdout)["status"] for line in scenes.LOGGED] == ["skipped"] * 3
    assert server.names("bkt") == ["gzip", "plain"]
    assert (home.work / "manifest.csv").read_text().startswith(rows)


def test_a_queue_goes_on_with_each_tail_merged_once(fs, server):
    objects = scenes.load("queue.json", scenes.RELEASES[1])
    assert sorted(fields["text"] for fields in objects.values()) == ["0123", "2", "3", "4"]
    origin = objects["log"]["metadata"]["stitchfs-queue"].split()[0]
    for key, fields in objects.items():
        scenes.put(server, f"bkt/{key}", fields.pop("text").encode(), **fields)

    assert fs.find("bkt") == ["bkt/log"]
    connect(speed=10).append("bkt/log", b"5", append_mode="group")
    assert server.get("bkt/log") == b"012345"
    assert server.stat("bkt/log")["metadata"]["stitchfs-queue"].split()[0] == origin
