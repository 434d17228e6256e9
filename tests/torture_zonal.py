"""The torture run on a zonal bucket: processes take one object from each other through faults, and are killed.

    python -m tests.torture_zonal [--records N] [--seed N] [--seconds N]

An acknowledged record must be there whole and once, and a refused one not at all. Only a record whose writer was
killed, or was told that its outcome is unknown, may be there in part.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.testing import Emulator, Fault
from tests.support import connect

LOG = "bkt/log"
PROCESSES = 3
KINDS = ("status", "reset", "drop_reply", "flip", "partial", "redirect")


def write(name, notes):
    """One writer, until it is killed. It notes each record before sending it, and then what it was told."""
    rng, fs, file = random.Random(name), connect(speed=10, timeout=1200), None
    with open(notes, "a", buffering=1) as note:
        for number in itertools.count():
            record, told = f"<{name} {number} {'x' * rng.randrange(200)}>", "acknowledged"
            print("sent", record, file=note)
            try:
                if rng.random() < 0.05:
                    fs.append(LOG, record.encode())
                else:
                    file = file or fs.open(LOG, "ab")
                    file.write(record.encode())
                    file.flush()
            except (ConflictError, UnknownOutcomeError) as error:
                told = "refused" if isinstance(error, ConflictError) else "unknown"
                file = file and file.discard()
            print(told, record, file=note)
            if told != "acknowledged":
                time.sleep(rng.uniform(0, 0.2))


def read_notes(folder):
    """The last word on each record."""
    lines = (line.partition(" ") for path in folder.iterdir() for line in path.read_text().split("\n")[:-1])
    return {record: told for told, _, record in lines}


def check(log, notes):
    """Every way in which the log differs from what its writers were told."""
    before, *pieces = log.split("<")
    found = Counter(f"<{piece}" for piece in pieces)
    doubtful = [record for record, told in notes.items() if told in ("sent", "unknown")]
    violations = [f"stray bytes: {before[:40]!r}"] * bool(before)
    violations += [f"lost: {r[:40]!r}" for r, told in notes.items() if told == "acknowledged" and r not in found]
    numbers = defaultdict(list)
    for piece, times in found.items():
        if piece not in notes:
            violations += [f"torn: {piece[:40]!r}"] * (times > sum(record.startswith(piece) for record in doubtful))
            continue
        violations += [f"duplicated: {piece[:40]!r}"] * (times > 1)
        violations += [f"refused, yet there: {piece[:40]!r}"] * (notes[piece] == "refused")
        name, number, _ = piece.split(" ")
        numbers[name].append(int(number))
    return violations + [f"out of order: {name}" for name, own in numbers.items() if own != sorted(own)]


def run(records, seed, seconds):
    """The violations, and a count of what happened."""
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    with Emulator(seed=seed) as server, tempfile.TemporaryDirectory() as name:
        folder, serial = Path(name), itertools.count()
        server.create_bucket("bkt", locationType="zone")
        for kind in KINDS:
            server.inject(Fault(kind, probability=0.02, times=None))

        def start():
            writer = f"w{next(serial)}"
            code = f"from tests.torture_zonal import write; write({writer!r}, {str(folder / writer)!r})"
            root = Path(__file__).parent.parent
            return subprocess.Popen([sys.executable, "-c", code], cwd=root, env=os.environ | server.environ)

        def acknowledged():
            return sum(path.read_bytes().count(b"acknowledged") for path in folder.iterdir())

        processes, kills = [start() for _ in range(PROCESSES)], 0
        try:
            while (done := acknowledged()) < records and time.monotonic() < deadline:
                if done > (kills + 1) * max(100, records // 20):
                    victim = processes.pop(rng.randrange(PROCESSES))
                    processes.append(start())
                    victim.kill()
                    victim.wait()
                    kills += 1
                time.sleep(rng.uniform(0, 0.2))
            crashed = sum(process.poll() is not None for process in processes)
        finally:
            for process in processes:
                process.kill()
                process.wait()

        violations = check(server.get(LOG).decode(), notes := read_notes(folder))
        violations += [f"{crashed} processes ended with an error"] * bool(crashed)
        violations += [f"only {done} records in {seconds} s"] * (done < records)
        counts = Counter(notes.values()) + Counter(kills=kills, requests=len(server.requests))
        counts["faults"] = sum(bool(request.fault) for request in server.requests)
        server.clear_faults()
        connect(endpoint_url=server.url, token="anon").sweep("bkt", older_than=0)
        return violations + [f"not swept: {key}" for key in server.names("bkt") if key != "log"], counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=int, default=900, help="give up after this long")
    args = parser.parse_args()
    violations, counts = run(args.records, args.seed, args.seconds)
    print(f"seed {args.seed}, zonal: {dict(counts)}, {len(violations)} violations", *violations[:5], sep="\n  ")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
