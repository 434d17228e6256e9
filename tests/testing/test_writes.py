"""Rules shared by every kind of write, and those of compose, rewrite, move, patch and batch."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.testing.plain_http import BUCKET, crc32c, object_path

WRITES = {
    "media": lambda api, **query: api.upload("k", **query),
    "multipart": lambda api, **query: api.multipart({"name": "k"}, b"new", **query),
    "resumable": lambda api, **query: api.resumable("k", **query),
    "compose": lambda api, **query: api.compose("k", ["source"], **query),
    "rewrite": lambda api, **query: api.rewrite("source", "k", **query),
    "copy": lambda api, **query: api.rewrite("source", "k", verb="copyTo", **query),
    "move": lambda api, **query: api.move("source", "k", **query),
}
KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


@pytest.fixture(params=WRITES)
def write(request, api, emu):
    """Writes b"new" to `k`, in each of the ways there are."""

    def write(**query):
        emu.put("bkt/source", b"new", eventBasedHold=False)
        return WRITES[request.param](api, **query)

    return write


def test_preconditions(emu, write):
    assert write(ifGenerationMatch=1).status == 412
    generation = emu.put("bkt/k", b"old")["generation"]
    assert write(ifGenerationMatch=0).error == (412, "conditionNotMet")
    assert write(ifGenerationMatch=generation, ifMetagenerationMatch=2).status == 412
    assert write(ifGenerationMatch="soon").status == 400
    assert (emu.get("bkt/k"), emu.get("bkt/source")) == (b"old", b"new")
    assert write(ifGenerationMatch=generation, ifMetagenerationMatch=1).status == 200
    assert emu.get("bkt/k") == b"new"


def test_holds(api, emu, write):
    emu.put("bkt/k", b"old", temporaryHold=True)
    assert write().error == api.delete("k").error == (403, "forbidden")
    api.patch("k", {"temporaryHold": False})
    assert write().status == 200


def test_overwriting_needs_delete(emu, write):
    emu.grant(None, ["storage.objects.create", "storage.objects.get", "storage.objects.move"])
    assert write().status == 200
    assert write().error == (403, "forbidden")


def test_write_interval(emu, write):
    emu.write_interval = 60
    assert write().status == 200
    assert write().error == (429, "rateLimitExceeded")
    emu.advance(60)
    assert write().status == 200


def test_one_of_many_racing_creates_wins(api, emu):
    emu.latency = 0.01
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: api.upload("k", ifGenerationMatch=0).status, range(8))
    assert sorted(statuses) == [200] + [412] * 7


def test_retention_counts_from_the_release_of_an_event_based_hold(api, emu, rebuild):
    rebuild(retentionPolicy={"retentionPeriod": 100}, defaultEventBasedHold=True)
    api.upload("k")
    emu.advance(200)
    assert api.delete("k").error == (403, "forbidden")
    api.patch("k", {"eventBasedHold": False})
    assert api.delete("k").error == api.upload("k").error == (403, "retentionPolicyNotMet")
    emu.advance(100)
    assert api.delete("k").status == 204


def test_zonal_buckets_refuse_json_writes(api, emu, rebuild):
    rebuild(locationType="zone")
    assert api.request("PUT", "/bkt/a", b"data").status == 200
    assert api.download("a").body == b"data"
    assert {api.upload("k").status, api.compose("k", ["a"]).status, api.rewrite("a", "k").status} == {400}
    assert api.request("GET", "/storage/v1/b/bkt/storageLayout").json["locationType"] == "zone"


def test_idempotency_tokens(api, emu):
    api.headers["x-goog-gcs-idempotency-token"] = "once"
    assert api.upload("k", ifGenerationMatch=0).json == api.upload("k", ifGenerationMatch=0).json
    assert [api.compose("c", ["k"], ifGenerationMatch=0).status for _ in range(2)] == [200, 412]
    assert [api.delete("c").status for _ in range(2)] == [204, 204]
    emu.advance(130)
    assert api.upload("k", ifGenerationMatch=0).status == 412


def test_compose_has_only_the_metadata_that_is_sent(api, emu):
    emu.put("bkt/a", b"x", contentType="text/plain", metadata={"k": "v"}, storageClass="NEARLINE")
    result = api.compose("a", ["a", "a"], {"destination": {"cacheControl": "private", "crc32c": "AAAAAA=="}}).json
    assert not result.keys() & {"contentType", "metadata", "md5Hash"}
    assert (result["cacheControl"], result["storageClass"]) == ("private", "NEARLINE")
    assert (result["componentCount"], result["crc32c"]) == (2, crc32c(b"xx"))


def test_compose_refusals_delete_nothing(api, emu):
    emu.put("bkt/a", b"a")
    emu.put("bkt/cold", b"b", storageClass="COLDLINE")
    emu.put("bkt/held", b"c", temporaryHold=True)
    for sources, query, status in [
        ([], {}, 400),
        (["a"] * 33, {}, 400),
        (["a", "cold"], {}, 400),
        (["a", "held"], {}, 403),
        (["a", "missing"], {}, 404),
        ([{"name": "a", "generation": "1"}], {}, 404),
        ([{"name": "a", "objectPreconditions": {"ifGenerationMatch": "1"}}], {}, 412),
        (["a"], {"ifGenerationMatch": 1}, 412),
        (["a"], {"fields": "nonsense"}, 400),
    ]:
        assert api.compose("k", sources, {"deleteSourceObjects": True}, **query).status == status
    assert emu.names(BUCKET) == ["a", "cold", "held"]


def test_delete_source_objects_is_a_body_field_and_leaves_no_versions(api, emu, rebuild):
    rebuild(versioning={"enabled": True})
    emu.put("bkt/log", b"a")
    emu.put("bkt/tail", b"b")
    api.compose("other", ["log", "tail"], deleteSourceObjects="true")
    api.compose("log", ["log", "tail"], {"deleteSourceObjects": True})
    assert [item["name"] for item in api.list(versions="true").json["items"]] == ["log", "other"]
    assert emu.get("bkt/log") == b"ab"


def test_hundreds_of_appends_read_back_in_any_range(api, emu):
    rng, expected = random.Random(0), b""
    emu.put("bkt/log", b"")
    for _ in range(600):
        tail = rng.randbytes(rng.randrange(300))
        emu.put("bkt/tail", tail)
        expected += tail
        assert api.compose("log", ["log", "tail"]).json["crc32c"] == crc32c(expected)
    for _ in range(50):
        start, end = sorted(rng.sample(range(len(expected)), 2))
        assert api.download("log", {"Range": f"bytes={start}-{end}"}).body == expected[start : end + 1]


def test_compose_reaches_terabytes_without_holding_them(api, emu):
    emu.put("bkt/k", bytes(range(256)) * 4096)
    for _ in range(4):
        api.compose("k", ["k"] * 32)
    assert emu.stat("bkt/k")["size"] == str(2**40)
    assert api.download("k", {"Range": "bytes=-2"}).body == b"\xfe\xff"
    assert api.compose("k", ["k"] * 6).status == 400


def test_kms_keys_and_acls(api, emu, rebuild):
    rebuild(encryption={"defaultKmsKeyName": KEY})
    versioned = api.upload("a", predefinedAcl="publicRead").json["kmsKeyName"]
    assert versioned == f"{KEY}/cryptoKeyVersions/1"
    assert {"entity": "allUsers", "role": "READER"} in emu.stat("bkt/a")["acl"]
    assert api.compose("a", ["a"], kmsKeyName=versioned).status == 400
    assert api.compose("a", ["a"], kmsKeyName=KEY + "2").json["kmsKeyName"].startswith(KEY + "2/")
    assert "allUsers" not in str(emu.stat("bkt/a")["acl"])
    assert "crc32c" not in api.list().json["items"][0]


def test_autoclass_ignores_the_requested_class(api, rebuild):
    rebuild(autoclass={"enabled": True})
    assert api.multipart({"name": "k", "storageClass": "ARCHIVE"}, b"").json["storageClass"] == "STANDARD"


def test_rewrite_metadata_is_all_or_nothing(api, emu):
    emu.put("bkt/a", b"x", contentType="a/b", metadata={"k": "v"}, temporaryHold=True)
    kept = api.rewrite("a", "kept").json["resource"]
    assert (kept["contentType"], kept["metadata"], kept.get("temporaryHold")) == ("a/b", {"k": "v"}, None)
    assert "metadata" not in api.rewrite("a", "replaced", {"cacheControl": "private"}).json["resource"]


def test_rewrite_tokens(api, emu):
    emu.put("bkt/a", b"x" * 30, storageClass="ARCHIVE")
    token = api.rewrite("a", "b").json["rewriteToken"]
    assert api.rewrite("a", "elsewhere", rewriteToken=token).status == 400
    later = api.rewrite("a", "b", rewriteToken=token).json["rewriteToken"]
    assert emu.names(BUCKET) == ["a"]
    assert api.rewrite("a", "b", rewriteToken=later).json["resource"]["storageClass"] == "STANDARD"
    emu.advance(8 * 24 * 3600)
    assert api.rewrite("a", "b", rewriteToken=token).status == 410


def test_move(api, emu):
    old = emu.put("bkt/a", b"x", metadata={"k": "v"})
    assert api.move("a", "b", ifSourceGenerationMatch=1).status == 412
    assert api.move("a", "a").status == 400
    moved = api.move("a", "b", ifSourceGenerationMatch=old["generation"]).json
    assert (emu.names(BUCKET), moved["metadata"]) == (["b"], {"k": "v"})
    assert moved["generation"] != old["generation"]


def test_patch_and_delete(api, emu):
    emu.put("bkt/k", b"", contentType="a/b", customTime="2020-01-01T00:00:00Z")
    assert api.patch("k", {"customTime": None}).status == 400
    assert "contentType" not in api.patch("k", {"contentType": None}, ifMetagenerationMatch=1).json
    assert api.patch("k", {}, ifMetagenerationMatch=1).status == 412
    assert api.delete("k", ifGenerationMatch=1).status == 412
    assert api.delete("k", generation=1).status == 404
    assert [api.delete("k").status for _ in range(2)] == [204, 404]


def test_batch_answers_each_call_in_order(api, emu):
    emu.put("bkt/a", b"")
    emu.put("bkt/b", b"")
    a, b, c = map(object_path, "abc")
    answer = api.batch([f"DELETE {a}", f"DELETE {b}?ifGenerationMatch=1", f"DELETE {c}", f"GET {b}?alt=media"])
    parts = re.findall(r"<response-(\d)>\r\n\r\nHTTP/1.1 (\d+)", answer.body.decode())
    assert parts == [("0", "204"), ("1", "412"), ("2", "404"), ("3", "400")]
    assert api.batch([f"DELETE {b}"] * 101).status == 400
    assert emu.names(BUCKET) == ["b"]
    assert [record.op for record in emu.requests] == ["batch", "batch"]
