"""Very many objects, whose names matter and whose bytes do not."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.workloads.base import Action, Place, Workload, expect

if TYPE_CHECKING:
    from benchmarks.sites.base import Site

FOLDERS = 25
_PATTERN = "part-{:07d}"


@dataclass(frozen=True)
class _Tree(Workload):
    per_folder: int

    @property
    def count(self) -> int:
        return FOLDERS * self.per_folder

    def names(self, root: str) -> list[str]:
        return [f"{root}/{n:02d}/{_PATTERN.format(index)}" for n in range(FOLDERS) for index in range(self.per_folder)]

    def plant(self, site: Site, root: str) -> None:
        for n in range(FOLDERS):
            site.fill(f"{root}/{n:02d}", _PATTERN, self.per_folder, 16)

    def seed(self, site: Site, place: Place) -> None:
        self.plant(site, place.input)


class Find(_Tree):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.find, place.input)

    def evidence(self, result: list[str]) -> str:
        return content.crc(["\n".join(sorted(result)).encode()])

    def verify(self, site: Site, place: Place, evidence: str) -> None:
        expect(evidence, self.evidence(self.names(place.input)))


class Delete(_Tree):
    def seed(self, site: Site, place: Place) -> None:
        pass

    def prepare(self, site: Site, place: Place) -> None:
        self.plant(site, place.output)

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.fs.rm, place.output, recursive=True)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), {})


class DeleteSome(Delete):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.run, "rm", "-r", "--max-age=1d", "--exclude=part-*0", f"gs://{place.output}")

    def evidence(self, result: object) -> None:
        pass

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        left = [f"{place.output}/{name}" for name in site.checksums(place.output)]
        expect(left, [name for name in self.names(place.output) if name.endswith("0")])


class Set(Delete):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.set_cache_control, place.output, "no-store")

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(Counter(site.values(place.output, "cacheControl").values()), {"no-store": self.count})


class Check(_Tree):
    _CHANGED = f"07/{_PATTERN.format(0)}"

    def seed(self, site: Site, place: Place) -> None:
        for copy in "ab":
            self.plant(site, f"{place.input}/{copy}")
        site.put(f"{place.input}/b", {self._CHANGED: bytes(16)})

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.differing, f"gs://{place.input}/a", f"{place.input}/b")

    def verify(self, site: Site, place: Place, evidence: list[str]) -> None:
        expect(evidence, [self._CHANGED])


class Copy(_Tree):
    def action(self, client: Any, place: Place) -> Action:
        return partial(client.fs.copy, f"{place.input}/", f"{place.output}/", recursive=True)

    def verify(self, site: Site, place: Place, evidence: None) -> None:
        expect(site.checksums(place.output), site.checksums(place.input))


class Plan(_Tree):
    def action(self, client: Any, place: Place) -> Action:
        def count_planned() -> int:
            lines = client.lines("cp", "-r", "--dry-run", f"gs://{place.input}", str(place.local_output))
            return sum(f"{place.input}/" in line for line in lines)

        return count_planned

    def verify(self, site: Site, place: Place, evidence: int) -> None:
        expect(evidence, self.count)
