"""`stitchfs.replace_gcsfs()`. Each case has an interpreter of its own, as there is no way back."""

import os

import pytest

from tests.support import python


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package and a distribution named gcsfs."""
    files = {
        "gcsfs/__init__.py": "from .core import GCSFileSystem",
        "gcsfs/core.py": "class GCSFileSystem: pass",
        "gcsfs-1.0.dist-info/METADATA": "Name: gcsfs\nVersion: 1.0\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


WORK = """
import importlib.metadata, importlib.util, stitchfs
stitchfs.replace_gcsfs()
assert importlib.util.find_spec("gcsfs")

import gcsfs.mapping
from gcsfs.core import GCSFile, GCSFileSystem
assert gcsfs.GCSFileSystem is GCSFileSystem is stitchfs.GCSFileSystem
assert importlib.util.find_spec("gcsfs") and importlib.util.find_spec("gcsfs.core")
assert importlib.metadata.version("gcsfs") == gcsfs.__version__ == "2026.12.0"

gcsfs.mapping.GCSMap("bkt/map", GCSFileSystem())["key"] = b"value"
assert isinstance(GCSFileSystem().open("bkt/map/key"), GCSFile)
"""


def test_where_gcsfs_is_not_installed(server):
    python("import sys; sys.modules['gcsfs'] = None" + WORK)
    assert server.get("bkt/map/key") == b"value"


def test_where_gcsfs_is_installed(server, installed):
    python(WORK)
    assert server.get("bkt/map/key") == b"value"


def test_where_gcsfs_is_imported(server, installed):
    python(f"import gcsfs as early {WORK}assert early.GCSFileSystem is early.core.GCSFileSystem is GCSFileSystem")
    assert server.get("bkt/map/key") == b"value"


def test_nothing_is_replaced_unasked(installed):
    code = "from stitchfs import *; import gcsfs; print(gcsfs.GCSFileSystem.__module__)"
    assert python(code).stdout == "gcsfs.core\n"


def test_it_loads_nothing_early_and_can_be_repeated():
    python("""
        import importlib.metadata, sys, stitchfs
        listed = lambda: [each.name for each in importlib.metadata.distributions()]
        before = listed()
        stitchfs.replace_gcsfs()
        assert "fsspec" not in sys.modules and listed() == before
        import gcsfs
        finders = list(sys.meta_path)
        stitchfs.replace_gcsfs()
        assert sys.modules["gcsfs"] is gcsfs and sys.meta_path == finders
    """)


def test_the_other_names_that_programs_import(server):
    server.put("bkt/a", b"old")
    python("""
        import fsspec, pytest, stitchfs
        stitchfs.replace_gcsfs()
        from gcsfs.core import norm_path
        from gcsfs.retry import GenerationMismatchError, HttpError

        assert [norm_path("gs://bkt/a/b"), norm_path("bkt")] == ["bkt/a/b", "bkt/"]
        saved = {"cls": "gcsfs.extended_gcsfs:ExtendedGcsFileSystem", "protocol": "gs", "args": []}
        fs = fsspec.AbstractFileSystem.from_dict(saved)
        with pytest.raises(GenerationMismatchError):
            fs.pipe_file("bkt/a", b"new", if_generation_match=1)
    """)
