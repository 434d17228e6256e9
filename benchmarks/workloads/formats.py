"""Reads and writes whose pattern a data library decides."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.workloads.base import Action, Place, Workload, expect

if TYPE_CHECKING:
    from benchmarks.sites.base import Site

COLUMNS = 20
WANTED_COLUMNS = (3, 14)


@dataclass(frozen=True)
class ParseLines(Workload):
    """JSON lines of a KiB each, parsed by the thread that reads them."""

    count: int

    @property
    def footprint(self) -> int:
        return self.count * content.KiB

    def lines(self) -> bytes:
        start = b'{"id": %9d, "score": 0.25, "tags": ["en", "web"], "text": "'
        line = start + (b"some words " * 100)[: content.KiB - len(start % 0) - 3] + b'"}\n'
        return b"".join(line % number for number in range(self.count))

    def seed(self, site: Site, place: Place) -> None:
        site.put(place.input, {"lines": self.lines()})

    def open(self, client: Any, place: Place) -> Action:
        return partial(client.reader, f"{place.input}/lines")

    def action(self, client: Any, place: Place) -> Action:
        open_file = self.open(client, place)

        def parse() -> int:
            with open_file() as file:
                return sum(json.loads(line)["id"] for line in file)

        return parse

    def verify(self, site: Site, place: Place, evidence: int) -> None:
        expect(evidence, sum(range(self.count)))


class ParseBufferedLines(ParseLines):
    """For gcsfs, whose own `readline` takes many minutes over the file."""

    def open(self, client: Any, place: Place) -> Action:
        open_file = super().open(client, place)
        return lambda: io.BufferedReader(open_file(), content.MiB)


class ParseLinesAlone(ParseLines):
    """From memory."""

    def seed(self, site: Site, place: Place) -> None:
        pass

    def open(self, client: Any, place: Place) -> Action:
        return partial(io.BytesIO, self.lines())


@dataclass(frozen=True)
class ParquetColumns(Workload):
    rows: int

    @property
    def size(self) -> int:
        return self.rows * COLUMNS * 8

    def column(self, index: int) -> Any:
        import numpy

        return numpy.random.default_rng(index).random(self.rows)

    def seed(self, site: Site, place: Place) -> None:
        import pyarrow.parquet

        table, file = pyarrow.table({str(index): self.column(index) for index in range(COLUMNS)}), io.BytesIO()
        pyarrow.parquet.write_table(table, file, row_group_size=-(-self.rows // 8), use_dictionary=False)
        site.put(place.input, {"table.parquet": file.getvalue()})

    def action(self, client: Any, place: Place) -> Action:
        import pyarrow.dataset  # read_table would import it on the clock
        import pyarrow.parquet

        path, columns = f"{place.input}/table.parquet", list(map(str, WANTED_COLUMNS))
        return lambda: pyarrow.parquet.read_table(path, columns=columns, filesystem=client.fs)

    def evidence(self, result: Any) -> str:
        return content.crc(column.to_numpy().tobytes() for column in result.columns)

    def verify(self, site: Site, place: Place, evidence: str) -> None:
        expect(evidence, content.crc(self.column(index).tobytes() for index in WANTED_COLUMNS))


@dataclass(frozen=True)
class _Zarr(Workload):
    chunks: int
    chunk_size: int
    concurrency: int  # at zarr's default of 10, every client spends the same time waiting for the latency

    @property
    def footprint(self) -> int:
        return self.chunks * self.chunk_size

    def values(self) -> Any:
        import numpy

        return numpy.random.default_rng(0).integers(256, size=self.footprint, dtype="uint8")

    def write(self, store: Any, values: Any) -> None:
        import zarr

        array = zarr.create_array(store, shape=values.shape, dtype="uint8", chunks=(self.chunk_size,), compressors=None)
        array[:] = values

    def objects(self) -> dict[str, bytes]:
        """What zarr stores, with no filesystem involved."""
        buffers: dict[str, Any] = {}
        self.write(buffers, self.values())
        return {name: buffer.to_bytes() for name, buffer in buffers.items()}


class ZarrRead(_Zarr):
    def seed(self, site: Site, place: Place) -> None:
        site.put(place.input, self.objects())

    def store(self, client: Any, place: Place) -> Any:
        return client.zarr_store(place.input, read_only=True)

    def action(self, client: Any, place: Place) -> Action:
        import zarr

        zarr.config.set({"async.concurrency": self.concurrency})
        store = self.store(client, place)
        return lambda: zarr.open_array(store, mode="r", zarr_format=3)[:]

    def evidence(self, result: Any) -> str:
        return content.crc([result.tobytes()])

    def verify(self, site: Site, place: Place, evidence: str) -> None:
        expect(evidence, self.evidence(self.values()))


class ZarrWrite(_Zarr):
    @property
    def uploaded(self) -> int:
        return self.footprint

    def action(self, client: Any, place: Place) -> Action:
        import zarr

        zarr.config.set({"async.concurrency": self.concurrency})
        store, values = client.zarr_store(place.output, read_only=False), self.values()
        return lambda: self.write(store, values)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), content.crcs(self.objects()))


@dataclass(frozen=True)
class ZarrReadAlone(ZarrRead):
    """From a store in memory that only waits."""

    latency: float

    def seed(self, site: Site, place: Place) -> None:
        pass

    def store(self, client: Any, place: Place) -> Any:
        buffers: dict[str, Any] = {}
        self.write(buffers, self.values())
        return client.waiting_store(buffers, self.latency)


@dataclass(frozen=True)
class ZarrWriteAlone(_Zarr):
    """To a store in memory that only waits."""

    latency: float

    def action(self, client: Any, place: Place) -> Action:
        import zarr

        zarr.config.set({"async.concurrency": self.concurrency})
        buffers: dict[str, Any] = {}
        store, values = client.waiting_store(buffers, self.latency), self.values()

        def write() -> dict[str, Any]:
            self.write(store, values)
            return buffers

        return write

    def evidence(self, result: dict[str, Any]) -> dict[str, str]:
        return content.crcs({name: buffer.to_bytes() for name, buffer in result.items()})

    def verify(self, site: Site, place: Place, evidence: dict[str, str]) -> None:
        expect(evidence, content.crcs(self.objects()))
