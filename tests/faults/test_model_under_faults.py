"""Random file and namespace operations, each under random faults, against a dictionary."""

import errno
from collections import Counter
from contextlib import suppress
from pathlib import PurePosixPath

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from stitchfs import ChecksumError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, noise

# The faults of a resumable session need more than 16 MiB, and are left to the sweep.
FAULTS = {
    "429": {"kind": "status", "status": 429},
    "503": {"kind": "status", "status": 503},
    **{kind: {"kind": kind} for kind in ("reset", "drop_reply", "cut", "flip", "stall")},
}

faults = st.lists(st.tuples(st.sampled_from(list(FAULTS)), st.sampled_from([0, 0, 1, 2])), min_size=1, max_size=3)
files = st.sampled_from(["a", "b.txt", "d/a", "d/b.txt", "d/e/a", "d2/a"])
folders = st.sampled_from(["d", "d/e", "d2", "m"])
patterns = st.sampled_from(["*", "d*", "*/a", "d/*", "d/*.txt", "?/?/a", "d/[ab]*"])
append_modes = st.sampled_from(["rewrite", "compose", "auto"])
contents = st.builds(noise, st.sampled_from([1, 0, 2, 17, 40, 70 * KiB, 2 * MiB + 1]), st.integers(0, 9))


def refusal(number):
    return OSError(number, errno.errorcode[number])


class Model:
    """What a bucket should hold, by key. A key that ends in a slash is a folder's marker."""

    def __init__(self):
        self.objects = {}

    def files(self):
        return {key for key in self.objects if not key.endswith("/")}

    def folders(self):
        return {key[:at] for key in self.objects for at, character in enumerate(key) if character == "/"}

    def names(self):
        return self.files() | self.folders()

    def under(self, folder):
        if folder not in self.folders():
            raise refusal(errno.ENOENT)
        return [key for key in self.objects if key.startswith(f"{folder}/")]

    def read(self, key):
        if key not in self.objects:
            raise refusal(errno.ENOENT)
        return self.objects[key]

    def write(self, key, data, mode="wb"):
        if mode == "xb" and key in self.objects:
            raise refusal(errno.EEXIST)
        self.objects[key] = (self.objects.get(key, b"") if mode == "ab" else b"") + data

    def update(self, key, data):
        self.write(key, data + self.read(key)[len(data) :])

    def remove(self, key):
        self.read(key)
        del self.objects[key]

    def move(self, source, goal):
        self.write(goal, self.read(source))
        self.remove(source)

    def remove_tree(self, folder):
        for key in self.under(folder):
            self.remove(key)

    def mkdir(self, folder):
        if folder in self.folders():
            raise refusal(errno.EEXIST)
        self.write(f"{folder}/", b"")

    def rmdir(self, folder):
        if self.under(folder) != [f"{folder}/"]:
            raise refusal(errno.ENOTEMPTY)
        self.remove(f"{folder}/")

    def ls(self, folder):
        self.under(folder)
        return paths(name for name in self.names() if name.rpartition("/")[0] == folder)

    def find(self, folder):
        return paths(key for key in self.files() if key.startswith(f"{folder}/"))

    def glob(self, pattern):
        return paths(name for name in self.names() if PurePosixPath("/", name).match(f"/{pattern}"))


def paths(keys):
    return sorted(f"bkt/{key}" for key in keys)


def outcome(call):
    try:
        return call()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY):
            raise
        return errno.errorcode[error.errno]


