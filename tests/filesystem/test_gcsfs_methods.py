"""The methods, options and info keys that gcsfs adds to fsspec's."""

import io
import pickle
import urllib.request
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from fsspec.callbacks import Callback
from google.auth.crypt import RSASigner
from google.oauth2 import service_account

from stitchfs import ConflictError
from tests.support import MiB, connect, noise, ops, temporaries

KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read()


def test_a_files_info_is_the_same_from_every_call(server, fs):
    resource = server.put("bkt/d/a", b"abc", contentType="text/x-a", metadata={"k": "v"})

    info = fs.info("gs://bkt/d/a")
    raw = "kind id bucket contentType crc32c md5Hash etag storageClass timeCreated updated generation metageneration"
    assert {key: info[key] for key in raw.split()} == {key: resource[key] for key in raw.split()}
    assert (info["name"], info["size"], info["type"], info["metadata"]) == ("bkt/d/a", 3, "file", {"k": "v"})
    assert isinstance(info["generation"], str)
    assert (info["mtime"], info["ctime"]) == (fs.modified("bkt/d/a"), fs.created("bkt/d/a"))
    assert info["mtime"].tzinfo == UTC
    assert fs.ls("bkt/d", detail=True) == fs.listdir("bkt/d") == [info]
    assert fs.find("bkt", detail=True) == fs.glob("bkt/*/*", detail=True) == {"bkt/d/a": info}


def test_a_directory_has_info_but_no_times(server, fs):
    server.put("bkt/d/a", b"")

    expected = {"name": "bkt/d", "size": 0, "type": "directory", "bucket": "bkt", "storageClass": "DIRECTORY"}
    assert fs.info("bkt/d/") == fs.ls("bkt", detail=True)[0] == expected
    for call in (fs.modified, fs.created):
        with pytest.raises(IsADirectoryError):
            call("bkt/d")
        with pytest.raises(FileNotFoundError):
            call("bkt/none")


def test_a_buckets_info_has_its_settings_where_they_may_be_read(server, fs):
    server.create_bucket("cold", storageClass="COLDLINE")

    assert [fs.info("gs://cold/")[key] for key in ("name", "type", "storageClass")] == ["cold", "directory", "COLDLINE"]
    server.grant(None, ["storage.objects.list"])
    assert fs.info("cold")["type"] == "directory"


def test_ls_gives_names_and_takes_a_prefix(server, fs):
    for name in ("d/", "d/aa", "d/ab/c", "d/b"):
        server.put(f"bkt/{name}", b"")

    assert fs.ls("gs://bkt/d/", refresh=True) == ["bkt/d/aa", "bkt/d/ab", "bkt/d/b"]
    assert fs.ls("bkt/d", prefix="a") == ["bkt/d/aa", "bkt/d/ab"]
    assert fs.ls("bkt/d", prefix="z") == []
    assert fs.ls("bkt/d/b") == ["bkt/d/b"]
    assert fs.find("bkt/d", prefix="a", update_cache=False, on_error="raise") == ["bkt/d/aa", "bkt/d/ab/c"]
    assert fs.find("bkt/d", prefix="a", withdirs=True, maxdepth=1) == ["bkt/d/aa", "bkt/d/ab"]
    assert fs.ls("") == fs.ls("/") == fs.buckets == ["bkt"]


def test_ukey_and_checksum_follow_the_generation(server, fs):
    server.put("bkt/d/a", b"a")
    before = fs.ukey("bkt/d/a"), fs.checksum("bkt/d/a"), fs.ukey("bkt/d")

    fs.ls("bkt/d")
    fs.setxattrs("bkt/d/a", k="v")
    assert (fs.ukey("gs://bkt/d/a"), fs.checksum("bkt/d/a"), fs.ukey("bkt/d/")) == before
    server.put("bkt/d/a", b"a")
    assert fs.ukey("bkt/d/a") != before[0]
    assert fs.checksum("bkt/d/a") != before[1]


