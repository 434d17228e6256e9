import pytest

from tests.testing.plain_http import BUCKET

PUBLIC = {"acl": [{"entity": "allUsers", "role": "READER"}]}


@pytest.mark.parametrize("how", ["acl", "grant"])
def test_a_public_object_is_stale_until_it_expires(api, emu, how):
    if how == "grant":
        emu.grant(None, "roles/storage.objectViewer")
    old = emu.put("bkt/k", b"old", **(PUBLIC if how == "acl" else {}))["generation"]
    assert api.download("k").headers["Cache-Control"] == "public, max-age=3600"
    new = emu.put("bkt/k", b"new")["generation"]
    emu.advance(100)

    stale = api.download("k", {"Cache-Control": "no-cache, no-store"})
    assert (stale.body, stale.headers["x-goog-generation"], int(stale.headers["Age"]) >= 100) == (b"old", old, True)
    assert api.download("k", {"Range": "bytes=1-"}).body == b"ld"
    assert api.request("GET", f"/{BUCKET}/k").body == b"old"
    assert api.download("k", ifGenerationMatch=new).status == 412
    assert (api.download("k", generation=new).body, api.download("k", generation=old).status) == (b"new", 404)
    assert api.stat("k").json["generation"] == new

    emu.delete("bkt/k")
    assert api.download("k").body == b"old"
    emu.advance(3500)
    assert api.download("k").status == 404


def test_an_objects_own_max_age_holds(api, emu):
    emu.put("bkt/k", b"old", cacheControl="public, max-age=60", **PUBLIC)
    api.download("k")
    emu.put("bkt/k", b"new")
    assert api.download("k").body == b"old"
    emu.advance(60)
    assert api.download("k").body == b"new"


@pytest.mark.parametrize(
    ("bucket", "fields", "size", "says"),
    [
        ({}, {}, 1, "private, max-age=0"),
        ({}, {"cacheControl": "public, max-age=60"}, 1, "public, max-age=60"),
        ({}, PUBLIC | {"cacheControl": "no-store"}, 1, "no-store"),
        ({}, PUBLIC | {"kmsKeyName": "key"}, 1, "private, max-age=0"),
        ({"billing": {"requesterPays": True}}, PUBLIC, 1, "private, max-age=0"),
        ({}, PUBLIC, 10 * 2**20 + 1, "public, max-age=3600"),
    ],
    ids=["private", "private with max-age", "no-store", "KMS", "requester pays", "large"],
)
def test_what_is_never_cached(api, emu, rebuild, bucket, fields, size, says):
    rebuild(**bucket)
    emu.put("bkt/k", bytes(size), **fields)
    assert api.download("k", userProject="p").headers["Cache-Control"] == says
    emu.put("bkt/k", b"new")
    fresh = api.download("k", userProject="p")
    assert (fresh.body, fresh.headers["Age"]) == (b"new", None)
