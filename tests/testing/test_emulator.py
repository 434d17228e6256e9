"""The handle, the fixtures and the standalone process."""

import http.client
import os
import ssl
import subprocess
import sys
import time
from urllib.parse import urlsplit

import fsspec
import pytest
import trustme

from stitchfs.testing import Emulator
from tests.testing.plain_http import BUCKET, PlainHttp, crc32c


def test_records(api, emu):
    emu.put("bkt/unlogged", b"")
    api.upload("a/b", b"12345", {"X-Custom": "yes"}, ifGenerationMatch=0)
    api.download("a/b", {"Range": "bytes=1-2"})
    upload, download = emu.requests
    assert (upload.op, upload.method, upload.bucket, upload.name) == ("upload", "POST", BUCKET, "a/b")
    assert (upload.query["ifGenerationMatch"], upload.headers["x-custom"], upload.bytes_in) == ("0", "yes", 5)
    assert (download.op, download.status, download.bytes_out) == ("download", 206, 2)


def test_direct_calls_raise_python_errors(emu):
    for call in (emu.get, emu.stat, emu.delete, emu.names):
        with pytest.raises(FileNotFoundError):
            call("bkt/missing")
    with pytest.raises(FileExistsError):
        emu.create_bucket(BUCKET)
    for name in ("ab", "Upper", "-edge", "192.168.0.1", "google-things", "a" * 64):
        with pytest.raises(ValueError, match="bucket name"):
            emu.create_bucket(name)
    with pytest.raises(TypeError, match="content_type"):
        emu.put("bkt/k", b"", content_type="a/b")
    with pytest.raises(ValueError, match="page_size"):
        emu.page_size = 0


@pytest.mark.parametrize("url", ["gs://bkt/a/b", "gcs://bkt/a/b"])
def test_direct_calls_take_urls(emu, api, url):
    emu.put(url, b"data")
    api.download("a/b")
    assert (emu.requests[-1].status, emu.get(url), emu.stat(url)["name"]) == (200, b"data", "a/b")
    emu.delete(url)
    assert emu.names(BUCKET) == []


def test_the_store_shares_nothing_with_its_caller(emu):
    data, metadata = bytearray(b"abc"), {"k": "v"}
    emu.put("bkt/k", data, metadata=metadata)["metadata"].clear()
    data[0] = 0
    metadata.clear()
    assert (emu.get("bkt/k"), emu.stat("bkt/k")["metadata"]) == (b"abc", {"k": "v"})


def test_reset(api, emu):
    emu.latency = 0.001
    emu.grant("token", ["*"])
    api.list()
    emu.reset()
    assert (emu.latency, emu.requests) == (0, [])
    assert api.list().status == 404


def test_latency_and_bandwidth_are_lower_bounds(api, emu):
    emu.latency, emu.bandwidth = 0.05, 1_000_000
    for transfer in (lambda: api.upload("k", bytes(100_000)), lambda: api.download("k")):
        started = time.monotonic()
        assert transfer().status == 200
        assert time.monotonic() - started > 0.14


def test_calls_that_are_not_modelled_say_so(api):
    answer = api.request("GET", "/storage/v1/b/bkt/iam")
    assert (answer.status, b"does not model" in answer.body) == (400, True)


def test_a_taken_port(emu):
    with pytest.raises(OSError, match="in use"):
        Emulator(port=urlsplit(emu.url).port).start()


def test_tls():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    with Emulator(ssl_context=server) as emu:
        emu.create_bucket(BUCKET)
        emu.put("bkt/k", b"data")
        connection = http.client.HTTPSConnection(emu.url.removeprefix("https://"), context=client)
        connection.request("GET", "/bkt/k")
        assert connection.getresponse().read() == b"data"
    connection.close()


def test_fixtures_forget_filesystems_made_earlier(request):
    class Cached(fsspec.AbstractFileSystem):
        protocol = ("gs", "gcs")

    stale = Cached()
    assert Cached() is stale
    emulator, bucket = map(request.getfixturevalue, ["gcs_emulator", "gcs_bucket"])
    assert Cached() is not stale
    assert (os.environ["STORAGE_EMULATOR_HOST"], emulator.names(bucket)) == (emulator.url, [])


def test_the_plugin_loads_without_aiohttp():
    script = "import sys; sys.modules['aiohttp'] = None; import stitchfs.testing.fixtures"
    script += "; stitchfs.testing.Emulator().start()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stderr.endswith("pip install 'stitchfs[emulator]'\n")


def test_the_plugin_loads_the_server_only_for_a_fixture(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def loaded(): return [name for name in sys.modules if name.startswith('stitchfs.testing._')]\n"
        "def test_without(): assert 'stitchfs.testing.fixtures' in sys.modules and not loaded()\n"
        "def test_with(gcs_bucket): assert loaded()\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "stitchfs.testing.fixtures"]
    environ = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, check=False)
    assert "2 passed" in result.stdout


def test_standalone():
    command = [sys.executable, "-m", "stitchfs.testing", "--no-md5", "--bucket", BUCKET]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            api = PlainHttp(process.stdout.readline().strip())
            seed = {"bucket": BUCKET, "pattern": "d/{:02}", "count": 20, "size": 5_000_000}
            assert api.request("POST", "/_emulator/seed", seed).status == 200
            assert api.request("POST", "/_emulator/settings", {"latency": 0.001}).json["latency"] == 0.001
            assert api.request("POST", "/_emulator/settings", {"bandwidth": -1}).status == 400
            assert api.request("POST", "/_emulator/reserve", {"size": 1_000_000}).status == 200
            answer = api.download("d/19")
            assert answer.headers["x-goog-hash"] == f"crc32c={crc32c(answer.body)}"
            counters = api.request("GET", "/_emulator/counters").json
            assert (counters["requests"], counters["bytes_out"]) == (1, 5_000_000)
        finally:
            process.kill()
