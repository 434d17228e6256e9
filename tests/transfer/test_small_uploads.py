"""Many small files, which share the thread that runs the plan."""

import os
import time
from threading import current_thread

import pytest
from fsspec.callbacks import Callback

from stitchfs import ObjectChangedError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import MiB, connect, eventually, noise, ops, python
from tests.transfer.trees import contents, numbered, write_tree

FILES = {f"{number:03}.txt": noise(abs(number - 60) * 50, number) for number in range(100)}


@pytest.fixture
def source(tmp_path):
    return write_tree(tmp_path / "source", FILES)


class After(Callback):
    """Acts once so many files are done, on the thread that runs the copy."""

    def __init__(self, files, action):
        super().__init__()
        self._files, self._action = files, action

    def relative_update(self, inc=1):
        super().relative_update(inc)
        if self.value == self._files:
            self._action()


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

    def change():
        write_tree(source, changed)
        os.unlink(source / "053.txt")

    with pytest.raises(FileNotFoundError, match="053.txt"):
        put(fs, source, batch_size=8, callback=After(1, change))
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
    assert {name: (each.size or 0, each.value) for name, each in branches.items()} == {
        name: (len(data), len(data)) for name, data in FILES.items()
    }


def test_a_caller_that_dawdles_is_not_a_silent_service(server, source):
    server.latency = 0.02
    put(connect(timeout=2), source, batch_size=4, callback=After(20, lambda: time.sleep(2.5)))
    assert (contents(server), len(server.requests)) == (FILES, len(FILES))


def test_a_file_that_changes_before_the_resend_is_not_sent_stale(server, source):
    server.inject(Fault("stall", name="050.txt"))
    editing = After(len(FILES) - 1, lambda: write_tree(source, {"050.txt": b"edited"}))
    with pytest.raises(ObjectChangedError, match="050.txt"):
        put(connect(speed=20, timeout=1200), source, callback=editing)
    assert server.names("bkt") == [name for name in FILES if name != "050.txt"]


def test_a_late_reply_holds_up_no_other_file(fs, server, tmp_path):
    files = numbered(300) | {"large": noise(MiB)}
    others_arrived = []

    def hold():
        eventually(lambda: len(server.names("bkt")) == len(files) - 1)
        others_arrived.append(True)

    server.before("upload", hold, skip=20)
    put(fs, write_tree(tmp_path / "many", files), batch_size=4)
    assert (others_arrived, len(server.requests), contents(server)) == ([True], len(files), files)


def test_batch_size_counts_small_and_large_files_together(fs, server, source):
    write_tree(source, large := {f"020-{number}": noise(MiB) for number in range(3)})
    under_way, peaks = set(), set()

    class Counting(Callback):
        def branched(self, *names):
            under_way.add(branch := Counting())
            peaks.add(len(under_way))
            return branch

        def close(self):
            under_way.discard(self)

    put(fs, source, batch_size=4, callback=Counting())
    assert max(peaks) == 4
    assert contents(server) == FILES | large


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"skip_newer": True}])
def test_only_large_files_leave_the_callers_thread(fs, tmp_path, options):
    threads = {}

    class Noting(Callback):
        def branched(self, name, _):
            return Callback(hooks={"": lambda *_, **__: threads.setdefault(os.path.basename(name), current_thread())})

    put(fs, write_tree(tmp_path, {"large": noise(MiB), "small": b"x"}), callback=Noting(), **options)
    assert threads["small"] is current_thread() is not threads["large"]


def test_a_slow_disk_gets_more_threads(fs, server, source):
    threads = set()

    def touch_the_disk(*_, **__):
        threads.add(current_thread())
        if len(threads) == 1:
            time.sleep(0.05)

    class Slow(Callback):
        def branched(self, *names):
            return Callback(hooks={"": touch_the_disk})

    put(fs, source, callback=Slow())
    assert (contents(server), len(threads) > 1) == (FILES, True)


def test_a_plan_that_is_kept_whole_does_not_keep_the_bytes(server, tmp_path):
    write_tree(tmp_path, dict.fromkeys(numbered(200), noise(100_000)))
    script = """
        import os, sys, tracemalloc, stitchfs
        fs, names = stitchfs.GCSFileSystem(), os.listdir(sys.argv[1])
        tracemalloc.start()
        fs.put([f"{sys.argv[1]}/{name}" for name in names], [f"bkt/{name}" for name in names], batch_size=4)
        print(tracemalloc.get_traced_memory()[1])
    """
    assert int(python(script, str(tmp_path)).stdout) < 200 * 100_000 / 4


def test_a_stalled_upload_is_resent_while_other_files_still_move(server, tmp_path):
    server.latency = 0.02
    server.inject(Fault("stall", name="0020"))
    put(connect(speed=60, timeout=6000), write_tree(tmp_path / "many", files := numbered(200)), batch_size=2)
    assert contents(server) == files
    assert server.requests[-1].name != "0020"


def test_a_file_that_changes_after_a_plain_refusal_is_sent_as_it_now_is(fs, server, source):
    server.inject(Fault("status", status=429, name="099.txt"))

    class Editing(Callback):
        def branched(self, path_1, path_2, **kwargs):
            if path_1.endswith("099.txt"):
                write_tree(source, {"099.txt": b"edited"})
            return Callback()

    put(fs, source, callback=Editing())
    assert contents(server) == FILES | {"099.txt": b"edited"}
