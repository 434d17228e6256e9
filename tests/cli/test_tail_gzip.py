import gzip
from contextlib import closing

import pytest

from stitchfs.cli import reading
from stitchfs.files.random_access import open_file
from stitchfs.ops.store import Store
from stitchfs.options import Options

MiB = 2**20
TEXTS = [b"", b"\n", b"a", b"a\nb", b"a\n\nb\n", b"a" * (MiB - 1) + b"\n" + b"b" * 2 * MiB + b"\nc\n"]


@pytest.mark.parametrize("text", TEXTS, ids=len)
def test_the_last_lines_are_those_of_the_decoded_text(server, text):
    server.put("bkt/z", gzip.compress(text), contentEncoding="gzip")
    store = Store(Options.parse({}))
    for lines in range(1, 5):
        with closing(open_file(store, store.parse("bkt/z"))) as reader:
            start = reading.start_of_last_lines(reader, lines)
        assert text[start:] == b"".join(text.splitlines(keepends=True)[-lines:])


def test_a_long_line_costs_two_passes(stitchfs, server):
    server.put("bkt/z", stored := gzip.compress(bytes(24 * MiB), 0), contentEncoding="gzip")
    done = stitchfs("tail", "-n1", "--stats", "gs://bkt/z")
    assert len(done.out) == 24 * MiB
    received = next(int(line.split()[1]) for line in done.err.splitlines() if line.startswith("bytes_"))
    assert len(stored) <= received < 2.5 * len(stored)
