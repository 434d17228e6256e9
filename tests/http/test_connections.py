"""The process's connections: dead ones, idle ones, and the descriptors that they take."""

import pytest

from tests.support import connect, eventually, python
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

LIMITED = """
import os, resource, sys, time
from concurrent.futures import ThreadPoolExecutor
from stitchfs import GCSFileSystem

resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]), resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

def descriptors():
    return len(os.listdir("/dev/fd"))

def cat(fs, count):
    assert fs.cat([f"bkt/{n:04}" for n in range(count)]) == {f"bkt/{n:04}": b"%d" % n for n in range(count)}
"""


def run_limited(limit, code):
    """What the code prints, in a process that may have this many descriptors."""
    return python(f"{LIMITED}\nif True:{code}", limit).stdout.strip()


def leave_idle(fs, server, link, background, count):
    """Have `count` connections open, and none in use."""
    server.put("bkt/warm", b"")
    with link.holding_replies():
        calls = [background(fs.info, "bkt/warm", timeout=6000) for _ in range(count)]
        eventually(lambda: link.open >= count)
    for call in calls:
        call.result()
    server.delete("bkt/warm")


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_tree_arrives_though_every_open_connection_goes_silent(server, link, background, tmp_path, direction):
    files, fs = numbered(500), connect(speed=8)
    leave_idle(fs, server, link, background, 64)
    server.latency = 0.05  # so that many connections are in use
    server.before("upload" if direction == "up" else "download", link.silence, skip=300)
    if direction == "up":
        fs.put(f"{write_tree(tmp_path, files)}/", "bkt/", recursive=True)
    else:
        seed(server, files)
        fs.get("bkt/", f"{tmp_path}/", recursive=True)
    assert fs.metrics["retries"] + fs.metrics["hedges"] > 0
    assert read_tree(tmp_path) == contents(server) == files


def test_one_dead_connection_makes_its_idle_siblings_suspect(server, link, background):
    fs = connect(speed=20)
    leave_idle(fs, server, link, background, 16)
    assert link.silence() >= 16
    assert fs.ls("bkt") == []
    tried = link.silent_ones_tried
    assert 1 <= tried <= 2  # a late read may get a second copy
    server.latency = 0.1
    for call in [background(fs.pipe_file, f"bkt/{key}", data) for key, data in numbered(16).items()]:
        call.result()
    assert (contents(server), link.silent_ones_tried) == (numbered(16), tried)


def test_idle_connections_expire(server, link):
    seed(server, numbered(8))
    server.latency = 0.05  # so that each read takes a connection
    # In a process of its own, as whatever other tests have left running here uses the same pool.
    run_limited(
        1024,
        """
        fs = GCSFileSystem(timeout=6000)
        fs._store.client.clock.speed = 100
        cat(fs, 8)
        in_use, deadline = descriptors(), time.monotonic() + 20
        while descriptors() > in_use - 8:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        cat(fs, 1)
        """,
    )
    assert link.opened > link.most_open


def test_filesystems_share_their_connections(server, link):
    server.put("bkt/a", b"a")
    filesystems = [connect() for _ in range(20)]
    assert [fs.cat_file("bkt/a") for fs in filesystems] == [b"a"] * 20
    assert link.opened <= 4


@pytest.mark.parametrize("threads", [1, 5])
def test_five_busy_filesystems_leave_most_descriptors_to_the_program(server, link, threads):
    seed(server, numbered(300))
    server.latency = 0.3  # so that each could use a connection for every request that it may have in flight
    held = run_limited(
        1024,
        f"""
        filesystems = [GCSFileSystem(skip_instance_cache=True) for _ in range(5)]
        list(ThreadPoolExecutor({threads}).map(lambda fs: cat(fs, 300), filesystems))
        print(descriptors())
        """,
    )
    assert max(int(held), link.most_open) < 512


def test_many_identities_leave_most_descriptors_to_the_program(server, link):
    seed(server, numbered(3))
    held = run_limited(
        1024,
        """
        for number in range(200):
            cat(GCSFileSystem(token=f"ya29.token-{number}"), 3)
        print(descriptors())
        """,
    )
    assert len({request.headers["Authorization"] for request in server.requests}) == 200
    assert max(int(held), link.most_open) < 512


def test_more_handles_than_descriptors_publish_in_the_background(server, link):
    server.latency = 0.2
    held = run_limited(
        256,
        """
        fs = GCSFileSystem()
        files = list(ThreadPoolExecutor(32).map(lambda n: fs.open(f"bkt/{n:04}", "wb", flush_interval=1), range(300)))
        for number, file in enumerate(files):
            file.write(b"%d" % number)
            file.flush()
        deadline = time.monotonic() + 10
        while not all(file.generation for file in files) and time.monotonic() < deadline:
            time.sleep(0.1)
        published = sum(file.generation is not None for file in files)
        held = descriptors()
        for file in files:
            file.close()
        assert published == 300, f"{published} were published, with {held} descriptors open"
        print(held)
        """,
    )
    assert contents(server) == numbered(300)
    assert max(int(held), link.most_open) < 128


@pytest.mark.parametrize("spare", [0, 1, 2])
def test_running_out_of_descriptors_is_an_oserror_and_loses_nothing(server, link, spare):
    outcome = run_limited(
        256,
        f"""
        import encodings.idna, mimetypes
        mimetypes.init()
        file = GCSFileSystem(timeout=1).open("bkt/log", "wb")
        file.write(b"kept")
        taken = []
        try:
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            for _ in range({spare}):
                os.close(taken.pop())
        try:
            file.sync()
        except OSError:
            print("refused")
        for descriptor in taken:
            os.close(descriptor)
        file.close()
        """,
    )
    assert outcome == "refused" or spare
    assert contents(server) == {"log": b"kept"}
