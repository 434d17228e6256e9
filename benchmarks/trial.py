"""One client doing one workload once, in a process of its own, so that no thread, heap or connection is shared."""

from __future__ import annotations

import gc
import mmap
import pickle
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.busy import BusyThread
from benchmarks.clients import Client
from benchmarks.workloads.base import Place, Workload

_TIMEOUT = 900


class TrialError(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    """What a server has spent since it started, as far as it can tell."""

    cpu_seconds: float = 0
    requests: int = 0
    bytes_moved: int = 0
    faults: int = 0


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    added_bytes: float  # of the peak, what was not yet resident when the clock started
    server_share: float  # of one core
    requests: float
    bytes_moved: float
    faults: float = 0
    busy_speed: float = 0  # of the busy thread, if there is one, as a share of its speed alone


@dataclass(frozen=True)
class Trial:
    client: type[Client]
    workload: Workload
    place: Place
    meter: Callable[[], Usage]
    timed: bool
    beside_a_busy_thread: bool = False

    def spawn(self, environ: dict[str, str]) -> tuple[Sample, Any]:
        """The measurements, and the workload's evidence of what was done."""
        reply = self.place.local_output.with_name("reply.pickle")
        try:
            process = subprocess.run(
                [sys.executable, "-c", "from benchmarks.trial import serve; serve()"],
                input=pickle.dumps((self, reply)),
                capture_output=True,
                cwd=Path(__file__).parent.parent,
                env=environ,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise TrialError(f"not done after {_TIMEOUT} s") from None
        if process.returncode:
            raise TrialError(process.stderr.decode(errors="replace")[-3000:] or f"exit status {process.returncode}")
        return pickle.loads(reply.read_bytes())

    def measure(self) -> tuple[Sample, Any]:
        client = self.client(self.place.root)
        action = self.workload.action(client, self.place)
        gc.collect()
        if self.timed:
            _touch_memory(2 * self.workload.footprint)
        resident, before = _status("VmRSS"), self.meter()
        busy = BusyThread() if self.beside_a_busy_thread else None
        cpu, start = _cpu_seconds(), time.perf_counter()
        result = action()
        seconds, cpu = time.perf_counter() - start, _cpu_seconds() - cpu
        busy_speed = busy.stop() if busy else 0
        after = self.meter()
        # Our own ru_maxrss would start at the size of the process that spawned us.
        peak = max(_status("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
        sample = Sample(
            seconds=seconds,
            cpu_seconds=cpu,
            peak_bytes=peak,
            added_bytes=peak - resident,
            server_share=(after.cpu_seconds - before.cpu_seconds) / seconds,
            requests=after.requests - before.requests,
            bytes_moved=after.bytes_moved - before.bytes_moved,
            faults=after.faults - before.faults,
            busy_speed=busy_speed,
        )
        return sample, self.workload.evidence(result)


def serve() -> None:
    trial, reply = pickle.load(sys.stdin.buffer)
    reply.write_bytes(pickle.dumps(trial.measure()))


def _touch_memory(size: int) -> None:
    """A virtual machine's first touch of a page can cost several times a later one, whoever makes it."""
    with mmap.mmap(-1, size + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # huge pages only make this quicker
            memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024
