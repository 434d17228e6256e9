"""Rows, sections and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.clients import Client, Stitchfs
from benchmarks.trial import Sample
from benchmarks.workloads.base import Workload

Scale = Callable[[int], int]  # from a full size or count to the one for this run
Table = list[list[str]]  # the heading, then the lines


@dataclass(frozen=True)
class Floor:
    """stitchfs is to be `ratio` times as fast as the fastest of `peers`."""

    ratio: float
    peers: tuple[type[Client], ...]


@dataclass(frozen=True)
class Limit:
    """`measure` of a result is to be at most `most`."""

    measure: Callable[[Result], float]
    most: float
    unit: str


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: Workload
    clients: tuple[type[Client], ...] = (Stitchfs,)
    floors: tuple[Floor, ...] = ()
    limit: Limit | None = None
    baseline: Workload | None = None  # the same work at a smaller size, for stitchfs alone
    delayed: bool = True
    counts_bytes: bool = False  # whether a peer can win by this too, and not only by time
    counts_cpu: bool = False
    needs: tuple[str, ...] = ()  # modules


@dataclass(frozen=True)
class Result:
    BASELINE = "baseline"

    row: Row
    medians: dict[str, Sample]  # by the name of the client
    failed: list[str]

    @property
    def ours(self) -> Sample | None:
        return self.medians.get(Stitchfs.name)

    @property
    def baseline(self) -> Sample | None:
        return self.medians.get(self.BASELINE)

    @property
    def peers(self) -> list[tuple[type[Client], Sample]]:
        return [(peer, self.medians[peer.name]) for peer in self.row.clients[1:] if peer.name in self.medians]


@dataclass(frozen=True)
class Section:
    name: str
    rows: Callable[[Scale], list[Row]]
    table: Callable[[Sequence[Result]], Table]
    timed: bool = True  # if not, one run of each row is enough
    over_tls: bool = False
    suits_a_bucket: bool = False
