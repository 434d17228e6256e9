"""Filesystems and readers that the releases pickled, or wrote as JSON."""

import io
import json
import pickle

import pytest
from fsspec import AbstractFileSystem

from stitchfs import GCSFileSystem, ObjectChangedError
from tests.release import scenes
from tests.release.scenes import TEXT
from tests.support import ops, python

pytestmark = pytest.mark.usefixtures("texts")


@pytest.fixture
def texts(server):
    scenes.put_texts(server)


@pytest.fixture(params=scenes.RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def unpickled(release):
    return lambda name: pickle.loads((release / f"{name}.pickle").read_bytes())


@pytest.fixture
def from_json(release):
    return lambda name: AbstractFileSystem.from_json(json.loads((release / "to_json.json").read_text())[name])


@pytest.mark.parametrize("as_json", [False, True])
def test_a_filesystem_keeps_its_options(server, unpickled, from_json, as_json):
    restore = from_json if as_json else unpickled
    plain, tuned = restore("default"), restore("options")
    assert type(plain) is type(tuned) is GCSFileSystem
    assert (plain.append_mode, plain.cat("bkt/plain")) == ("rewrite", TEXT)
    assert (tuned.project, tuned.append_mode, tuned.version_aware) == ("a-project", "compose", True)
    tuned.append("bkt/plain", b"more")
    assert server.get("bkt/plain") == TEXT + b"more"
    assert "compose" in ops(server)


def test_a_filesystem_keeps_its_credentials(server, unpickled):
    server.grant(scenes.TOKEN, "*")
    assert unpickled("credentials").cat("bkt/plain") == TEXT
    with pytest.raises(PermissionError):
        unpickled("default").cat("bkt/plain")


def test_a_mapper(unpickled):
    assert unpickled("mapper")["plain"] == TEXT


@pytest.mark.parametrize("name", ["plain", "gzip", "raw", "follow"])
def test_a_reader_goes_on_from_its_position(server, unpickled, name):
    whole = server.get("bkt/gzip") if name == "raw" else TEXT
    with unpickled(name) as file:
        assert (file.tell(), file.generation, file.size) == (7, str(scenes.GENERATION), len(whole))
        assert pickle.loads(pickle.dumps(file)).read() == file.read() == whole[7:]
        assert file.read_at(0, 7) == whole[:7]


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_a_reader_keeps_to_its_generation(server, unpickled, name):
    server.put(f"bkt/{name}", TEXT.upper())
    with pytest.raises(ObjectChangedError):
        unpickled(name).read()


def test_a_reader_goes_on_following(server, unpickled):
    server.put("bkt/plain", TEXT + b"more")
    with unpickled("follow") as file:
        assert file.read() + file.read() == TEXT[7:] + b"more"


def test_a_reader_opens_in_a_process_that_has_imported_nothing(release):
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).readline())"
    assert python(code, release / "plain.pickle").stdout == "b'line 1\\n'\n"


@pytest.mark.parametrize("name", ["default", "options", "credentials", "mapper", "plain", "gzip", "raw", "follow"])
def test_a_new_pickle_holds_only_public_names(unpickled, name):
    ours = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("stitchfs"):
                ours.add(f"{module}.{name}")
            return super().find_class(module, name)

    thing = unpickled(name)
    assert type(Watching(io.BytesIO(pickle.dumps(thing))).load()) is type(thing)
    assert ours - {"stitchfs.RandomAccessFile"} == {"stitchfs.GCSFileSystem"}
