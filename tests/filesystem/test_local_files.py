import os
from tempfile import NamedTemporaryFile

import pytest

from tests.platforms import WINDOWS
from tests.support import MiB, noise


@pytest.mark.parametrize("method", ["get", "get_file"])
@pytest.mark.parametrize("size", [5, 9 * MiB])
def test_an_empty_file_is_filled_in_place(server, fs, tmp_path, method, size):
    server.put("bkt/f", data := noise(size))
    with NamedTemporaryFile(dir=tmp_path, delete=not WINDOWS) as file:  # there, `delete` bars a second open
        with pytest.raises(FileNotFoundError):
            getattr(fs, method)("bkt/missing", file.name)
        getattr(fs, method)("bkt/f", file.name)
        assert file.read() == data
        assert len(os.listdir(tmp_path)) == 1


def test_its_other_hard_links_stay_empty(server, fs, tmp_path):
    server.put("bkt/f", b"data")
    (tmp_path / "a").touch()
    os.link(tmp_path / "a", tmp_path / "b")
    fs.get("bkt/f", tmp_path / "a")
    assert [(tmp_path / name).read_bytes() for name in "ab"] == [b"data", b""]


def test_a_name_without_an_extension_takes_the_type_of_its_source(server, fs, tmp_path):
    (source := tmp_path / "a.html").write_text("<p>")
    fs.put_file(source, "bkt/one")
    fs.put(source, "bkt/a.txt")
    fs.put([source] * 30, many := [f"bkt/{number}" for number in range(30)])

    assert {server.stat(name)["contentType"] for name in ["bkt/one", *many]} == {"text/html"}
    assert server.stat("bkt/a.txt")["contentType"] == "text/plain"
