"""Comparing a local folder with its copy. One bit of one file differs, so only a program that reads it can tell."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import content
from benchmarks.workloads.base import Action, Place, Workload, expect

if TYPE_CHECKING:
    from benchmarks.sites.base import Site


class _Check(Workload):
    def seed(self, site: Site, place: Place) -> None:
        place.local_input.mkdir(parents=True)
        with site.computing_md5():  # without one, rclone would compare only sizes
            self.fill(site, place)
        with max(place.local_input.iterdir()).open("r+b") as file:
            first = file.read(1)[0]
            file.seek(0)
            file.write(bytes([first ^ 1]))

    def fill(self, site: Site, place: Place) -> None:
        raise NotImplementedError

    def action(self, client: Any, place: Place) -> Action:
        return partial(client.differing, str(place.local_input), place.input)

    def verify(self, site: Site, place: Place, evidence: list[str]) -> None:
        expect(evidence, [max(place.local_input.iterdir()).name])


@dataclass(frozen=True)
class CheckSmall(_Check):
    count: int

    def fill(self, site: Site, place: Place) -> None:
        site.put(place.input, files := content.small_files(self.count, 4 * content.KiB))
        for name, data in files.items():
            (place.local_input / name).write_bytes(data)


@dataclass(frozen=True)
class CheckLarge(_Check):
    size: int

    def fill(self, site: Site, place: Place) -> None:
        site.fill(place.input, "large", 1, self.size)
        site.download(f"{place.input}/large", place.local_input / "large")
