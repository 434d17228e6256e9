"""The proxy does what the other tests rely on."""

import http.client
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support import KiB, MiB, eventually


def dial(link, timeout=30):
    return closing(http.client.HTTPConnection(urlsplit(link.url).netloc, timeout=timeout))


def fetch(connection):
    connection.request("GET", "/storage/v1/b/bkt/o/a?alt=media")
    return connection.getresponse().read()


def test_connections_share_the_bandwidth_and_are_counted(server, link, background):
    server.put("bkt/a", bytes(256 * KiB))
    link.bandwidth, started = 2 * MiB, time.monotonic()
    with dial(link) as one, dial(link) as other:
        assert [len(each.result()) for each in [background(fetch, one), background(fetch, other)]] == [256 * KiB] * 2
    assert time.monotonic() - started > 0.19  # only a lower bound, which no load can break
    assert (link.opened, link.most_open, link.received // KiB) == (2, 2, pytest.approx(512, abs=4))
    eventually(lambda: link.open == 0)


def test_silence_and_resets_spare_new_connections(server, link):
    server.put("bkt/a", b"a")
    with dial(link) as silenced, dial(link) as reset:
        assert (fetch(silenced), link.silence(), fetch(reset)) == (b"a", 1, b"a")
        silenced.sock.settimeout(0.2)
        with pytest.raises(TimeoutError):
            fetch(silenced)
        eventually(lambda: link.silent_ones_tried == 1)
        assert link.reset() == 2
        with pytest.raises(ConnectionError):
            fetch(reset)
    with dial(link) as new:
        assert fetch(new) == b"a"
