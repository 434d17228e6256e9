import json
from urllib.parse import unquote

import pytest

from stitchfs import ChecksumError, Refused
from stitchfs.testing import Fault
from tests.network import forward, serve
from tests.support import MiB, connect, ops, temporaries

LARGE = bytes(17 * MiB)
POLICY = "Request violates constraint 'constraints/gcp.restrictNonCmekServices'"
KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"

GOVERNED = {
    "create": ("upload", lambda fs: fs.pipe_file("bkt/new", b"x", mode="create")),
    "mode x": ("upload", lambda fs: fs.open("bkt/new", "xb").close()),
    "append": ("upload", lambda fs: fs.append("bkt/f", b"x")),
    "append a tail": ("upload", lambda fs: fs.append("bkt/f", b"x", append_mode="compose")),
    "append by compose": ("compose", lambda fs: fs.append("bkt/f", b"x", append_mode="compose")),
    "marker": ("upload", lambda fs: fs.mkdir("bkt/d")),
    "copy": ("rewrite", lambda fs: fs.cp_file("bkt/f", "bkt/new", mode="create")),
    "move": ("move", lambda fs: fs.mv_file("bkt/f", "bkt/new")),
    "read": ("download", lambda fs: fs.cat_file("bkt/f")),
    "delete": ("delete", lambda fs: fs.rm("bkt/f")),
}


@pytest.mark.parametrize(("op", "call"), GOVERNED.values(), ids=GOVERNED)
def test_a_policys_412_is_raised_at_once_with_its_message(fs, server, op, call):
    server.put("bkt/f", b"old")
    server.inject(Fault("status", op=op, status=412, message=POLICY, times=None))
    with pytest.raises(Refused, match="violates constraint") as raised:
        call(fs)
    assert (raised.value.status, ops(server).count(op)) == (412, 1)
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], b"old")


def test_only_a_409_that_is_a_lost_race_is_retried(fs, server):
    server.put("bkt/f", b"")
    server.inject(Fault("status", op="patch", status=409))
    assert fs.setxattrs("bkt/f", k="v") == {"k": "v"}
    server.inject(Fault("status", op="patch", status=409, message="Cannot provide both a predefinedAcl and an acl"))
    with pytest.raises(Refused, match="predefinedAcl"):
        fs.setxattrs("bkt/f", k="w")
    assert ops(server).count("patch") == 3


@pytest.mark.parametrize("hold", ["temporaryHold", "eventBasedHold"])
def test_a_hold_is_named_without_advice_to_log_in(server, hold):
    server.put("bkt/f", b"", **{hold: True})
    with pytest.raises(PermissionError) as raised:
        connect(token="anon").rm("bkt/f")
    assert "hold" in raised.value.strerror
    assert raised.value.strerror.endswith("(HTTP 403)")


def test_a_lost_session_starts_again_only_if_the_source_can_be_read_again(server):
    fs = connect(speed=5, parallel_uploads=False)
    server.inject(Fault("expire"))
    fs.pipe_file("bkt/f", LARGE)
    assert ops(server).count("start_upload") == 2
    server.inject(Fault("expire"))
    with pytest.raises(OSError, match="lost the upload"), fs.open("bkt/f", "wb") as file:
        file.write(LARGE + b"more")
    assert server.get("bkt/f") == LARGE


def replying(server, change):
    """A gateway that passes each object in a reply through `change(request, resource)`."""

    def gateway(request):
        reply = forward(request, server.url)
        if reply.status == 200 and reply.body.startswith(b"{"):
            document = json.loads(reply.body)
            change(request, document.get("resource", document))
            reply.body = json.dumps(document).encode()
        return reply

    return serve(gateway)


JOINING = {
    "append": lambda fs: fs.append("bkt/g", b"+", append_mode="compose"),
    "merge": lambda fs: fs.merge("bkt/g", ["bkt/d/f", "bkt/d/f"]),
    "parts": lambda fs: fs.pipe_file("bkt/g", LARGE),
    "copy": lambda fs: fs.copy("bkt/d/*", "bkt/g/"),
    "move": lambda fs: fs.mv("bkt/d/*", "bkt/g/", storage_class="nearline"),
}


@pytest.mark.parametrize("call", JOINING.values(), ids=JOINING)
@pytest.mark.parametrize("in_reply", [True, False], ids=["in the reply", "only in a stat"])
def test_a_wrong_checksum_after_a_compose_or_copy_is_an_error(server, call, in_reply):
    server.put("bkt/d/f", b"data", kmsKeyName=KEY)
    server.put("bkt/g", b"old")
    made = set()

    def damage(request, resource):
        if request.method == "POST" and not in_reply:
            resource.pop("crc32c", None)
        if "generation" in resource and ("/compose" in request.path or "/rewriteTo/" in request.path):
            made.add(resource["generation"])
        if resource.get("generation") in made and "crc32c" in resource:
            resource["crc32c"] = "AAAAAQ=="

    with replying(server, damage) as url, pytest.raises(ChecksumError, match="does not match"):
        call(connect(endpoint_url=url, token="anon"))
    assert (server.get("bkt/d/f"), temporaries(server)) == (b"data", [])


def test_a_move_keeps_a_source_whose_copy_cannot_be_verified(server):
    server.put("bkt/f", b"data")

    def hide(request, resource):
        if "/o/g" in unquote(request.path):
            resource.pop("crc32c", None)

    with replying(server, hide) as url, pytest.raises(ChecksumError, match="not deleted"):
        connect(endpoint_url=url, token="anon").mv_file("bkt/f", "bkt/g", storage_class="nearline")
    assert server.names("bkt") == ["f", "g"]


@pytest.mark.parametrize(("parallel", "composes", "hints"), [(True, 0, 1), ("ALWAYS", 2, 0), (False, 0, 0)])
def test_an_object_role_uploads_in_parts_if_the_user_vouches(server, caplog, parallel, composes, hints):
    server.grant(None, "roles/storage.objectUser")
    fs = connect(parallel_uploads=parallel)
    fs.pipe_file("bkt/f", LARGE)
    with fs.open("bkt/g", "wb") as file:
        file.write(LARGE)
    assert (ops(server).count("compose"), caplog.text.count("parallel_uploads='always'")) == (composes, hints)
    assert server.get("bkt/f") == server.get("bkt/g") == LARGE


@pytest.mark.parametrize(
    ("op", "call"), [("rewrite", lambda fs: fs.cp_file("bkt/f", "bkt/g")), ("list", lambda fs: fs.ls("bkt"))]
)
def test_a_slow_rewrite_or_listing_is_not_a_stall(server, op, call):
    server.put("bkt/f", b"")
    server.inject(Fault("stall", op=op, seconds=45 / 15))
    call(connect(speed=15))
    assert [bool(request.fault) for request in server.requests if request.op == op] == [True]
