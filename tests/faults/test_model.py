"""Random sequences of operations against local files as the oracle, and random names through every operation."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.support import KiB, MiB, connect, noise

QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

names = st.sampled_from(["a", "b", "d/c"])
modes = st.sampled_from(["rewrite", "compose", "auto"])
# Around the sizes at which buffers, first requests and append strategies change.
sizes = st.integers(0, 40) | st.sampled_from([64 * KiB - 1, 64 * KiB, 300 * KiB, MiB, MiB + 1, 2 * MiB + 7])
contents = st.builds(noise, sizes, st.integers(0, 9))


class Files(RuleBasedStateMachine):
    """A local file holds what is published. An open writer's other bytes wait in `unpublished`."""

    def __init__(self, server):
        super().__init__()
        server.reset()
        # Versioning keeps a reader's generation, as an open descriptor keeps a replaced local file.
        server.create_bucket("bkt", versioning={"enabled": True})
        self.server, self.fs = server, connect(keep_versions=True)
        self.folder = tempfile.TemporaryDirectory()
        self.writer = self.reader = self.local_reader = None

    def teardown(self):
        if self.writer:
            self.writer.discard()
        if self.local_reader:
            self.local_reader.close()
        self.folder.cleanup()

    def local(self, name):
        return Path(self.folder.name, name.replace("/", "-"))

    def publish(self, name, data, *, replace):
        path = self.local(name)
        old = b"" if replace or not path.exists() else path.read_bytes()
        path.with_name("new").write_bytes(old + data)
        os.replace(path.with_name("new"), path)

    def settle(self):
        self.publish(self.writer.key, self.unpublished, replace=self.replacing)
        self.unpublished, self.replacing = b"", False

    def is_free(self, name):
        """Others may append under an appender. Anything else under a writer has tests of its own."""
        return not self.writer or self.writer.key != name

    @precondition(lambda self: not self.writer)
    @rule(name=names, mode=st.sampled_from(["wb", "ab", "xb"]), append_mode=modes)
    def open_to_write(self, name, mode, append_mode):
        if mode == "xb" and self.local(name).exists():
            with pytest.raises(FileExistsError):
                self.fs.open(f"bkt/{name}", mode)
            return
        self.writer = self.fs.open(f"bkt/{name}", mode, append_mode=append_mode)
        self.unpublished, self.replacing = b"", mode != "ab"
        assert self.writer.tell() == (
            self.local(name).stat().st_size if mode == "ab" and self.fs.isfile(f"bkt/{name}") else 0
        )

    @precondition(lambda self: self.writer)
    @rule(data=contents)
    def write(self, data):
        position = self.writer.tell()
        assert (self.writer.write(data), self.writer.tell()) == (len(data), position + len(data))
        self.unpublished += data

    @precondition(lambda self: self.writer)
    @rule(how=st.sampled_from(["flush", "sync", "close", "discard"]))
    def hand_over(self, how):
        getattr(self.writer, how)()
        if how in ("sync", "close") or (how == "flush" and self.writer.mode == "ab" and self.unpublished):
            self.settle()
        if how in ("close", "discard"):
            self.writer = None

    @rule(name=names, data=contents, append_mode=modes)
    def append(self, name, data, append_mode):
        if not (self.is_free(name) or self.writer.mode == "ab"):
            return
        self.fs.append(f"bkt/{name}", data, append_mode=append_mode)
        self.publish(name, data, replace=False)

    @rule(source=names, goal=names)
    def move(self, source, goal):
        # An atomic move leaves no old version for a reader to go on with.
        if source == goal or not all(map(self.is_free, (source, goal))) or (self.reader and self.reader.key == source):
            return
        self.on_both(
            lambda: self.fs.mv(f"bkt/{source}", f"bkt/{goal}"),
            lambda: self.local(source).rename(self.local(goal)) and None,
        )

    @rule(name=names)
    def delete(self, name):
        if self.is_free(name):
            self.on_both(lambda: self.fs.rm(f"bkt/{name}"), self.local(name).unlink)

    @rule(name=names)
    def open_to_read(self, name):
        if not self.local(name).exists():
            self.on_both(lambda: self.fs.open(f"bkt/{name}"), self.local(name).open)
            return
        if self.local_reader:
            self.local_reader.close()
        self.reader, self.local_reader = self.fs.open(f"bkt/{name}"), self.local(name).open("rb")

    @precondition(lambda self: self.reader)
    @rule(offset=sizes, sign=st.sampled_from([1, -1]), whence=st.integers(0, 2))
    def seek(self, offset, sign, whence):
        self.on_both(*(lambda f=f: f.seek(sign * offset, whence) for f in (self.reader, self.local_reader)))

    @precondition(lambda self: self.reader)
    @rule(method=st.sampled_from(["read", "readline"]), size=sizes | st.just(-1))
    def read(self, method, size):
        self.on_both(*(lambda f=f: (getattr(f, method)(size), f.tell()) for f in (self.reader, self.local_reader)))

    @precondition(lambda self: self.reader)
    @rule(offset=sizes, size=sizes)
    def read_at(self, offset, size):
        assert self.reader.read_at(offset, size) == os.pread(self.local_reader.fileno(), size, offset)

    @invariant()
    def the_bucket_holds_what_the_folder_does(self):
        keys = [key for key in self.server.names("bkt") if not (self.writer and ".stitchfs-tmp/" in key)]
        stored = {self.local(key): self.server.get(f"bkt/{key}") for key in keys}
        assert stored == {path: path.read_bytes() for path in Path(self.folder.name).iterdir()}

    @staticmethod
    def on_both(ours, local):
        def outcome(call):
            try:
                return call()
            except OSError as error:
                return error.errno

        assert outcome(ours) == outcome(local)


