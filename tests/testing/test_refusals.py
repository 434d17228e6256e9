"""Errors that share a status, and that only their words tell apart."""

import pytest

from stitchfs.testing import Fault
from tests.testing.plain_http import BUCKET, QUANTUM

ONE_NAME = "exceeded the rate limit for object mutation operations (create, update, and delete)"
PRECONDITION = "At least one of the pre-conditions you specified did not hold."
NO_PLAIN_OBJECTS = {"googleManagedEncryptionEnforcementConfig": {"restrictionMode": "FullyRestricted"}}


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        (409, "conflict", "was edited during the operation"),
        (412, "conditionNotMet", PRECONDITION),
        (429, "rateLimitExceeded", ONE_NAME),
    ],
)
def test_injected_errors_have_the_services_words(api, emu, status, reason, words):
    emu.inject(Fault("status", status=status))
    answer = api.upload("k")
    assert answer.error == (status, reason)
    assert words in answer.message


def test_a_fault_chooses_its_words(api, emu):
    emu.inject(Fault("status", status=400, reason="cloudKmsDisabledKey", message="The key is disabled."))
    answer = api.upload("k")
    assert (answer.error, answer.message) == ((400, "cloudKmsDisabledKey"), "The key is disabled.")


def test_deletes_and_both_names_of_a_move_count_against_the_limit(api, emu):
    emu.write_interval = 60
    api.upload("a")
    assert ONE_NAME in api.delete("a").message
    assert api.move("a", "b").status == 429
    emu.advance(60)
    assert api.move("a", "b").status == 200
    assert api.upload("a").status == api.delete("b").status == 429
    emu.advance(60)
    assert (api.delete("b").status, api.upload("b").status) == (204, 429)


@pytest.mark.parametrize(("hold", "words"), [("temporaryHold", "Temporary"), ("eventBasedHold", "Event-Based")])
def test_a_hold_is_named(api, emu, hold, words):
    emu.put("bkt/k", b"", **{hold: True})
    assert f"is under active {words} hold" in api.delete("k").message
    assert api.delete("k", ifGenerationMatch=1).status == 412


def test_retention_has_no_end_under_an_event_based_hold(api, rebuild):
    rebuild(retentionPolicy={"retentionPeriod": 100}, defaultEventBasedHold=True)
    assert "retentionExpirationTime" not in api.upload("k").json
    assert "retentionExpirationTime" in api.patch("k", {"eventBasedHold": False}).json


def test_a_hierarchical_bucket_has_no_retention_or_acls(api, rebuild):
    with pytest.raises(ValueError, match="retention"):
        rebuild(hierarchicalNamespace={"enabled": True}, retentionPolicy={"retentionPeriod": 100})
    rebuild(hierarchicalNamespace={"enabled": True})
    assert api.upload("k", predefinedAcl="private").error == (400, "invalid")


def test_encryption_enforcement_looks_like_a_precondition(api, emu, rebuild):
    rebuild(encryption=NO_PLAIN_OBJECTS)
    gone = emu.put("bkt/a", b"old")["generation"]
    emu.put("bkt/a", b"new")
    real = api.stat("a", ifGenerationMatch=1).json["error"]["errors"][0]
    assert (real["location"], real["message"]) == ("If-Match", PRECONDITION)
    for answer in (api.upload("k"), api.compose("k", ["a"]), api.rewrite("a", "k"), api.restore("a", generation=gone)):
        assert "not compliant with the bucket's encryption enforcement configuration" in answer.message
        assert answer.json["error"]["errors"][0] | {"message": PRECONDITION} == real
    assert api.upload("k", kmsKeyName="projects/p/locations/us/keyRings/r/cryptoKeys/k").status == 200


def test_public_access_prevention(api, rebuild):
    rebuild(iamConfiguration={"publicAccessPrevention": "enforced"})
    assert api.upload("k", predefinedAcl="private").status == 200
    everyone = {"acl": [{"entity": "allAuthenticatedUsers", "role": "READER"}]}
    for answer in (api.upload("k", predefinedAcl="publicRead"), api.patch("k", everyone)):
        assert answer.error == (412, "conditionNotMet")
        assert "since public access prevention is enforced" in answer.message
    assert api.patch("k", everyone, predefinedAcl="private").status == 409


@pytest.mark.parametrize("kind", ["status", "expire"])
def test_after_a_410_the_session_is_lost(api, emu, kind):
    session = api.start("k")
    api.chunk(session, 0, bytes(QUANTUM))
    emu.inject(Fault(kind, status=410, message="It exceeds the rate limit."))
    assert api.chunk(session, QUANTUM, b"z", QUANTUM + 1).message == "It exceeds the rate limit."
    assert api.chunk(session, 0, b"").error == (410, "gone")
    emu.advance(8 * 24 * 3600)
    assert (api.chunk(session, 0, b"").status, emu.names(BUCKET)) == (404, [])


def test_a_rewrite_keeps_its_step(api, emu):
    emu.put("bkt/a", bytes(4 * 2**20))
    cold = {"storageClass": "COLDLINE"}
    token = api.rewrite("a", "b", cold, maxBytesRewrittenPerCall=2**20).json["rewriteToken"]
    assert api.rewrite("a", "b", cold, rewriteToken=token).status == 400
    assert api.rewrite("a", "b", cold, rewriteToken=token, maxBytesRewrittenPerCall=2**21).status == 400
    assert api.rewrite("a", "b", cold, rewriteToken=token, maxBytesRewrittenPerCall=2**20).status == 200


def test_a_large_copy_that_must_move_bytes_is_refused(api, emu):
    emu.put("bkt/a", bytes(3 * 2**20))
    api.compose("a", ["a"] * 32)
    assert api.compose("a", ["a"] * 32).json["size"] == str(3 * 2**30)
    assert api.rewrite("a", "b", {"storageClass": "COLDLINE"}, verb="copyTo").error == (413, "uploadTooLarge")
    assert api.rewrite("a", "b", verb="copyTo").status == 200
