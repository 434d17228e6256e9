"""Rows, sections and results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.clients import Client, Stitchfs
from benchmarks.trial import Sample
from benchmarks.workloads.base import Workload

Scale = Callable[[int], int]  # from a full size or count to the one for this run
Table = list[list[str]]  # the heading, then the lines


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: Workload
    clients: tuple[type[Client], ...] = (Stitchfs,)
    instead: Mapping[type[Client], Workload] = field(default_factory=dict)  # what a limit does in its place
    remark: Callable[[Result], str] | None = None  # a figure derived from the samples
    baseline: Workload | None = None  # the same work at a smaller size, for stitchfs alone
    delayed: bool = True
    faults: tuple[dict[str, object], ...] = ()  # each has the fields of the local server's `Fault`
    beside_a_busy_thread: bool = False
    signed_in: bool = False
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
        peers = [client for client in self.row.clients[1:] if not client.is_limit]
        return [(peer, self.medians[peer.name]) for peer in peers if peer.name in self.medians]


@dataclass(frozen=True)
class Section:
    name: str
    rows: Callable[[Scale], list[Row]]
    table: Callable[[Sequence[Result]], Table]
    timed: bool = True  # if not, one run of each row is enough
    over_tls: bool = False
    with_no_delay: bool = False
    in_a_zone: bool = False
    suits_a_bucket: bool = False
