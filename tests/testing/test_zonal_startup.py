"""gRPC starts with the first zonal bucket, however that is made, and not before."""

import subprocess
import sys

from tests.testing.plain_grpc import PlainGrpc
from tests.testing.plain_http import PlainHttp

WRITE = """
import os
from tests.testing.plain_grpc import PlainGrpc
print(PlainGrpc(os.environ["STORAGE_EMULATOR_HOST_GRPC"]).create().write(0, b"data"))
"""


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=120, check=True)


def test_grpc_is_not_loaded_without_a_zonal_bucket():
    program = """
import sys
from stitchfs.testing import Emulator
with Emulator() as emu:
    emu.create_bucket("bkt")
    print(emu.environ["STORAGE_EMULATOR_HOST_GRPC"].startswith("127.0.0.1:"), "grpc" in sys.modules)
"""
    assert python("-c", program).stdout == "True False\n"


def test_json_reads_work_without_the_extra():
    program = """
import sys, urllib.request
sys.modules["grpc"] = None
from stitchfs.testing import Emulator
with Emulator() as emu:
    emu.create_bucket("bkt", locationType="zone")
    emu.put("bkt/k", b"data")
    print(urllib.request.urlopen(emu.url + "/bkt/k").read())
"""
    assert python("-c", program).stdout == "b'data'\n"


def test_a_bucket_made_over_http_is_served_at_the_address_given_earlier(gcs_emulator):
    address = gcs_emulator.environ["STORAGE_EMULATOR_HOST_GRPC"]
    body = b'{"name": "bkt", "storageClass": "RAPID"}'
    assert PlainHttp(gcs_emulator.url).request("POST", "/storage/v1/b", body, project="p").status == 200
    rpc = PlainGrpc(address)
    assert rpc.create().write(0, b"data") == 4
    rpc.close()


def test_the_command():
    done = python("-m", "stitchfs", "emulator", "--zonal-bucket", "bkt", "--", sys.executable, "-c", WRITE)
    assert done.stdout == "4\n"


def test_the_benchmark_server():
    command = [sys.executable, "-m", "stitchfs.testing", "--zonal-bucket", "bkt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            api = PlainHttp(server.stdout.readline().strip())
            rpc = PlainGrpc(api.request("GET", "/_emulator/grpc").json["address"])
            assert rpc.create().write(0, b"data") == 4
            rpc.close()
            assert api.request("GET", "/_emulator/counters").json["bytes_in"] == 4
        finally:
            server.kill()
