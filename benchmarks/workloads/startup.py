"""A command that only prints its help."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from benchmarks.workloads.base import Action, Place, Workload, expect

if TYPE_CHECKING:
    from benchmarks.sites.base import Site


@dataclass(frozen=True)
class Help(Workload):
    def action(self, client: Any, place: Place) -> Action:
        return lambda: client.run("--help").stdout

    def verify(self, site: Site, place: Place, evidence: str) -> None:
        expect("copy" in evidence.lower(), True)


@dataclass(frozen=True)
class HelpWithoutSdk(Workload):
    def action(self, client: Any, place: Place) -> Action:
        os.environ["PYTHONPROFILEIMPORTTIME"] = "1"
        return lambda: client.run("--help").stderr

    def verify(self, site: Site, place: Place, evidence: str) -> None:
        imported = {line.rpartition("|")[2].strip() for line in evidence.splitlines()}
        expect(imported & {"stitchfs", "google.auth", "google.cloud.storage"}, {"stitchfs"})