class Bucket(RuleBasedStateMachine):
    """There is one client, so whatever the faults, a call must do what the model does."""

    def __init__(self, server, fired):
        super().__init__()
        server.reset()
        server.page_size = 2
        server.create_bucket("bkt")
        self.server, self.fired, self.model = server, fired, Model()
        self.fs = connect(speed=300, timeout=30_000)

    def check(self, faults, ours, model, *, deletes=False):
        server = self.server
        server.requests.clear()
        for name, skip in faults:
            server.inject(Fault(**FAULTS[name], skip=skip))
        for skip in range(1, 5):  # or the service itself would recognise most resends, which is not promised
            server.before(None, lambda: server.advance(600), skip=skip)
        try:
            got = outcome(ours)
        finally:
            server.clear_faults()
        hits = {request.fault for request in server.requests if request.fault}
        self.fired.update(hits)
        expected = outcome(model)
        if deletes and hits and (got, expected) == (None, "ENOENT"):
            return  # after a lost reply, a missing file looks like one that we have deleted
        assert got == expected, [(each.op, each.fault, each.status) for each in server.requests]

    @initialize(objects=st.dictionaries(files, contents, min_size=3))
    def fill(self, objects):
        for key, data in objects.items():
            self.server.put(f"bkt/{key}", data)
            self.model.write(key, data)

    @rule(faults=faults, key=files, data=contents, mode=st.sampled_from(["overwrite", "create"]))
    def pipe(self, faults, key, data, mode):
        self.check(
            faults,
            lambda: self.fs.pipe_file(f"bkt/{key}", data, mode=mode),
            lambda: self.model.write(key, data, "xb" if mode == "create" else "wb"),
        )

    @rule(
        faults=faults,
        key=files,
        mode=st.sampled_from(["wb", "xb", "ab"]),
        append_mode=append_modes,
        pieces=st.lists(contents, min_size=1, max_size=2),
    )
    def write(self, faults, key, mode, append_mode, pieces):
        def ours():
            with self.fs.open(f"bkt/{key}", mode, append_mode=append_mode) as file:
                for piece in pieces[:-1]:
                    file.write(piece)
                    file.sync()
                file.write(pieces[-1])

        self.check(faults, ours, lambda: self.model.write(key, b"".join(pieces), mode))

    @rule(faults=faults, key=files, data=contents)
    def update(self, faults, key, data):
        def ours():
            with self.fs.open(f"bkt/{key}", "r+b") as file:
                file.write(data)

        self.check(faults, ours, lambda: self.model.update(key, data))

    @rule(faults=faults, key=files)
    def read(self, faults, key):
        def ours():
            with suppress(ChecksumError), self.fs.open(f"bkt/{key}") as file:
                return file.read()
            # A handle may report damage rather than mend it.
            assert "flip" in [request.fault for request in self.server.requests]
            return self.model.read(key)

        self.check(faults, ours, lambda: self.model.read(key))

    @rule(faults=faults, key=files, data=contents, append_mode=append_modes)
    def append(self, faults, key, data, append_mode):
        self.check(
            faults,
            lambda: self.fs.append(f"bkt/{key}", data, append_mode=append_mode),
            lambda: self.model.write(key, data, "ab"),
        )

    @rule(faults=faults, key=files)
    def cat(self, faults, key):
        self.check(faults, lambda: self.fs.cat(f"bkt/{key}"), lambda: self.model.read(key))

    @rule(faults=faults, keys=st.lists(files, min_size=2, max_size=2, unique=True))
    def copy(self, faults, keys):
        source, goal = keys
        self.check(
            faults,
            lambda: self.fs.copy(f"bkt/{source}", f"bkt/{goal}"),
            lambda: self.model.write(goal, self.model.read(source)),
        )

    @rule(faults=faults, keys=st.lists(files, min_size=2, max_size=2, unique=True))
    def mv(self, faults, keys):
        self.check(faults, lambda: self.fs.mv(*(f"bkt/{key}" for key in keys)), lambda: self.model.move(*keys))

    @rule(faults=faults, goal=files, sources=st.lists(files, min_size=1, max_size=3))
    def merge(self, faults, goal, sources):
        self.check(
            faults,
            lambda: self.fs.merge(f"bkt/{goal}", [f"bkt/{key}" for key in sources]),
            lambda: self.model.write(goal, b"".join(map(self.model.read, sources))),
        )

    @rule(faults=faults, key=files)
    def rm(self, faults, key):
        def ours():
            with suppress(UnknownOutcomeError):
                return self.fs.rm(f"bkt/{key}")
            # A delete that may have landed is not sent again, lest it take a newcomer. Here there is none.
            assert any(request.fault for request in self.server.requests)
            return self.server.delete(f"bkt/{key}")

        self.check(faults, ours, lambda: self.model.remove(key), deletes=True)

    @rule(faults=faults, folder=folders)
    def rm_tree(self, faults, folder):
        self.check(faults, lambda: self.fs.rm(f"bkt/{folder}", recursive=True), lambda: self.model.remove_tree(folder))

    @rule(faults=faults, folder=folders)
    def mkdir(self, faults, folder):
        self.check(faults, lambda: self.fs.mkdir(f"bkt/{folder}"), lambda: self.model.mkdir(folder))

    @rule(faults=faults, folder=folders)
    def rmdir(self, faults, folder):
        self.check(faults, lambda: self.fs.rmdir(f"bkt/{folder}"), lambda: self.model.rmdir(folder))

    @rule(faults=faults, folder=folders)
    def ls(self, faults, folder):
        self.check(faults, lambda: sorted(self.fs.ls(f"bkt/{folder}")), lambda: self.model.ls(folder))

    @rule(faults=faults, folder=folders)
    def find(self, faults, folder):
        self.check(faults, lambda: self.fs.find(f"bkt/{folder}"), lambda: self.model.find(folder))

    @rule(faults=faults, name=files | folders)
    def exists(self, faults, name):
        self.check(faults, lambda: self.fs.exists(f"bkt/{name}"), lambda: name in self.model.names())

    @rule(faults=faults, pattern=patterns)
    def glob(self, faults, pattern):
        self.check(faults, lambda: self.fs.glob(f"bkt/{pattern}"), lambda: self.model.glob(pattern))

    @invariant()
    def the_bucket_holds_what_the_model_does(self):
        assert self.server.names("bkt") == sorted(self.model.objects)
        assert [key for key, data in self.model.objects.items() if self.server.get(f"bkt/{key}") != data] == []


def test_random_operations_under_random_faults_do_what_a_dictionary_does(gcs_emulator):
    fired = Counter()
    run_state_machine_as_test(
        seed(0)(lambda: Bucket(gcs_emulator, fired)),
        settings=settings(
            max_examples=20,
            stateful_step_count=20,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert fired.keys() == {fault["kind"] for fault in FAULTS.values()}
    assert fired.total() > 150
