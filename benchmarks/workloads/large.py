"""One large object."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.content import KiB, MiB
from benchmarks.workloads.base import Action, Place, Workload, expect, local_checksums, read_through

if TYPE_CHECKING:
    from benchmarks.sites.base import Site

NAME = "large"


@dataclass(frozen=True)
class _Large(Workload):
    size: int

    @property
    def footprint(self) -> int:
        return self.size


class _Download(_Large):
    def seed(self, site: Site, place: Place) -> None:
        site.fill(place.input, NAME, 1, self.size)

    def verify(self, site: Site, place: Place, evidence: Any) -> None:
        expect({NAME: evidence}, site.checksums(place.input))


class CatFile(_Download):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.cat_file, f"{place.input}/{NAME}")

    def evidence(self, result: bytes) -> str:
        return content.crc([result])


class ReadInto(_Download):
    """As a checkpoint is loaded: into an array that the caller has allocated and not yet touched."""

    def action(self, client: Any, place: Place) -> Action:
        import numpy

        def load() -> memoryview:
            target = memoryview(numpy.empty(self.size, "uint8"))
            client.read_into(f"{place.input}/{NAME}", target)
            return target

        return load

    def evidence(self, result: memoryview) -> str:
        return content.crc(result[start : start + MiB] for start in range(0, self.size, MiB))


class GetFile(_Download):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.get_file, f"{place.input}/{NAME}", place.local_output / NAME)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(local_checksums(place.local_output), site.checksums(place.input))


class ReadStream(_Download):
    def action(self, client: Any, place: Place) -> Action:
        def read() -> str:
            with client.reader(f"{place.input}/{NAME}") as file:
                return read_through(file)

        return read


class _Upload(_Large):
    @property
    def uploaded(self) -> int:
        return self.size

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), {NAME: content.crc(content.blocks(self.size))})


class PutFile(_Upload):
    def seed(self, site: Site, place: Place) -> None:
        place.local_input.mkdir(parents=True)
        with (place.local_input / NAME).open("wb") as file:
            file.writelines(content.blocks(self.size))

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.put_file, place.local_input / NAME, f"{place.output}/{NAME}")


class WriteStream(_Upload):
    def action(self, client: Any, place: Place) -> Action:
        content.block_pool()

        def write() -> None:
            with client.writer(f"{place.output}/{NAME}") as file:
                for block in content.blocks(self.size):
                    # A new object each time, as real data would be: a client that keeps it must pay for it.
                    file.write(bytes(memoryview(block)))

        return write


@dataclass(frozen=True)
class Append(Workload):
    size: int
    tail = b"\n" * KiB

    def prepare(self, site: Site, place: Place) -> None:
        site.fill(place.output, NAME, 1, self.size)
        wanted = content.crc([self.tail], after=site.checksums(place.output)[NAME])
        (place.local_output / "wanted").write_text(wanted)

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.append, f"{place.output}/{NAME}", self.tail)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), {NAME: (place.local_output / "wanted").read_text()})


@dataclass(frozen=True)
class CopyThroughOpenFiles(Workload):
    """`count` readers and as many writers are open together, and take a MiB each in turn."""

    count: int
    size: int

    def seed(self, site: Site, place: Place) -> None:
        site.fill(place.input, "{}", self.count, self.size)

    def action(self, client: Any, place: Place) -> Action:
        def copy() -> None:
            with ExitStack() as stack:
                readers = [stack.enter_context(client.reader(f"{place.input}/{n}")) for n in range(self.count)]
                writers = [stack.enter_context(client.writer(f"{place.output}/{n}")) for n in range(self.count)]
                for _ in range(0, self.size, MiB):
                    for reader, writer in zip(readers, writers, strict=True):
                        writer.write(reader.read(MiB))

        return copy

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), site.checksums(place.input))
