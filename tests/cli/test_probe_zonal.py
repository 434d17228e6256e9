import signal
import sys

import pytest

from stitchfs.testing import Fault
from tests.cli.test_probe import probe, sign_in, with_status
from tests.support import eventually

pytest.importorskip("grpc")


@pytest.fixture
def server(gcs_emulator, monkeypatch):
    gcs_emulator.create_bucket("bkt", locationType="zone")
    for name, value in gcs_emulator.environ.items():
        monkeypatch.setenv(name, value)
    return gcs_emulator


def test_a_zonal_bucket_agrees_and_is_left_empty(stitchfs, server, fs):
    server.write_interval = 0.2
    results = probe(stitchfs)
    assert len(with_status(results, "agrees")) == 15
    assert with_status(results, "not_tried").keys() == {"fresh-stat"}
    assert "of 6 bytes" in results["true-size"]["detail"]
    assert all(event.name.startswith("scratch/stitchfs-probe-") for event in server.notifications)
    assert fs.ls("bkt") == []


def test_a_role_that_is_limited_to_the_prefix_is_enough(stitchfs, server):
    sign_in(stitchfs, server, ["roles/storage.objectUser"], "scratch/")
    assert len(with_status(probe(stitchfs), "agrees")) == 15


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("takeover-fences", Fault("status", "write", "*/takeover-fences.a", skip=1, status=400)),
        ("json-refused", Fault("status", "compose", status=404)),
        ("true-size", Fault("flip", "download", "*/true-size.a")),
    ],
)
def test_a_disagreement_is_found_despite_redirects(stitchfs, server, name, fault):
    server.inject(fault)
    assert with_status(probe(stitchfs, status=1), "disagrees").keys() == {name}
    assert fault.kind in [request.fault for request in server.requests]
    assert 307 in [request.status for request in server.requests]
    assert server.names("bkt") == []


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGINT to send")
def test_ctrl_c_with_streams_open_removes_the_folder(stitchfs, server, fs):
    server.inject(Fault("stall", "write", "*/takeover-fences.a"))
    process = stitchfs.start("doctor", "--probe", "gs://bkt")
    eventually(lambda: any(request.fault for request in server.requests))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert fs.ls("bkt") == []
