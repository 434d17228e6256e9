"""The local server as a model of a zonal bucket, which is near its clients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.clients.base import WARM_UP, key_of
from benchmarks.rows import Row
from benchmarks.sites.meters import control
from benchmarks.sites.model import Model

_LATENCY = 0.001


class Zone(Model):
    def __init__(self, scratch: Path, url: str) -> None:
        super().__init__(scratch, url)
        self.description = f"the local server's zonal bucket, at {_LATENCY * 1e3:g} ms a request or message"
        self.environ["STORAGE_EMULATOR_HOST_GRPC"] = control(url, "GET", "grpc")["address"]

    def empty(self) -> None:
        self._control("reset")
        self.fill(self.root, WARM_UP, 1, 5)

    def fill(self, folder: str, pattern: str, count: int, size: int) -> None:
        bucket, pattern = folder.partition("/")[0], f"{key_of(folder)}/{pattern}"
        self._control("seed", bucket=bucket, pattern=pattern, count=count, size=size, zonal=True)

    def read(self, path: str) -> bytes:
        return self._fs.cat_file(path)

    @contextmanager
    def conditions(self, row: Row) -> Iterator[dict[str, str]]:
        self._control("settings", latency=_LATENCY)
        try:
            yield self.environ
        finally:
            self._control("settings", latency=0)
