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
