"""Reading through a cache on the disk."""

from __future__ import annotations

import multiprocessing
import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.content import KiB, MiB
from benchmarks.workloads import large
from benchmarks.workloads.base import Action, Place, Workload, expect, read_through

if TYPE_CHECKING:
    from benchmarks.sites.base import Site


def _cache(place: Place) -> Path:
    return place.local_output / "cache"


def _settle(place: Place) -> None:
    """Let what the untimed reads began reach the disk."""
    deadline = time.monotonic() + 30
    while list(_cache(place).glob("*/*.part")) and time.monotonic() < deadline:
        time.sleep(0.05)
    os.sync()


def _read_file(client: Any, path: str) -> str:
    with client.reader(path) as file:
        return read_through(file)


@dataclass(frozen=True)
class SecondEpoch(Workload):
    """Each shard in turn, after an untimed epoch."""

    count: int
    size: int
    call: str
    stat_cache: bool = False

    def seed(self, site: Site, place: Place) -> None:
        site.fill(place.input, "{:04}", self.count, self.size)

    def action(self, client: Any, place: Place) -> Action:
        client.use_cache(_cache(place), stat_cache_max_age=600 if self.stat_cache else 0)

        def read(path: str) -> str:
            if self.call == "open":
                return _read_file(client, path)
            if self.call == "cat":
                return content.crc([client.cat_file(path)])
            if self.call == "open_region":
                return content.crc([client.fs.open_region(path).data])
            client.get_file(path, local := place.local_output / "shard")
            return content.crc([local.read_bytes()])

        def epoch() -> set[str]:
            return {read(f"{place.input}/{index:04}") for index in range(self.count)}

        epoch()
        _settle(place)
        return epoch

    def verify(self, site: Site, place: Place, evidence: set[str]) -> None:
        expect(evidence, set(site.checksums(place.input).values()))


class FirstRead(large.ReadStream):
    def action(self, client: Any, place: Place) -> Action:
        client.use_cache(_cache(place))
        return super().action(client, place)


class WarmRead(large.ReadStream):
    """The file is open before the clock starts, and its checksum is taken after the clock stops."""

    def action(self, client: Any, place: Place) -> Action:
        client.use_cache(_cache(place))
        _read_file(client, path := f"{place.input}/{large.NAME}")
        _settle(place)
        file = client.reader(path)
        return lambda: (sum(map(len, iter(partial(file.read, MiB), b""))), file)

    def evidence(self, result: tuple[int, Any]) -> str:
        expect(result[0], self.size)
        result[1].seek(0)
        return read_through(result[1])


def _read_at_the_signal(kind: Any, place: Place, start: Any, results: Any) -> None:
    try:
        client = kind(place.root)
        client.use_cache(_cache(place))
        start.wait()
        start.wait()
        results.put(_read_file(client, f"{place.input}/{large.NAME}"))
    except Exception as error:
        results.put(repr(error))


@dataclass(frozen=True)
class ManyProcesses(large.ReadStream):
    processes: int

    def action(self, client: Any, place: Place) -> Action:
        context = multiprocessing.get_context("spawn")
        start, results = context.Barrier(self.processes + 1), context.Queue()
        for _ in range(self.processes):
            context.Process(target=_read_at_the_signal, args=(type(client), place, start, results)).start()
        start.wait()

        def read() -> str:
            start.wait()
            return " ".join({results.get() for _ in range(self.processes)})

        return read


@dataclass(frozen=True)
class Regions(Workload):
    """Small regions of one object, all held."""

    count: int
    size: int

    def seed(self, site: Site, place: Place) -> None:
        site.put(place.input, {large.NAME: b"".join(content.blocks(self.size))})

    def action(self, client: Any, place: Place) -> Action:
        client.use_cache(_cache(place))
        region = partial(client.fs.open_region, f"{place.input}/{large.NAME}")
        return lambda: [region(start, start + 8) for start in self._starts()]

    def evidence(self, result: list[Any]) -> bytes:
        return b"".join(region.data for region in result)

    def verify(self, site: Site, place: Place, evidence: bytes) -> None:
        data = b"".join(content.blocks(self.size))
        expect(evidence, b"".join(data[start : start + 8] for start in self._starts()))

    def _starts(self) -> list[int]:
        return [index * self.size // self.count for index in range(self.count)]


@dataclass(frozen=True)
class ManyObjects(Workload):
    """The cache holds `count` of them, and half as many again are read, so that it evicts too."""

    count: int

    def seed(self, site: Site, place: Place) -> None:
        site.fill(place.input, "{:06}", self.count * 3 // 2, 4 * KiB)

    def action(self, client: Any, place: Place) -> Action:
        client.use_cache(_cache(place), cache_dir_max_size_mb=self.count * 4 * KiB / MiB)
        indices = range(self.count * 3 // 2)

        def read() -> set[bytes]:
            batches = ([f"{place.input}/{index:06}" for index in indices[at : at + 64]] for at in indices[::64])
            return {data for paths in batches for data in client.cat(paths).values()}

        return read

    def verify(self, site: Site, place: Place, evidence: set[bytes]) -> None:
        expect({content.crc([data]) for data in evidence}, set(site.checksums(place.input).values()))
        kept = sum(1 for _ in _cache(place).glob("*/*"))
        expect(self.count * 8 // 10 <= kept <= self.count, True)
