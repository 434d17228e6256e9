"""The project's local server, in a process of its own, as a model of the service."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import environment
from benchmarks.clients.base import key_of
from benchmarks.rows import Row
from benchmarks.sites import tokens
from benchmarks.sites.bucket import Bucket
from benchmarks.sites.meters import control, server_usage

LATENCY = 0.04
BANDWIDTH = 100e6
_BUCKET = "bench"


class Model(Bucket):
    def __init__(self, scratch: Path, url: str) -> None:
        super().__init__(scratch, f"{_BUCKET}/run", url)
        self.description = f"the local server, at {LATENCY * 1e3:g} ms a request and {BANDWIDTH / 1e6:g} MB/s a stream"
        self.meter = partial(server_usage, url)
        self._control = partial(control, url, "POST")
        self._key_file = scratch / "key.json"

    def empty(self) -> None:
        self._control("reset")
        self.fill(self.root, "makes-the-bucket", 1, 0)
        super().empty()

    def fill(self, folder: str, pattern: str, count: int, size: int) -> None:
        self._control("seed", bucket=_BUCKET, pattern=f"{key_of(folder)}/{pattern}", count=count, size=size)

    def reserve(self, size: int) -> None:
        if size:
            self._control("reserve", size=size * 3 // 2)

    @contextmanager
    def computing_md5(self) -> Iterator[None]:
        self._control("settings", md5=True)
        try:
            yield
        finally:
            self._control("settings", md5=False)

    @contextmanager
    def conditions(self, row: Row) -> Iterator[dict[str, str]]:
        with ExitStack() as stack:
            environ = self.environ
            if row.delayed:
                self._control("settings", latency=LATENCY, bandwidth=BANDWIDTH)
                stack.callback(self._control, "settings", latency=0, bandwidth=None)
            if row.faults:
                self._control("faults", faults=row.faults)
                stack.callback(self._control, "faults", faults=[])
            if row.signed_in:
                token_url = stack.enter_context(tokens.serve(self._key_file, LATENCY))
                environ = environment.signed_in(environ, str(self._key_file), token_url)
                self._control("access", token=tokens.TOKEN)
                stack.callback(self._control, "access", token=None)
            yield environ


class Undelayed(Model):
    def __init__(self, scratch: Path, url: str) -> None:
        super().__init__(scratch, url)
        self.description = "the local server, with no delay"


@contextmanager
def start(scratch: Path, kind: type[Model] = Model) -> Iterator[Model]:
    command = [sys.executable, "-m", "stitchfs.testing", "--no-md5"]
    # In a session of its own, Ctrl-C does not stop it before the clean-up that needs it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as server:
        try:
            if not (url := server.stdout.readline().strip()):
                raise OSError("The local server did not start")
            yield kind(scratch, url)
        finally:
            server.kill()
