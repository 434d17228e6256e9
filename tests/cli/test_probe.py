import base64
import json
import signal
import sys

import pytest

from stitchfs.testing import Fault
from tests.support import eventually, python

UNIFORM = {"uniformBucketLevelAccess": {"enabled": True}}
HIERARCHICAL = {"hierarchicalNamespace": {"enabled": True}, "iamConfiguration": UNIFORM}
READS = {"get_bucket", "storage_layout", "get_folder", "list", "stat", "download", "open_read", "read"}


def probe(stitchfs, url="gs://bkt/scratch", *flags, status=0):
    lines = stitchfs("doctor", "--probe", url, "--json", *flags, status=status).lines
    return {result["probe"]: result for result in map(json.loads, lines)}


def with_status(results, status):
    return {name: result["detail"] for name, result in results.items() if result["status"] == status}


def sign_in(stitchfs, server, permissions, prefix=""):
    server.grant("ya29.secret", permissions, prefix)
    stitchfs.env["FSSPEC_GS_TOKEN"] = "ya29.secret"


def test_the_local_server_agrees_and_nothing_outside_the_folder_is_touched(stitchfs, server):
    server.put("bkt/scratch/theirs", b"kept")
    server.write_interval = 0.2
    results = probe(stitchfs)
    assert len(with_status(results, "agrees")) == 13
    assert with_status(results, "not_tried").keys() == {"fresh-stat"}
    assert results["cut-chunk"].keys() == {"probe", "assumption", "status", "detail"}
    assert server.names("bkt") == ["scratch/theirs"]
    assert all(event.name.startswith("scratch/stitchfs-probe-") for event in server.notifications[1:])
    writes = [request for request in server.requests if request.op not in READS | {"batch"}]
    assert all(request.name.startswith("scratch/stitchfs-probe-") for request in writes)
    assert len(server.requests) < 200
    assert sum(request.bytes_in for request in server.requests) < 10 * 2**20


def test_a_public_bucket_shows_the_edge_cache(stitchfs, server):
    server.grant(None, ["roles/storage.admin"])
    assert not with_status(probe(stitchfs, "gs://bkt"), "not_tried")


@pytest.mark.parametrize(
    "key", [base64.b64encode(b"k" * 32).decode(), "projects/p/locations/l/keyRings/r/cryptoKeys/k"]
)
def test_a_key_is_used_and_not_shown(stitchfs, server, key):
    results = probe(stitchfs, "gs://bkt", "--encryption-key", key)
    assert with_status(results, "not_tried").keys() == {"fresh-stat", "range-checksum"}
    assert key not in json.dumps(results)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("refused-compose", Fault("status", "compose", "*/refused-compose.a", status=200)),
        ("resent-upload", Fault("status", "upload", "*/resent-upload.a", skip=2, status=412, message="New words")),
        ("cut-chunk", Fault("expire", "upload_chunk", "*/cut-chunk.a")),
        ("gzip-range", Fault("flip", "download", "*/gzip-range.a")),
        ("conditional-move", Fault("status", "move", status=501)),
    ],
)
def test_a_disagreement_is_named_and_fails_the_command(stitchfs, server, name, fault):
    server.inject(fault)
    report = stitchfs("doctor", "--probe", "gs://bkt", status=1)
    assert [line.split()[1] for line in report.lines if line.startswith("DISAGREES")] == [name]
    assert "Agreed: 12. Disagreed: 1. Not tried: 1." in report.err
    assert fault.kind in [request.fault for request in server.requests]
    assert server.names("bkt") == []


def test_a_lost_reply_is_not_taken_for_a_disagreement(stitchfs, server):
    server.inject(Fault("drop_reply", "compose", "*/compose-append.a"))
    assert "no clear reply" in with_status(probe(stitchfs), "not_tried")["compose-append"]


def test_no_account_token_or_session_is_printed(stitchfs, server):
    sign_in(stitchfs, server, ["roles/storage.objectUser"], "scratch/")
    denial = "robot@example.com does not have storage.objects.move access to the object"
    server.inject(Fault("status", "move", status=403, message=denial))
    secrets = ["robot@example.com", "ya29.secret", "principal://iam/subject/grace", "https://host/u?upload_id=SESSION"]
    server.inject(Fault("status", "compose", status=400, message="{} Bearer {} {} {}".format(*secrets)))
    report = stitchfs("doctor", "--probe", "gs://bkt/scratch", status=1)
    assert "it needs the permission storage.objects.move" in report.out
    assert "[hidden]" in report.out
    assert not [word for word in ("robot", "secret", "grace", "SESSION") if word in (report.out + report.err)]


def test_old_versions_are_removed_too(stitchfs, server):
    server.create_bucket("versioned", versioning={"enabled": True})
    probe(stitchfs, "gs://versioned")
    events = [event.event for event in server.notifications]
    assert "OBJECT_ARCHIVE" in events
    assert events.count("OBJECT_DELETE") == events.count("OBJECT_FINALIZE")


def test_the_folders_that_it_made_are_removed_and_no_others(stitchfs, server, fs):
    server.create_bucket("tree", **HIERARCHICAL)
    fs.mkdir("tree/old")
    probe(stitchfs, "gs://tree/old/new/newer")
    assert fs.find("tree/old", withdirs=True) == ["tree/old"]


@pytest.mark.parametrize("settings", [{"retentionPolicy": {"retentionPeriod": "60"}}, {"defaultEventBasedHold": True}])
def test_nothing_is_written_that_is_known_to_stay(stitchfs, server, settings):
    server.create_bucket("held", **settings)
    assert "nothing was tried" in stitchfs("doctor", "--probe", "gs://held", status=1).err
    assert server.names("held") == []


def test_a_role_that_cannot_delete_leaves_one_object_and_is_told(stitchfs, server):
    sign_in(stitchfs, server, ["roles/storage.objectViewer", "roles/storage.objectCreator"])
    report = stitchfs("doctor", "--probe", "gs://bkt", status=1)
    (left,) = server.names("bkt")
    assert f"gs://bkt/{left.split('/')[0]}/ could not be removed" in report.err
    assert "storage.objects.delete" in report.err


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGINT to send")
@pytest.mark.parametrize("stalled", ["compose", "batch"])
def test_ctrl_c_removes_the_folder(stitchfs, server, stalled):
    """While a probe waits, and while the clean-up does. Either way, removing takes longer than other commands get."""
    server.inject(Fault("stall", stalled, skip=stalled == "batch"))
    process = stitchfs.start("doctor", "--probe", "gs://bkt")
    eventually(lambda: any(request.fault for request in server.requests))
    assert server.names("bkt")
    server.inject(Fault("stall", "list", seconds=1.5))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert server.names("bkt") == []


@pytest.mark.parametrize(
    "arguments", [["--probe"], ["--json"], ["--probe", "dir"], ["--probe", "gs://bkt/" + "x" * 990]]
)
def test_bad_arguments_make_no_request(stitchfs, server, arguments):
    stitchfs("doctor", *arguments, status=2)
    assert not server.requests


def test_a_missing_bucket_is_an_error(stitchfs):
    assert "No such bucket" in stitchfs("doctor", "--probe", "gs://absent", status=1).err


def test_other_commands_do_not_load_it():
    built = "import sys, stitchfs.cli.app as a; dict(a.build().commands)"
    python(f"{built}; assert not [m for m in sys.modules if '.prob' in m]")
