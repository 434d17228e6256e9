"""What a new generation keeps and loses: ACLs and contexts."""

import pytest

from tests.testing.plain_http import crc32c

EVERYONE = {"entity": "allUsers", "role": "READER"}
ALICE = {"entity": "user-alice@example.com", "role": "READER"}
OWNER = {"entity": "user-owner", "role": "OWNER"}
UNIFORM = {"iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}}}

WRITES = {
    "upload": lambda api, fields: api.multipart({"name": "new", **fields}, b"data"),
    "compose": lambda api, fields: api.compose("new", ["k"], {"destination": fields}),
    "rewrite": lambda api, fields: api.rewrite("k", "new", fields),
}


def sign_in(api, emu, *permissions):
    emu.grant("me", permissions)
    api.headers["Authorization"] = "Bearer me"


def contexts(**values):
    return {"custom": {key: {"value": value} for key, value in values.items()}}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_new_generation_gets_the_default_acl_or_the_one_sent_and_its_maker_owns_it(api, emu, rebuild, write):
    rebuild(defaultObjectAcl=[EVERYONE])
    emu.put("bkt/k", b"data", acl=[ALICE])
    sign_in(api, emu, "roles/storage.objectUser")
    for fields, entry in [({}, EVERYONE), ({"acl": []}, EVERYONE), ({"acl": [ALICE]}, ALICE)]:
        assert write(api, fields).status == 200
        assert emu.stat("bkt/new")["acl"] == [{"entity": "user-me", "role": "OWNER"}, entry]
    too_many = [{"entity": f"user-{number}", "role": "READER"} for number in range(100)]
    assert [write(api, {"acl": acl}).status for acl in (too_many, [{"entity": "allUsers"}])] == [400, 400]


def test_a_bucket_takes_a_predefined_default(api, emu):
    api.request("PATCH", "/storage/v1/b/bkt", {}, predefinedDefaultObjectAcl="publicRead")
    assert emu.put("bkt/k", b"")["acl"] == [OWNER, EVERYONE]


def test_a_move_and_a_patch_keep_the_acl(api, emu):
    emu.put("bkt/k", b"", acl=[ALICE])
    api.move("k", "moved")
    assert api.patch("moved", {"contentType": "text/csv", "acl": []}).json["acl"] == [OWNER, ALICE]


def test_a_move_whose_source_is_missing_is_denied(api):
    answer = api.move("missing", "k")
    assert (answer.error, "storage.objects.move" in answer.message) == ((403, "forbidden"), True)


@pytest.mark.parametrize(("role", "sees"), [("objectUser", ["own"]), ("objectAdmin", ["own", "theirs"])])
def test_the_full_projection_shows_an_acl_to_its_owner_and_to_some_roles(api, emu, role, sees):
    emu.put("bkt/theirs", b"")
    sign_in(api, emu, f"roles/storage.{role}")
    api.upload("own")
    assert [name for name in ("own", "theirs") if "acl" in api.stat(name, projection="full").json] == sees
    for query in ({}, {"fields": "items(name,acl)"}):
        assert [item["name"] for item in api.list(projection="full", **query).json["items"] if "acl" in item] == sees
    assert api.patch("theirs", {"acl": [ALICE]}).status == (200 if "theirs" in sees else 403)
    assert not {"acl", "owner"} & {*api.stat("own").json, *api.compose("c", ["own"], projection="full").json}


def test_uniform_access_hides_and_refuses_acls(api, emu):
    old = emu.put("bkt/k", b"", acl=[ALICE])["generation"]
    emu.put("bkt/k", b"", acl=[ALICE])
    api.request("PATCH", "/storage/v1/b/bkt", UNIFORM)
    assert "acl" not in api.stat("k", projection="full").json
    assert [write(api, {"acl": [ALICE]}).status for write in WRITES.values()] == [400] * 3
    assert api.restore("k", generation=old, copySourceAcl="true").status == 400


def test_restoring_an_acl_needs_the_permission_to_set_one(api, emu):
    old = emu.put("bkt/k", b"", acl=[ALICE])["generation"]
    emu.delete("bkt/k")
    sign_in(api, emu, "roles/storage.objectUser")
    assert "setIamPolicy" in api.restore("k", generation=old, copySourceAcl="true").message


def test_compose_and_rewrite_keep_contexts_unless_they_send_some(api, emu):
    emu.put("bkt/k", b"", contexts=contexts(a="1"))
    emu.put("bkt/other", b"", contexts=contexts(b="2"))
    assert api.compose("new", ["k", "other"]).json["contexts"] == contexts(a="1", b="2")
    assert api.rewrite("k", "new", {"contentType": "text/csv"}).json["resource"]["contexts"] == contexts(a="1")
    for write in WRITES.values():
        write(api, {"contexts": contexts(c="3")})
        assert emu.stat("bkt/new")["contexts"] == contexts(c="3")


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_sending_contexts_needs_a_permission(api, emu, write):
    emu.put("bkt/k", b"", contexts=contexts(a="1"))
    sign_in(api, emu, "storage.objects.get", "storage.objects.create")
    assert "createContext" in write(api, {"contexts": contexts(a="1")}).message
    assert write(api, {}).status == 200


def test_compose_accepts_a_wrong_checksum(api, emu):
    emu.put("bkt/k", b"data")
    assert WRITES["compose"](api, {"crc32c": crc32c(b"other")}).json["crc32c"] == crc32c(b"data")