def test_xattrs(server, fs):
    fs.pipe("bkt/a", b"a", metadata={"keep": "1", "drop": "2"}, cache_control="no-cache")
    fs.append("bkt/a", b"b")

    fixed = {"content_language": "fr", "cache_control": None}
    kept = fs.setxattrs("bkt/a", content_type="text/x-a", fixed_key_metadata=fixed, drop=None, path="é")
    assert kept == fs.info("bkt/a")["metadata"] == {"keep": "1", "path": "é"}
    assert fs.getxattr("bkt/a", "path") == "é"
    stored = server.stat("bkt/a")
    assert (stored["contentType"], stored["contentLanguage"], stored.get("cacheControl")) == ("text/x-a", "fr", None)
    with pytest.raises(KeyError):
        fs.getxattr("bkt/a", "drop")


def write_by_open(fs, local, **options):
    with fs.open("bkt/a", "wb", **options) as file:
        file.write(local.read_bytes())


WRITES = {
    "open": write_by_open,
    "pipe_file": lambda fs, local, **options: fs.pipe_file("bkt/a", data=local.read_bytes(), chunksize=MiB, **options),
    "put_file": lambda fs, local, **options: fs.put_file(local, "bkt/a", consistency="crc32c", **options),
    "put": lambda fs, local, **options: fs.put(str(local), "bkt/a", **options),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_options(server, fs, tmp_path, write):
    (local := tmp_path / "a").write_bytes(b"new")
    generation = server.put("bkt/a", b"old")["generation"]
    fixed = {"content_disposition": "inline", "custom_time": datetime(2030, 1, 2, tzinfo=UTC)}
    options = {"content_type": "a/b", "metadata": {"k": "v"}, "fixed_key_metadata": fixed, "kms_key_name": KEY}

    write(fs, local, acl="publicread", if_generation_match=generation, **options)
    info = fs.info("bkt/a")
    assert (info["contentType"], info["metadata"], info["contentDisposition"]) == ("a/b", {"k": "v"}, "inline")
    assert info["customTime"].startswith("2030-01-02T00:00:00")
    assert info["kmsKeyName"].startswith(KEY)
    assert [request.query["predefinedAcl"] for request in server.requests if request.op == "upload"] == ["publicRead"]
    with pytest.raises(ConflictError):
        write(fs, local, if_generation_match=generation)


def test_the_attributes_of_a_file(server, fs):
    generation = server.put("bkt/d/a", b"abc", contentType="a/b", metadata={"k": "v"})["generation"]

    with fs.open("gs://bkt/d/a") as file:
        file.read(1)
        assert (file.bucket, file.key, file.path, file.full_name) == ("bkt", "d/a", "bkt/d/a", "gs://bkt/d/a")
        assert (file.generation, file.size, file.loc, file.fs) == (generation, 3, 1, fs)
        assert (file.content_type, file.metadata) == ("a/b", {"k": "v"})
        assert file.details == file.info() == fs.info("bkt/d/a")
        assert fetch(file.url()) == b"abc"
        assert pickle.loads(pickle.dumps(file)).read() == b"bc"


def test_fsspecs_conveniences(server, fs):
    fs.write_text("bkt/d/t", "one\ntwo\nthree\n")

    assert fs.read_text("bkt/d/t") == fs.read_bytes("bkt/d/t").decode() == "one\ntwo\nthree\n"
    assert (fs.head("bkt/d/t", 3), fs.tail("bkt/d/t", 6), fs.tail("bkt/d/t", 99)) == (
        b"one",
        b"three\n",
        fs.cat("bkt/d/t"),
    )
    assert fs.read_block("bkt/d/t", 1, 5, delimiter=b"\n") == b"two\n"
    assert fs.tree("bkt").split() == ["bkt", "└──", "d", "└──", "t"]
    assert (fs.lexists("bkt/d"), fs.disk_usage("bkt"), fs.stat("bkt/d/t")["size"]) == (True, 14, 14)
    assert fs.split_path("gs://bkt/d/t#1") == ("bkt", "d/t#1", None)


def test_url_quotes_the_name(server, fs):
    server.put("bkt/d/a b#?&é", b"a")

    assert fetch(fs.url("bkt/d/a b#?&é")) == b"a"


@pytest.fixture(scope="module")
def account():
    signer = RSASigner(rsa.generate_private_key(65537, 2048))
    return service_account.Credentials(signer, "robot@example.invalid", "http://127.0.0.1:1/token")


def test_sign(server, account):
    generation = server.put("bkt/a b", b"a")["generation"]
    fs = connect(token=account)

    url = fs.sign("bkt/a b", expiration=50, generation=generation, response_type="text/x-a")
    query = parse_qs(urlsplit(url).query)
    assert (query["X-Goog-Expires"], query["generation"]) == (["50"], [generation])
    assert not server.requests
    assert fetch(url) == b"a"


def test_a_signature_can_outlast_a_week(server, account):
    url = connect(token=account).sign("bkt/a", expiration=30 * 86400)

    (expires,) = parse_qs(urlsplit(url).query)["Expires"]
    assert int(expires) == pytest.approx((datetime.now(UTC) + timedelta(days=30)).timestamp(), abs=600)


def test_signing_needs_a_key(fs):
    with pytest.raises(PermissionError, match="service account"):
        fs.sign("bkt/a")


@pytest.mark.parametrize("count", [1, 33, 1100])
def test_merge_takes_any_number_of_sources(server, fs, count):
    names = [f"bkt/part{n % 40}" for n in range(count)]
    for name in set(names):
        server.put(name, name.encode())

    fs.merge("bkt/all", names)
    assert server.get("bkt/all") == "".join(names).encode()
    assert len(server.names("bkt")) == len(set(names)) + 1
    assert not temporaries(server)


def test_a_merge_with_a_missing_source_changes_nothing(server, fs):
    server.put("bkt/a", b"a")

    with pytest.raises(FileNotFoundError, match="bkt/none"):
        fs.merge("bkt/a", ["bkt/a", "bkt/none"])
    assert server.get("bkt/a") == b"a"


def test_callbacks_count_bytes_for_a_file_and_files_for_a_tree(fs, tmp_path):
    (tmp_path / "up").mkdir()
    for name in "ab":
        (tmp_path / "up" / name).write_bytes(noise(MiB))
    up, down, stream, tree = (Callback() for _ in range(4))

    fs.put_file(tmp_path / "up/a", "bkt/a", callback=up)
    fs.get_file("bkt/a", tmp_path / "a", callback=down)
    fs.get_file("bkt/a", io.BytesIO(), callback=stream)
    fs.put(f"{tmp_path}/up/*", "bkt/d/", callback=tree)
    assert [(each.size, each.value) for each in (up, down, stream, tree)] == [(MiB, MiB)] * 3 + [(2, 2)]


@pytest.mark.parametrize("options", [{"requester_pays": "payer"}, {"requester_pays": True, "project": "payer"}])
def test_every_request_names_the_payer(server, fs, options):
    fs.make_bucket_requester_pays("bkt")
    with pytest.raises(PermissionError, match="requester_pays="):
        fs.exists("bkt/a")
    server.requests.clear()

    paying = connect(append_mode="compose", **options)
    with paying.open("bkt/d/a", "wb", parallel_uploads=False) as file:
        file.write(noise(40 * MiB))
    paying.append("bkt/d/a", b"end")
    paying.cp_file("bkt/d/a", "bkt/d/b")
    paying.mv_file("bkt/d/b", "bkt/d/c")
    assert paying.tail("bkt/d/c", 3) == b"end"
    assert "userProject=payer" in paying.url("bkt/d/c")
    paying.rm("bkt/d", recursive=True)
    assert server.names("bkt") == []
    assert 400 not in [request.status for request in server.requests]


def test_buckets_are_made_and_removed_only_by_name(server):
    fs = connect(project="p", default_location="EU")
    with pytest.raises(FileNotFoundError):
        fs.mkdir("new/d", create_parents=True)
    assert "create_bucket" not in ops(server)

    fs.mkdir("new", enable_versioning=True)
    assert (fs.info("new")["location"], fs.info("new")["versioning"]) == ("EU", {"enabled": True})
    with pytest.raises(FileExistsError):
        fs.mkdir("new")
    server.put("bkt/a", b"")
    with pytest.raises(OSError, match="not empty"):
        fs.rmdir("bkt")
    fs.rm("bkt", recursive=True)
    fs.rmdir("new")
    assert fs.buckets == ["bkt"]
