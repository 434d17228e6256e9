"""Copying on the workers of a real Dask cluster, from the command and from Python."""

import os
import signal

import pytest
from distributed import Client, LocalCluster

from stitchfs.testing import Fault
from tests.platforms import posix_only
from tests.support import eventually, ops
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

FILES = numbered(120, "sub/")


@pytest.fixture(scope="module")
def cluster_client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster, Client(cluster) as client:
        yield client


def wait_for_workers(client):
    """Dask does not restart a worker that is killed before its nanny has heard that it started."""
    nannies = client.cluster.workers.values()
    eventually(lambda: all(each.process and each.process.status.name == "running" for each in nannies), seconds=60)
    client.wait_for_workers(2)


@pytest.fixture
def client(cluster_client):
    wait_for_workers(cluster_client)
    return cluster_client


@posix_only("SIGKILL")
def test_the_command_survives_a_worker_that_is_killed(stitchfs, server, here, client):
    seed(server, FILES)
    pids = client.run(os.getpid)
    server.inject(Fault("stall", op="download", skip=30, times=None))
    process = stitchfs.start(
        "sync", "--stats", "--dask", client.scheduler.address.removeprefix("tcp://"), "gs://bkt", "d"
    )
    eventually(lambda: len(list(here.glob("d/sub/.*partial"))) >= 9, seconds=60)
    os.kill(min(pids.values()), signal.SIGKILL)
    server.clear_faults()
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert b"Copied 120 files" in errors
    assert b"download:" not in errors  # the workers made those requests
    assert read_tree(here / "d") == FILES


@posix_only("SIGKILL")
def test_steps_that_cannot_be_repeated_survive_a_rerun(server, fs, tmp_path, client):
    def kill_the_workers(pids):
        for pid in pids:
            os.kill(pid, signal.SIGKILL)

    write_tree(tmp_path, FILES)
    for op, call in [
        ("upload", lambda: fs.put(tmp_path, "bkt/a", recursive=True, mode="create", client=client)),
        ("move", lambda: fs.mv("bkt/a", "bkt/b", recursive=True, client=client)),
    ]:
        wait_for_workers(client)
        pids = list(client.run(os.getpid).values())
        server.before(op, lambda pids=pids: kill_the_workers(pids), skip=20)
        call()
    assert contents(server) == {f"b/{name}": data for name, data in FILES.items()}
    assert fs.metrics.latency.keys().isdisjoint({"upload", "move"})


def test_a_failure_on_a_worker_comes_back(server, fs, tmp_path, client):
    seed(server, {"a": b"a"})
    with pytest.raises(FileNotFoundError, match="gs://bkt/missing"):
        fs.get(["bkt/missing", "bkt/a"], tmp_path, client=client)
    assert read_tree(tmp_path) == {"a": b"a"}


def test_a_scheduler_that_drops_the_work_is_one_error_and_nothing_is_deleted(stitchfs, server, here, client):
    seed(server, FILES)
    write_tree(here, {"d/extra": b""})
    server.inject(Fault("stall", op="download", times=None))
    process = stitchfs.start("sync", "--delete", "--dask", client.scheduler.address, "gs://bkt", "d")
    eventually(lambda: "download" in ops(server), seconds=60)
    client.restart(wait_for_workers=False)
    assert process.stderr.read() == b"error: The Dask scheduler was lost, or has cancelled the copy\n"
    assert process.wait(20) == 1
    assert (here / "d/extra").exists()
