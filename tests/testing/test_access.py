from datetime import UTC, datetime

import pytest

from tests.testing.plain_http import BUCKET, object_path


def test_tokens_expire_and_are_revoked(api, emu):
    emu.grant("short", ["*"], expires_in=60)
    emu.grant("long", ["*"])

    def status(token):
        return api.list(headers={"Authorization": f"Bearer {token}"}).status

    assert (api.list().status, status("unknown"), status("short")) == (401, 401, 200)
    emu.advance(60)
    assert (status("short"), status("long")) == (401, 200)
    emu.revoke("long")
    assert status("long") == 401


def test_permissions_and_prefixes(api, emu):
    emu.put("bkt/theirs", b"")
    emu.put("bkt/mine/k", b"")
    emu.grant(None, ["storage.objects.get"])
    emu.grant(None, ["storage.objects.*"], prefix="mine/")
    assert (api.stat("theirs").status, api.list(prefix="mine/").status) == (200, 200)
    assert api.list().status == api.upload("new").status == api.delete("missing").status == 403
    assert api.request("GET", "/storage/v1/b/bkt").status == 403
    assert api.compose("mine/c", ["theirs"], {"deleteSourceObjects": True}).status == 403
    assert b"HTTP/1.1 403" in api.batch([f"DELETE {object_path(name)}" for name in ("theirs", "mine/k")]).body
    assert emu.names(BUCKET) == ["theirs"]


def test_a_session_needs_no_token(api, emu):
    emu.grant("token", ["storage.objects.create"])
    api.headers["Authorization"] = "Bearer token"
    session = api.start("k")
    api.headers.clear()
    assert api.chunk(session, 0, b"z", 1).status == 200


def test_requester_pays(api, emu, rebuild):
    rebuild(billing={"requesterPays": True})
    assert api.list().error == (400, "userProjectMissing")
    assert api.list(userProject="p").status == 200
    emu.grant(None, ["*"])
    assert api.list(userProject="p").status == 401
    emu.grant("token", ["storage.*"])
    api.headers["Authorization"] = "Bearer token"
    assert api.list(userProject="p").status == 403
    emu.grant("token", ["serviceusage.services.use"])
    assert api.list(headers={"x-goog-user-project": "p"}).status == 200


def test_a_batch_is_authenticated_call_by_call(api, emu):
    emu.grant("another", ["*"])
    answer = api.batch([f"DELETE {object_path(name)}" for name in "ab"])
    assert (answer.status, answer.body.count(b"HTTP/1.1 401")) == (200, 2)


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        ("objectViewer", "get list"),
        ("objectCreator", "create"),
        ("objectUser", "get list create update delete"),
        ("objectAdmin", "get list create update delete"),
        ("legacyObjectReader", "get"),
        ("legacyObjectOwner", "get update"),
        ("legacyBucketReader", "bucket list"),
        ("legacyBucketWriter", "bucket list create delete"),
        ("legacyBucketOwner", "bucket list create delete"),
        ("bucketViewer", "bucket"),
        ("admin", "bucket get list create update delete"),
    ],
)
def test_roles(api, emu, role, allowed):
    emu.put("bkt/k", b"")
    emu.grant(None, f"roles/storage.{role}")
    answers = {
        "bucket": api.request("GET", "/storage/v1/b/bkt"),
        "get": api.stat("k"),
        "list": api.list(),
        "create": api.upload("new"),
        "update": api.patch("k", {}),
        "delete": api.delete("k"),
    }
    assert [call for call, answer in answers.items() if answer.status != 403] == allowed.split()


def test_an_unknown_role(emu):
    with pytest.raises(ValueError, match=r"choose from .*objectUser"):
        emu.grant("token", "roles/storage.objectuser")


def test_a_signed_url_names_the_project_that_its_signer_may_bill(api, emu, rebuild):
    rebuild(billing={"requesterPays": True})
    emu.put("bkt/k", b"data")
    signer, now = "signer@p.iam.gserviceaccount.com", f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    signed = {"X-Goog-Credential": f"{signer}/{now[:8]}/auto", "X-Goog-Date": now, "X-Goog-Expires": 600}
    emu.grant(signer, "roles/storage.objectUser")
    refused = api.request("GET", "/bkt/k", None, {"x-goog-user-project": "p"}, **signed)
    assert (refused.status, b"UserProjectMissing" in refused.body) == (400, True)
    assert api.request("GET", "/bkt/k", userProject="p", **signed).status == 403
    emu.grant(signer, "serviceusage.services.use")
    assert api.request("GET", "/bkt/k", userProject="p", **signed).body == b"data"
    emu.advance(601)
    assert b"ExpiredToken" in api.request("PUT", "/bkt/k", b"late", userProject="p", **signed).body
