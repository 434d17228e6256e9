"""The append torture run: processes append to one object through faults, and are killed at random.

    python -m tests.torture [--records N] [--seed N] [--seconds N] [--without-commit-list]

Each writer notes a record in a file of its own before sending it, and again once it is acknowledged.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from stitchfs import UnknownOutcomeError
from stitchfs.ops.write import outcome
from stitchfs.testing import Emulator, Fault
from tests.support import connect

LOG = "bkt/log"
WRITERS = 8
MODES = ("rewrite", "compose", "auto")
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


def write(name, notes, without_commit_list):
    """One writer, until it is killed."""
    if without_commit_list:  # a client with preconditions alone sends its bytes again after every refusal
        outcome.decide = lambda *_: outcome.Outcome.NOT_YET
    rng, fs, file = random.Random(name), connect(speed=10, timeout=1200), None
    with open(notes, "a", buffering=1) as note:
        for number in itertools.count():
            record = IDENTICAL if rng.random() < 0.2 else f"{name} {number} {'x' * rng.randrange(200)}."
            print("sent", record, file=note)
            try:
                if rng.random() < 0.5:
                    fs.append(LOG, f"{record}\n".encode(), append_mode=rng.choice(MODES))
                else:
                    file = file or fs.open(LOG, "a", append_mode=rng.choice(MODES))
                    print(record, file=file, flush=True)
                print("acknowledged", record, file=note)
            except UnknownOutcomeError:
                print("unknown", record, file=note)
                file = file and file.discard()


def read_notes(folder):
    """For each writer, its records by what it noted about them."""
    writers = {}
    for path in folder.iterdir():
        noted = writers[path.name] = {"sent": [], "acknowledged": [], "unknown": []}
        for line in path.read_text().split("\n")[:-1]:
            kind, _, record = line.partition(" ")
            noted[kind].append(record)
    return writers


def check(log, writers):
    """Every way in which the log differs from what its writers were told."""
    *lines, rest = log.split("\n")
    found = Counter(lines)
    sent, acknowledged = (Counter(r for w in writers.values() for r in w[kind]) for kind in ("sent", "acknowledged"))
    violations = [f"torn: {line[:40]!r}" for line in [*found, *filter(None, [rest])] if line not in sent]
    violations += [f"lost: {record[:40]!r}" for record in acknowledged - found]
    violations += [f"duplicated: {record[:40]!r}" for record in found - sent if record in sent]
    for name in writers:
        numbers = [int(line.split()[1]) for line in lines if line in sent and line.startswith(f"{name} ")]
        violations += [f"out of order: {name}"] * (numbers != sorted(numbers))
    return violations


def run(records, seed, seconds, without_commit_list=False):
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    with Emulator(seed=seed) as server, tempfile.TemporaryDirectory() as name:
        folder, serial = Path(name), itertools.count()
        server.create_bucket("bkt")
        for fault in FAULTS:
            server.inject(fault)

        def start():
            writer = f"w{seed}-{next(serial)}"
            code = (
                f"from tests.torture import write; write({writer!r}, {str(folder / writer)!r}, {without_commit_list})"
            )
            root = Path(__file__).parent.parent
            return subprocess.Popen([sys.executable, "-c", code], cwd=root, env=os.environ | server.environ)

        def count(kind):
            return sum(len(noted[kind]) for noted in read_notes(folder).values())

        processes, kills = [start() for _ in range(WRITERS)], 0
        try:
            while (done := count("acknowledged")) < records and time.monotonic() < deadline:
                if done > (kills + 1) * 50:
                    victim = processes.pop(rng.randrange(WRITERS))
                    processes.append(start())
                    victim.kill()
                    victim.wait()
                    kills += 1
                time.sleep(rng.uniform(0, 0.1))
            crashed = sum(process.poll() is not None for process in processes)
        finally:
            for process in processes:
                process.kill()
                process.wait()

        requests = list(server.requests)
        server.clear_faults()
        fs = connect(endpoint_url=server.url, token="anon")
        violations = check(fs.cat_file(LOG).decode(), read_notes(folder))
        violations += [f"{crashed} writers ended with an error"] * bool(crashed)
        violations += [f"only {done} records in {seconds} s"] * (done < records)
        fs.sweep("bkt", older_than=0)
        violations += [f"not swept: {key}" for key in server.names("bkt") if key != "log"]
        faulted = sum(bool(request.fault) for request in requests)
        return Outcome(violations, count("acknowledged"), count("unknown"), kills, len(requests), faulted)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=int, default=600, help="give up after this long")
    parser.add_argument("--without-commit-list", action="store_true", help="the control, which must find violations")
    args = parser.parse_args()
    outcome = run(args.records, args.seed, args.seconds, args.without_commit_list)
    print(
        f"seed {args.seed}, {'without' if args.without_commit_list else 'with'} the commit list: "
        f"{outcome.acknowledged} records acknowledged, {outcome.unknown} unknown, {outcome.kills} writers killed, "
        f"{outcome.faulted} of {outcome.requests} requests faulted, {len(outcome.violations)} violations"
    )
    for violation in outcome.violations[:5]:
        print(" ", violation)
    if args.without_commit_list:
        return not any(violation.startswith("duplicated") for violation in outcome.violations)
    return bool(outcome.violations)


if __name__ == "__main__":
    sys.exit(main())
