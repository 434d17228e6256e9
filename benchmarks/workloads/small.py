"""Many small objects, each with other bytes."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.workloads.base import Action, Place, Workload, expect, local_checksums

if TYPE_CHECKING:
    from benchmarks.sites.base import Site

FOLDER = "small"


@dataclass(frozen=True)
class _Small(Workload):
    count: int
    size: int = 4 * content.KiB

    def files(self, folder: str) -> dict[str, bytes]:
        return {f"{folder}/{name}": data for name, data in content.small_files(self.count, self.size).items()}


class _Download(_Small):
    def seed(self, site: Site, place: Place) -> None:
        site.put(place.input, self.files(FOLDER))

    def paths(self, place: Place) -> list[str]:
        return list(self.files(f"{place.input}/{FOLDER}"))

    def evidence(self, result: dict[str, bytes]) -> dict[str, str]:
        return content.crcs(result)

    def verify(self, site: Site, place: Place, evidence: Any) -> None:
        expect(evidence, content.crcs(self.files(f"{place.input}/{FOLDER}")))


class Cat(_Download):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.cat, self.paths(place))


@dataclass(frozen=True)
class CatFromCoroutines(_Download):
    at_once: int = 128

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.cat_from_coroutines, self.paths(place), self.at_once)


@dataclass(frozen=True)
class CatFromThreads(_Download):
    at_once: int = 64

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.cat_from_threads, self.paths(place), self.at_once)


class CatInTurn(_Download):
    def action(self, client: Any, place: Place) -> Action:
        paths = self.paths(place)
        return lambda: {path: client.cat_small(path) for path in paths}


class ReadInTurn(_Download):
    def action(self, client: Any, place: Place) -> Action:
        paths = self.paths(place)

        def read(path: str) -> bytes:
            with client.reader(path) as file:
                return file.read()

        return lambda: {path: read(path) for path in paths}


class HoldReaders(_Download):
    def action(self, client: Any, place: Place) -> Action:
        paths = self.paths(place)

        def hold() -> dict[str, bytes]:
            with ExitStack() as stack:
                return {path: stack.enter_context(client.reader(path)).read(self.size) for path in paths}

        return hold


class GetFolder(_Small):
    def seed(self, site: Site, place: Place) -> None:
        site.put(place.input, self.files(FOLDER))

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.get_folder, f"{place.input}/{FOLDER}", place.local_output / FOLDER)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(local_checksums(place.local_output), content.crcs(self.files(FOLDER)))


class _Upload(_Small):
    @property
    def uploaded(self) -> int:
        return self.count * self.size

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), content.crcs(self.files(FOLDER)))


class Pipe(_Upload):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.pipe, self.files(f"{place.output}/{FOLDER}"))


@dataclass(frozen=True)
class PipeAtOnce(_Upload):
    at_once: int = 128

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.pipe, self.files(f"{place.output}/{FOLDER}"), self.at_once)


class PipeInTurn(_Upload):
    def action(self, client: Any, place: Place) -> Action:
        files = self.files(f"{place.output}/{FOLDER}")

        def write() -> None:
            for path, data in files.items():
                client.pipe_file(path, data)

        return write


class WriteInTurn(_Upload):
    def action(self, client: Any, place: Place) -> Action:
        files = self.files(f"{place.output}/{FOLDER}")

        def write() -> None:
            for path, data in files.items():
                with client.writer(path) as file:
                    file.write(data)

        return write


class PutFolder(_Upload):
    def seed(self, site: Site, place: Place) -> None:
        (place.local_input / FOLDER).mkdir(parents=True)
        for name, data in self.files(FOLDER).items():
            (place.local_input / name).write_bytes(data)

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.put_folder, place.local_input / FOLDER, f"{place.output}/{FOLDER}")
