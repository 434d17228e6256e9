"""Small writes and reads on one open object, which is what zonal buckets are for."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.content import KiB
from benchmarks.workloads.base import Action, Place, Workload, expect

if TYPE_CHECKING:
    from benchmarks.sites.zone import Zone

_READ_SIZE = 64 * KiB


@dataclass(frozen=True)
class Flushes(Workload):
    count: int

    def action(self, client: Any, place: Place) -> Action:
        records = self._records()
        return lambda: client.flush_each(f"{place.output}/log", records)

    def verify(self, site: Zone, place: Place, evidence: None) -> None:
        expect(site.read(f"{place.output}/log"), b"".join(self._records()))

    def _records(self) -> list[bytes]:
        return [b"%99d\n" % number for number in range(self.count)]


@dataclass(frozen=True)
class RandomReads(Workload):
    size: int
    count: int

    def seed(self, site: Zone, place: Place) -> None:
        site.fill(place.input, "large", 1, self.size)

    def action(self, client: Any, place: Place) -> Action:
        offsets = self._offsets()
        return lambda: content.crc(client.read_each(f"{place.input}/large", offsets, _READ_SIZE))

    def verify(self, site: Zone, place: Place, evidence: str) -> None:
        whole = site.read(f"{place.input}/large")
        expect(evidence, content.crc(whole[offset : offset + _READ_SIZE] for offset in self._offsets()))

    def _offsets(self) -> list[int]:
        return random.Random(0).choices(range(max(self.size - _READ_SIZE, 1)), k=self.count)
