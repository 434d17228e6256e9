from datetime import datetime, timedelta

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from tests.testing.plain_http import BUCKET


def soft_deleted(api):
    found, token = [], ""
    while token is not None:
        page = api.list(softDeleted="true", maxResults=1, pageToken=token).json
        found += [(item["name"], item["generation"]) for item in page.get("items", [])]
        token = page.get("nextPageToken")
    return found


def test_deleted_and_overwritten_objects_stay_for_a_week(api, emu):
    first, second = (api.upload("k").json["generation"] for _ in range(2))
    api.delete("k")
    api.upload("live")
    assert soft_deleted(api) == [("k", first), ("k", second)]
    kept = api.stat("k", softDeleted="true", generation=first).json
    start, end = (datetime.fromisoformat(kept[key]) for key in ("softDeleteTime", "hardDeleteTime"))
    assert abs(end - start - timedelta(days=7)) < timedelta(seconds=1)
    assert api.stat("k", generation=first).status == 404
    assert api.stat("k", softDeleted="true").status == 400
    assert api.download("k", softDeleted="true", generation=first).status == 400
    assert api.list(softDeleted="true", versions="true").status == 400
    emu.advance(7 * 24 * 3600)
    assert (soft_deleted(api), api.restore("k", generation=first).status) == ([], 404)


def test_sources_skip_it_and_a_replaced_destination_does_not(api):
    generations = {name: api.upload(name).json["generation"] for name in "abc"}
    assert api.compose("a", ["a", "b"], {"deleteSourceObjects": True}).status == api.move("a", "c").status == 200
    assert soft_deleted(api) == [("c", generations["c"])]


def test_under_versioning_only_a_delete_by_generation_counts(api, rebuild):
    rebuild(versioning={"enabled": True})
    old, live = (api.upload("k").json["generation"] for _ in range(2))
    assert api.restore("k", generation=old).error == (412, "objectNotSoftDeleted")
    assert (soft_deleted(api), api.restore("k", generation=live).status) == ([], 404)
    for generation in (live, old):
        api.delete("k", generation=generation)
    assert soft_deleted(api) == [("k", old), ("k", live)]
    assert "items" not in api.list(versions="true").json


def test_restore(api, emu):
    old = api.upload("k", b"old", predefinedAcl="publicRead").json["generation"]
    live = api.upload("k").json["generation"]
    assert api.restore("k").status == 400
    assert api.restore("k", generation=old, ifGenerationMatch=0).status == 412
    restored = api.restore("k", generation=old, ifGenerationMatch=live).json
    assert (emu.get("bkt/k"), int(restored["generation"]) > int(live)) == (b"old", True)
    assert "softDeleteTime" not in restored
    assert soft_deleted(api) == [("k", old), ("k", live)]
    assert "allUsers" not in str(emu.stat("bkt/k")["acl"])
    api.restore("k", generation=old, copySourceAcl="true")
    assert "allUsers" in str(emu.stat("bkt/k")["acl"])


def test_a_repeated_restore_is_carried_out_again_whatever_its_token(api):
    old = api.upload("k").json["generation"]
    api.delete("k")
    api.headers["X-Goog-Gcs-Idempotency-Token"] = "same"
    assert len({api.restore("k", generation=old).json["generation"] for _ in range(2)}) == 2


def test_restoring_over_an_object_needs_three_permissions(api, emu):
    old, _ = (api.upload("k").json["generation"] for _ in range(2))
    statuses = []
    for verb in ("restore", "create", "delete"):
        emu.grant(None, f"storage.objects.{verb}")
        statuses.append(api.restore("k", generation=old).status)
    assert statuses == [403, 403, 200]


def test_a_restore_token_is_checked(api, rebuild):
    rebuild(hierarchicalNamespace={"enabled": True})
    old, _ = (api.upload("k").json["generation"] for _ in range(2))
    token = api.list(softDeleted="true").json["items"][0]["restoreToken"]
    assert [api.restore("k", generation=old, restoreToken=given).status for given in ("x", token)] == [404, 200]


def test_without_a_policy(api, rebuild):
    with pytest.raises(ValueError, match="7 to 90 days"):
        rebuild(softDeletePolicy={"retentionDurationSeconds": 60})
    rebuild(softDeletePolicy={"retentionDurationSeconds": 0})
    old, _ = (api.upload("k").json["generation"] for _ in range(2))
    assert "Soft delete policy is required" in api.list(softDeleted="true").message
    assert api.restore("k", generation=old).error == (400, "invalid")


def test_the_oldest_make_room(api, emu):
    emu.put("bkt/part", bytes(3 * 2**20))
    generations = [api.compose("k", ["part"] * 32).json["generation"] for _ in range(4)]
    assert soft_deleted(api) == [("k", generation) for generation in generations[1:3]]


def test_with_googles_sdk(emu):
    bucket = storage.Client("p", AnonymousCredentials(), client_options={"api_endpoint": emu.url}).get_bucket(BUCKET)
    assert bucket.soft_delete_policy.retention_duration_seconds == 7 * 24 * 3600
    emu.put("bkt/k", b"old")
    bucket.delete_blob("k")
    (blob,) = bucket.list_blobs(soft_deleted=True)
    assert bucket.restore_blob("k", generation=blob.generation).download_as_bytes() == b"old"
