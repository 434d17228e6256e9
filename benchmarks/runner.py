"""Runs a row: its clients turn by turn, each result verified, and the medians taken."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Sequence
from dataclasses import astuple

from benchmarks.clients import Client
from benchmarks.rows import Result, Row
from benchmarks.sites.base import Site
from benchmarks.trial import Sample, Trial, TrialError
from benchmarks.workloads.base import Place, Workload, WrongResult


def run_row(site: Site, row: Row, clients: Sequence[type[Client]], repeats: int, timed: bool) -> Result:
    site.empty()
    entrants = {client.name: (client, row.workload, "full") for client in clients}
    entrants |= {client.name: (client, row.instead[client], client.name) for client in clients if client in row.instead}
    if row.baseline and row.clients[0] in clients:
        entrants = {Result.BASELINE: (clients[0], row.baseline, "baseline"), **entrants}
    for workload, folder in {(workload, folder) for _, workload, folder in entrants.values()}:
        workload.seed(site, site.place(folder))
    site.reserve(row.workload.uploaded)

    samples: dict[str, list[Sample]] = {name: [] for name in entrants}
    failed = []
    for turn in range(repeats):
        names = list(samples)
        for name in names[turn:] + names[:turn]:  # so that nobody always goes first
            client, workload, folder = entrants[name]
            try:
                sample = _run_once(site, client, workload, site.place(folder, f"{name}-{turn}"), row, timed)
            except (TrialError, WrongResult) as error:
                print(f"{row.name}: {name} FAILED: {error}", file=sys.stderr)
                failed.append(name)
                del samples[name]
            else:
                print(f"{row.name}: {name:11} {_progress(sample)}", file=sys.stderr)
                samples[name].append(sample)
    return Result(row, {name: _median(taken) for name, taken in samples.items()}, failed)


def _run_once(site: Site, client: type[Client], workload: Workload, place: Place, row: Row, timed: bool) -> Sample:
    place.local_output.mkdir(parents=True)
    try:
        workload.prepare(site, place)
        with site.conditions(row) as environ:
            trial = Trial(client, workload, place, site.meter, timed, row.beside_a_busy_thread)
            sample, evidence = trial.spawn(environ)
        workload.verify(site, place, evidence)
        return sample
    finally:
        shutil.rmtree(place.local_output)
        site.remove(place.output)


def _median(samples: list[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


def _progress(sample: Sample) -> str:
    requests = f", {sample.requests:,} requests" if sample.requests else ""
    faults = f", {sample.faults:,} faults" if sample.faults else ""
    return f"{sample.seconds:7.3f} s, {sample.cpu_seconds:.2f} s of CPU{requests}{faults}"
