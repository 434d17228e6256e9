"""Many small files are first sent without a thread each. That must keep every promise of the ordinary path."""

import os
import time

import pytest
from fsspec.callbacks import Callback

from stitchfs import UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, ops
from tests.transfer.trees import contents, write_tree

FILES = {f"{number:03}.txt": noise(number * 50, number) for number in range(100)}


@pytest.fixture
def source(tmp_path):
    return write_tree(tmp_path / "source", FILES)


def put(fs, source, **options):
    fs.put(f"{source}/", "bkt/", recursive=True, **options)


def test_each_is_one_request_with_its_fields(fs, server, source):
    put(fs, source, metadata={"k": "v"})
    assert contents(server) == FILES
    assert ops(server) == ["upload"] * len(FILES)
    assert {server.stat(f"bkt/{name}")["contentType"] for name in FILES} == {"text/plain"}
    assert all(server.stat(f"bkt/{name}")["metadata"] == {"k": "v"} for name in FILES)


@pytest.mark.parametrize("mode", ["overwrite", "create"])
@pytest.mark.parametrize("fault", ["status", "reset", "drop_reply", "cut", "flip", "stall"])
def test_they_outlast_faults(server, source, fault, mode):
    server.inject(Fault(fault, op="upload", skip=40, times=3))
    server.before("upload", lambda: server.advance(600), skip=43)  # so that the service recognises no resend
    put(connect(speed=100, timeout=6000), source, mode=mode)
    assert contents(server) == FILES
    assert any(request.fault for request in server.requests)


def test_a_lost_reply_is_remembered_by_the_resend(server, source):
    server.grant("token", ["storage.objects.create"])
    server.inject(Fault("drop_reply", name="099.txt"))
    server.before("upload", lambda: server.advance(600), skip=len(FILES))
    with pytest.raises(UnknownOutcomeError, match="099.txt"):
        put(connect(token="token"), source)


def test_one_refusal_does_not_stop_the_rest(fs, server, source):
    server.put("bkt/010.txt", b"theirs")
    with pytest.raises(FileExistsError, match="010.txt"):
        put(fs, source, mode="create", batch_size=8)
    assert contents(server) == FILES | {"010.txt": b"theirs"}


def test_a_name_that_the_service_reserves_fails_alone(fs, server, source):
    write_tree(source, {".well-known/acme-challenge/x": b"x"})
    with pytest.raises(ValueError, match="reserves"):
        put(fs, source)
    assert contents(server) == FILES


def test_files_that_change_after_the_listing_go_as_they_now_are(fs, server, source):
    changed = {"050.txt": noise(MiB), "051.txt": b"", "052.txt": b"other"}

    class Meddling(Callback):
        def relative_update(self, inc=1):
            super().relative_update(inc)
            if self.value == 1:
                write_tree(source, changed)
                os.unlink(source / "053.txt")

    with pytest.raises(FileNotFoundError, match="053.txt"):
        put(fs, source, batch_size=8, callback=Meddling())
    assert contents(server) == {name: data for name, data in (FILES | changed).items() if name != "053.txt"}


def test_broken_credentials_fail_each_file(server, source, tmp_path):
    with pytest.raises(PermissionError, match="absent.json") as raised:
        put(connect(token=str(tmp_path / "absent.json")), source)
    assert raised.value.__notes__[-1] == "79 more failed"


def test_a_callback_hears_of_every_byte(fs, source):
    branches = {}

    class Branching(Callback):
        def branched(self, path_1, path_2, **kwargs):
            return branches.setdefault(os.path.basename(path_1), Callback())

    put(fs, source, callback=(callback := Branching()))
    assert (callback.size, callback.value) == (len(FILES), len(FILES))
    assert {name: (each.size, each.value) for name, each in branches.items()} == {
        name: (len(data), len(data)) for name, data in FILES.items()
    }


def test_a_caller_that_dawdles_is_not_a_silent_service(server, source):
    class Dawdling(Callback):
        def relative_update(self, inc=1):
            super().relative_update(inc)
            if self.value == 8:  # when the second round has been answered
                time.sleep(2.5)

    server.latency = 0.02
    put(connect(timeout=2), source, batch_size=4, callback=Dawdling())
    assert (contents(server), len(server.requests)) == (FILES, len(FILES))
