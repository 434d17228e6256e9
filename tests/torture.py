"""The append torture run: processes append to one object through faults, and are killed at random.

    python -m tests.torture [--records N] [--threads N] [--seed N] [--seconds N] [--without-commit-list]

Each thread is a writer. It notes a record in its process's file before sending it, and again once it is acknowledged.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from stitchfs import UnknownOutcomeError
from stitchfs.ops.append import queue
from stitchfs.ops.write import outcome
from stitchfs.testing import Emulator, Fault
from tests.support import connect

LOG = "bkt/log"
PROCESSES = 8
MODES = ("rewrite", "compose", "auto", "group")
IDENTICAL = "the same in every writer"
# Together they hit about a tenth of all requests.
FAULTS = [
    Fault("status", status=429, probability=0.015, times=None),
    Fault("status", status=503, probability=0.015, times=None),
    Fault("reset", probability=0.015, times=None),
    Fault("drop_reply", probability=0.04, times=None),
    Fault("cut", probability=0.015, times=None),
    Fault("flip", probability=0.015, times=None),
]


@dataclass
class Outcome:
    violations: list
    acknowledged: int
    unknown: int
    kills: int
    requests: int
    faulted: int
    commits: int
    by_mode: Counter


def write(name, notes, mode, threads, without_commit_list):
    """One process, until it is killed."""
    if without_commit_list:  # a client with preconditions alone sends its bytes again after every refusal
        outcome.decide = lambda *_: outcome.Outcome.NOT_YET
        mode = "compose"  # the service may recognise a resent upload, but never a compose
    queue._LONGEST_WAIT *= 10  # the clock is faster, but the machine is not
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
    fs, descriptor = connect(speed=10, timeout=1200), os.open(notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for thread in range(threads):
        threading.Thread(target=write_records, args=(fs, f"{name}.{thread}", mode, descriptor)).start()
    threading.Event().wait()


def write_records(fs, name, mode, notes):
    rng, file = random.Random(name), None
    for number in itertools.count():
        record = IDENTICAL if rng.random() < 0.2 else f"{name} {number} {'x' * rng.randrange(20)}."
        os.write(notes, f"sent {mode} {record}\n".encode())
        try:
            if rng.random() < 0.1:
                fs.append(LOG, f"{record}\n".encode(), append_mode=mode)
            else:
                file = file or fs.open(LOG, "a", append_mode=mode)
                print(record, file=file, flush=True)
            os.write(notes, f"acknowledged {mode} {record}\n".encode())
        except UnknownOutcomeError:
            os.write(notes, f"unknown {mode} {record}\n".encode())
            file = file and file.discard()


def read_notes(folder):
    """For each process, its records by what it noted about them, and the mode of each that was acknowledged."""
    writers = {}
    for path in folder.iterdir():
        noted = writers[path.name] = {"sent": [], "acknowledged": [], "unknown": [], "modes": []}
        for line in path.read_text().split("\n")[:-1]:
            kind, mode, record = line.split(" ", 2)
            noted[kind].append(record)
            noted["modes"] += [mode] * (kind == "acknowledged")
    return writers


def check(log, writers):
    """Every way in which the log differs from what its writers were told."""
    *lines, rest = log.split("\n")
    found = Counter(lines)
    sent, acknowledged = (Counter(r for w in writers.values() for r in w[kind]) for kind in ("sent", "acknowledged"))
    violations = [f"torn: {line[:40]!r}" for line in [*found, *filter(None, [rest])] if line not in sent]
    violations += [f"lost: {record[:40]!r}" for record in acknowledged - found]
    violations += [f"duplicated: {record[:40]!r}" for record in found - sent if record in sent]
    numbers = defaultdict(list)
    for name, number, *_ in (line.split() for line in lines if line in sent and " " in line and line != IDENTICAL):
        numbers[name].append(int(number))
    return violations + [f"out of order: {name}" for name, own in numbers.items() if own != sorted(own)]


def run(records, seed, seconds, without_commit_list=False, threads=1):
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    with Emulator(seed=seed) as server, tempfile.TemporaryDirectory() as name:
        folder, serial = Path(name), itertools.count()
        server.create_bucket("bkt")
        for fault in FAULTS:
            server.inject(fault)

        def start(place):
            writer = f"w{next(serial)}-{seed % 100}"
            arguments = writer, str(folder / writer), MODES[place % len(MODES)], threads, without_commit_list
            code = f"from tests.torture import write; write{arguments}"
            root = Path(__file__).parent.parent
            return subprocess.Popen([sys.executable, "-c", code], cwd=root, env=os.environ | server.environ)

        def count(kind):
            return sum(path.read_bytes().count(kind.encode()) for path in folder.iterdir())

        processes, kills = [start(place) for place in range(PROCESSES)], 0
        try:
            while (done := count("acknowledged")) < records and time.monotonic() < deadline:
                if done > (kills + 1) * max(50, records // 50):
                    victim = processes[place := rng.randrange(PROCESSES)]
                    processes[place] = start(place)
                    victim.kill()
                    victim.wait()
                    kills += 1
                time.sleep(rng.uniform(0, 0.1 if records < 5000 else 0.5))
            crashed = sum(process.poll() is not None for process in processes)
        finally:
            for process in processes:
                process.kill()
                process.wait()

        requests = list(server.requests)
        server.clear_faults()
        fs = connect(endpoint_url=server.url, token="anon")
        violations = check(fs.cat_file(LOG).decode(), notes := read_notes(folder))
        violations += [f"{crashed} processes ended with an error"] * bool(crashed)
        violations += [f"only {done} records in {seconds} s"] * (done < records)
        fs.sweep("bkt", older_than=0)
        violations += [f"not swept: {key}" for key in server.names("bkt") if key != "log"]
        faulted = sum(bool(request.fault) for request in requests)
        commits = sum(event.name == "log" and event.event == "OBJECT_FINALIZE" for event in server.notifications)
        by_mode = Counter(mode for noted in notes.values() for mode in noted["modes"])
        return Outcome(violations, by_mode.total(), count("unknown"), kills, len(requests), faulted, commits, by_mode)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=128, help="in each process")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=int, default=1800, help="give up after this long")
    parser.add_argument("--without-commit-list", action="store_true", help="the control, which must find violations")
    args = parser.parse_args()
    outcome = run(args.records, args.seed, args.seconds, args.without_commit_list, args.threads)
    print(
        f"seed {args.seed}, {'without' if args.without_commit_list else 'with'} the commit list: "
        f"{outcome.acknowledged} records acknowledged in {outcome.commits} commits ({dict(outcome.by_mode)}), "
        f"{outcome.unknown} unknown, {outcome.kills} processes killed, "
        f"{outcome.faulted} of {outcome.requests} requests faulted, {len(outcome.violations)} violations"
    )
    for violation in outcome.violations[:5]:
        print(" ", violation)
    if args.without_commit_list:
        return not any(violation.startswith("duplicated") for violation in outcome.violations)
    return bool(outcome.violations)


if __name__ == "__main__":
    sys.exit(main())
