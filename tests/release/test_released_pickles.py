"""Filesystems and readers that 218f71f pickled, or wrote as JSON."""

import pickle

import pytest
from fsspec import AbstractFileSystem

from stitchfs import GCSFileSystem, ObjectChangedError
from tests.release import scenes
from tests.release.scenes import TEXT
from tests.support import ops

pytestmark = pytest.mark.usefixtures("texts")


@pytest.fixture
def texts(server):
    scenes.put_texts(server)


def unpickled(name):
    return pickle.loads((scenes.FIXTURES / f"{name}.pickle").read_bytes())


def from_json(name):
    return AbstractFileSystem.from_json(scenes.load("to_json.json")[name])


@pytest.mark.parametrize("restore", [unpickled, from_json])
def test_a_filesystem_keeps_its_options(server, restore):
    plain, tuned = restore("default"), restore("options")
    assert type(plain) is type(tuned) is GCSFileSystem
    assert (plain.append_mode, plain.cat("bkt/plain")) == ("rewrite", TEXT)
    assert (tuned.project, tuned.append_mode, tuned.version_aware) == ("a-project", "compose", True)
    tuned.append("bkt/plain", b"more")
    assert server.get("bkt/plain") == TEXT + b"more"
    assert "compose" in ops(server)


def test_a_filesystem_keeps_its_credentials(server):
    server.grant(scenes.TOKEN, "*")
    assert unpickled("credentials").cat("bkt/plain") == TEXT
    with pytest.raises(PermissionError):
        unpickled("default").cat("bkt/plain")


def test_a_mapper():
    assert unpickled("mapper")["plain"] == TEXT


@pytest.mark.parametrize("name", ["plain", "gzip", "raw", "follow"])
def test_a_reader_goes_on_from_its_position(server, name):
    whole = server.get("bkt/gzip") if name == "raw" else TEXT
    with unpickled(name) as file:
        assert (file.tell(), file.generation, file.size) == (7, str(scenes.GENERATION), len(whole))
        assert pickle.loads(pickle.dumps(file)).read() == file.read() == whole[7:]
        assert file.read_at(0, 7) == whole[:7]


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_a_reader_keeps_to_its_generation(server, name):
    server.put(f"bkt/{name}", TEXT.upper())
    with pytest.raises(ObjectChangedError):
        unpickled(name).read()


def test_a_reader_goes_on_following(server):
    server.put("bkt/plain", TEXT + b"more")
    with unpickled("follow") as file:
        assert file.read() + file.read() == TEXT[7:] + b"more"
