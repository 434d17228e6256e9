import io
import os

import pytest

from tests.support import KiB, noise


class Trickle(io.RawIOBase):
    """As an unbuffered socket or pipe, it takes only some of what it is given."""

    def __init__(self):
        self.taken = bytearray()

    def write(self, data):
        self.taken += data[:KiB]
        return min(len(data), KiB)


def test_an_unbuffered_stream_gets_every_byte(fs, server):
    server.put("bkt/f", data := noise(100 * KiB))
    fs.get_file("bkt/f", outfile=(stream := Trickle()))
    assert stream.taken == data


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe that does not block")
def test_a_stream_that_would_block_is_an_error(fs, server):
    server.put("bkt/f", noise(2048 * KiB))
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with io.FileIO(reading), io.FileIO(writing, "w") as stream, pytest.raises(BlockingIOError):
        fs.get_file("bkt/f", stream)