def test_files_behave_as_local_ones_do(gcs_emulator):
    run_state_machine_as_test(
        lambda: Files(gcs_emulator), settings=settings(QUICK, max_examples=40, stateful_step_count=40)
    )


characters = st.characters(codec="utf-8", exclude_characters="\r\n")
tricky = st.sampled_from(
    [*"/ %#?*[]\\+&\"'\t\0", "..", "//", "%2F", "%0D%0A", "#1", "::", "gs://", "e\u0301", "\u2028", "--", "日本語" * 60]
)
keys = (
    st.lists(tricky | st.text(characters, max_size=20), min_size=1, max_size=8)
    .map(lambda parts: "".join(parts).encode()[:1024].decode(errors="ignore"))
    .filter(lambda key: key not in ("", ".", "..") and not key.endswith("/"))
)


@settings(QUICK, max_examples=150)
@given(
    key=keys, other=keys, metadata=st.dictionaries(st.text("abc", min_size=1), st.text(max_size=20) | st.just("\r\n--"))
)
def test_any_legal_name_goes_through_every_operation(gcs_emulator, tmp_path, key, other, metadata):
    assume(key != other)
    server, fs, path, second = gcs_emulator, connect(), f"gs://bkt/{key}", f"gs://bkt/{other}"
    server.reset()
    server.create_bucket("bkt")

    fs.pipe(path, b"1", metadata=metadata)
    fs.append(path, b"2", append_mode="compose")
    with fs.open(path, "ab") as file:
        file.write(b"3")
    assert server.names("bkt") == [key]
    assert (fs.info(path)["name"], fs.info(path).get("metadata", {})) == (f"bkt/{key}", metadata)
    assert fs.find("bkt") == fs.ls(path) == fs.glob(path) == [f"bkt/{key}"]
    assert [f"{root}/{name}" for root, _, files in fs.walk("bkt") for name in files] == [f"bkt/{key}"]
    assert fs.cat(path) == fs.open(path).read() == fs.open_region(path).data.tobytes() == b"123"

    fs.get_file(path, tmp_path / "copy")
    fs.put_file(tmp_path / "copy", second)
    fs.mv_file(second, path)
    fs.cp_file(path, second)
    assert {name: server.get(f"bkt/{name}") for name in server.names("bkt")} == {key: b"123", other: b"123"}

    server.put("bkt/bystander", b"")
    fs.rm([path, second])
    assert server.names("bkt") == ["bystander"]
