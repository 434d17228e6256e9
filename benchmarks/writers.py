"""`python -m benchmarks.writers`: many writers of one object, under the limit of one write a second to a name."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path

import stitchfs
from benchmarks.report import page, tables
from benchmarks.sites import model
from benchmarks.sites.meters import control, server_usage
from stitchfs.http.payload import Payload
from stitchfs.ops.append.group.tail import QueuedTail
from stitchfs.options import WriteOptions
from stitchfs.runtime.tasks import block_on, gather

CHART = page.PAGE.with_name("writers.svg")
_MOST_PROCESSES = 64
_PROCESSES_FOR_MORE = 4
_LONGEST_BURST = 120


@dataclass(frozen=True)
class Setup:
    title: str
    mode: str
    one_process: bool = False
    most_writers: int = sys.maxsize


SETUPS = {
    "compose": Setup("processes, `compose`", "compose", most_writers=64),
    "group": Setup("processes, `group`", "group"),
    "threads": Setup("threads, `rewrite`", "rewrite", one_process=True),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    waits: list[float]  # of each record that was acknowledged in time
    failed: int
    requests: int


@dataclass(frozen=True)
class Job:
    """What every process of one run does."""

    url: str
    path: str
    setup: Setup
    once: bool
    notes: int  # a descriptor

    def connect(self) -> stitchfs.GCSFileSystem:
        fs = stitchfs.GCSFileSystem(endpoint_url=self.url, token="anon", append_mode=self.setup.mode)
        fs.exists(self.path)  # loads what a first call loads
        return fs

    def records(self, writer: int) -> Iterator[str]:
        return (f"{writer}-{number}" for number in ([0] if self.once else itertools.count()))

    @contextmanager
    def noted(self, record: str) -> Iterator[bytes]:
        began, word = time.monotonic(), "acknowledged"
        try:
            yield record.ljust(99).encode() + b"\n"
        except OSError:
            word = "failed"
        os.write(self.notes, f"{word} {record} {began} {time.monotonic()}\n".encode())


def _as_threads(job: Job, writers: range, ready: Barrier) -> None:
    def write(writer: int) -> None:
        start.wait()
        for record in job.records(writer):
            with job.noted(record) as data:
                fs.append(job.path, data)

    fs, start = job.connect(), threading.Event()
    threads = [threading.Thread(target=write, args=[writer]) for writer in writers]
    for thread in threads:
        thread.start()
    ready.wait()
    ready.wait()
    start.set()
    for thread in threads:
        thread.join()


def _as_coroutines(job: Job, writers: range, ready: Barrier) -> None:
    """Each stands for a process: it makes the requests of a group `fs.append`, and shares no tail with another."""

    async def write(writer: int) -> None:
        for record in job.records(writer):
            with job.noted(record) as data:
                tail = QueuedTail(store, options, await store.bucket(path).stat(path), Payload([data]), fresh=True)
                try:
                    await tail.merge()
                finally:
                    await tail.remove()

    store = job.connect()._store
    path, options = store.parse(job.path), WriteOptions.parse(store.options, {})
    ready.wait()
    ready.wait()
    block_on(gather(write, writers, len(writers)))


def measure(url: str, setup: Setup, writers: int, seconds: float | None) -> Run:
    """Each writer appends 100 bytes once, or for `seconds` as fast as it can. The object is then verified."""
    path, fork = f"bench/{os.urandom(8).hex()}", multiprocessing.get_context("fork")
    control(url, "POST", "seed", bucket="bench", pattern=path.partition("/")[2], count=1, size=0)
    count = 1 if setup.one_process else writers if writers <= _MOST_PROCESSES else _PROCESSES_FOR_MORE
    with tempfile.TemporaryFile("a+") as notes:
        ready = fork.Barrier(count + 1)
        job = Job(url, path, setup, not seconds, notes.fileno())
        work = _as_threads if setup.one_process or count == writers else _as_coroutines
        processes = [
            fork.Process(target=work, args=(job, range(n, writers, count), ready), daemon=True) for n in range(count)
        ]
        for process in processes:
            process.start()
        ready.wait(_LONGEST_BURST)
        before, began = server_usage(url).requests, time.monotonic()
        ready.wait()
        end = began + (seconds or _LONGEST_BURST)
        for process in processes:
            process.join(max(end - time.monotonic(), 0))
        for process in processes:
            process.kill()
            process.join()
        requests = server_usage(url).requests - before
        notes.seek(0)
        lines = [line.split() for line in notes]
    done = {record: (float(start), float(stop)) for word, record, start, stop in lines if word == "acknowledged"}
    found = Counter(stitchfs.GCSFileSystem(endpoint_url=url, token="anon").cat_file(path).decode().split())
    if done.keys() - found.keys() or max(found.values(), default=1) > 1:
        raise OSError(f"{setup.title}, {writers} writers: a record was lost or doubled")
    waits = [stop - start for start, stop in done.values() if stop <= end]
    elapsed = seconds or max(float(line[3]) for line in lines) - began
    return Run(elapsed, waits, (len(lines) if seconds else writers) - len(done), requests)


def _draw(rates: dict[str, dict[int, float]]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for title, line in rates.items():
        axes.loglog(list(line), list(line.values()), marker="o", label=title.replace("`", ""))
    axes.set_xticks(sorted({writers for line in rates.values() for writers in line}))
    for axis, label in (
        (axes.xaxis, "writers of one object"),
        (axes.yaxis, "records a second, on a model of the service"),
    ):
        axis.set_major_formatter("{x:g}")
        axis.set_label_text(label)
    axes.minorticks_off()
    axes.grid(color="#e5e5e5")
    axes.spines[:].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "stitchfs"}):
        figure.savefig(CHART, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.writers", description=__doc__.partition(": ")[2])
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--writers", nargs="+", type=int, default=[1, 8, 64, 500], metavar="N")
    parser.add_argument("--seconds", type=float, default=15, metavar="S", help="of steady appending (default: 15)")
    parser.add_argument(
        "--write", action="store_true", help="put the table and the chart into docs/internals/benchmarks.md"
    )
    args = parser.parse_args()
    if min(args.writers) < 1 or not args.seconds > 0:
        parser.error("--writers and --seconds must be above zero")

    heading = "one record each", "its median wait", "its requests", "records a second", "their median wait", "failed"
    table, rates = [["writers", "how", *heading]], {}
    with tempfile.TemporaryDirectory() as scratch, model.start(Path(scratch)) as site:
        url = site.environ["BENCH_ENDPOINT"]
        control(url, "POST", "settings", latency=model.LATENCY, write_interval=1)
        for setup, writers in itertools.product(map(SETUPS.get, args.setups), args.writers):
            if writers <= setup.most_writers:
                burst, steady = measure(url, setup, writers, None), measure(url, setup, writers, args.seconds)
                rate = rates.setdefault(setup.title, {})[writers] = len(steady.waits) / steady.seconds
                waits = [tables.seconds(statistics.median(run.waits)) if run.waits else "" for run in (burst, steady)]
                once = tables.seconds(burst.seconds), waits[0], f"{burst.requests:,}"
                table.append(
                    [str(writers), setup.title, *once, f"{rate:.1f}", waits[1], str(burst.failed + steady.failed)]
                )
                print(*table[-1], sep=" | ", file=sys.stderr)
    conditions = f"at {model.LATENCY * 1e3:g} ms a request and one write a second to a name"
    text = f"{tables.markdown(table)}\n\nOne run, on the local server, {conditions}, with {args.seconds:g} s of steady"
    print(text := f"{text} appending.\n{page.machine()}; stitchfs {stitchfs.__version__}.")
    if args.write:
        page.replace_block(page.PAGE, "writers", text)
        _draw(rates)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"benchmarks: {error}")
