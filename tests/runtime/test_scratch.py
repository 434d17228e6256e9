import gzip
import os

import pytest

from tests.support import MiB, python

LIMITED = """
    import resource, stitchfs
    fs = stitchfs.GCSFileSystem()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    try:
        {call}
    except OSError as error:
        print(error)
"""


@pytest.mark.parametrize(
    "call",
    [
        "fs.open('bkt/new', 'ab').write(bytes(9 * 2**20))",
        "fs.open('bkt/new', 'w+b').write(bytes(2000))",
        "fs.open('bkt/large', 'r+b')",
        "fs.open_region('bkt/large')",
        "fs.open('bkt/transcoded')",
    ],
)
def test_a_full_temporary_folder_is_named(server, tmp_path, call):
    server.put("bkt/large", bytes(9 * MiB))
    server.put("bkt/transcoded", gzip.compress(bytes(2000)), contentEncoding="gzip", contentType="application/gzip")

    said = python(LIMITED.format(call=call), env=os.environ | {"TMPDIR": str(tmp_path)}).stdout
    assert "TMPDIR" in said
    assert str(tmp_path) in said
