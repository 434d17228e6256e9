"""What many tests share."""

import random
import subprocess
import sys
import textwrap
import time

from stitchfs import GCSFileSystem
from stitchfs.http.retry import Clock

KiB, MiB = 2**10, 2**20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def connect(*, speed=1, **options):
    """A filesystem of its own. With `speed`, its back-offs, stalls and timeouts pass that much faster."""
    fs = GCSFileSystem(skip_instance_cache=True, **options)
    fs._store.client.clock = Clock(speed)
    return fs


def ops(server):
    return [request.op for request in server.requests]


def temporaries(server, bucket="bkt"):
    return [name for name in server.names(bucket) if ".stitchfs-tmp/" in name]


def python(code, *args, check=True, **options):
    """Run code in a new interpreter, which finds the server through the environment."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
