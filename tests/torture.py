"""The torture run: processes append, follow, compact and update through faults, and are ended at random.

    python -m tests.torture [--records N] [--threads N] [--seed N] [--seconds N] [--releases] [--without-commit-list]
    python -m tests.torture --counters

`torture_jobs.py` has what the processes do. This checks the bucket against what they noted.
"""

import argparse
import io
import itertools
import os
import random
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from stitchfs.testing import Emulator, Fault
from tests import torture_jobs as jobs
from tests.support import connect
from tests.torture_jobs import ARCHIVE, COUNTER, IDENTICAL, LOG, PARTS

ROOT = Path(__file__).parent.parent
MODES = ("rewrite", "compose", "auto", "group")
RELEASES = {"218f71f": ("rewrite", "compose"), "6d82be4": ("compose", "group")}  # and the modes that they append in
SIGNS_OF_WORK = {
    "writer": [b"acknowledged LogHandler", b"acknowledged write_behind", b"interrupt interrupted"],
    "appender": [b"acknowledged"],
    "control": [],
    "compactor": [b"compaction"],
    "consumer": [],  # with no write limit here, the log may change too fast for it until the writers have ended
    "counter": [b"update-acknowledged"],
}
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
    noted: Counter  # by kind
    acknowledged: Counter  # by way of appending
    endings: Counter
    requests: int
    faulted: int
    commits: int


def unpack(release, folder):
    """The source of a release, from this clone's history."""
    archive = subprocess.run(["git", "archive", release, "src"], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / release, filter="data")
    return folder / release / "src"


def read_notes(path):
    """One process's records, by what it noted about them, and how many were acknowledged in each way."""
    noted = defaultdict(list, ways=Counter())
    for line in path.read_text().split("\n")[:-1]:
        kind, way, record = line.split(" ", 2)
        noted[kind].append(record)
        noted["ways"][way] += kind == "acknowledged"
    return noted


def check(log, writers):
    """Every way in which the log differs from what its writers were told."""
    *lines, rest = log.split("\n")
    found = Counter(lines)
    kinds = "sent", "acknowledged", "refused"
    sent, acknowledged, refused = (Counter(r for w in writers.values() for r in w[kind]) for kind in kinds)
    violations = [f"torn: {line[:40]!r}" for line in [*found, *filter(None, [rest])] if line not in sent]
    violations += [f"lost: {record[:40]!r}" for record in acknowledged - found]
    violations += [f"duplicated: {record[:40]!r}" for record in found - sent if record in sent]
    violations += [f"refused but stored: {record[:40]!r}" for record in found - (sent - refused) if record in refused]
    numbers = defaultdict(list)
    for name, number, *_ in (line.split() for line in lines if line in sent and " " in line and line != IDENTICAL):
        numbers[name].append(int(number))
    return violations + [f"out of order: {name}" for name, own in numbers.items() if own != sorted(own)]


def check_the_rest(fs, server, notes):
    """The archive and its parts, the counter and the consumer."""
    compactors = {name: noted for name, noted in notes.items() if name.startswith("compactor")}
    violations = check(b"".join(map(server.get, [ARCHIVE, *fs.find(PARTS)])).decode(), compactors)
    least, most = (sum(len(each[f"update-{kind}"]) for each in notes.values()) for kind in ("acknowledged", "sent"))
    if not least <= (value := int(server.get(COUNTER))) <= most:
        violations.append(f"the counter is {value}, and not between {least} and {most}")
    log, state = server.get(LOG), None
    while state != (state := jobs.consume(fs)):
        pass
    if (state["lines"], state["crc"]) != (log.count(b"\n"), zlib.crc32(log)):
        violations.append("the consumer did not see each record once, in order")
    return violations


def run(records, seed, seconds, without_commit_list=False, threads=1, releases=False, writers=8):
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    with Emulator(seed=seed, md5=False) as server, tempfile.TemporaryDirectory() as name:
        folder, serial, endings, promising = Path(name), itertools.count(), Counter(), []
        server.create_bucket("bkt", softDeletePolicy={"retentionDurationSeconds": "0"})
        for path, data in ((LOG, b""), (ARCHIVE, b""), (COUNTER, b"0")):
            server.put(path, data)
        for fault in FAULTS:
            server.inject(fault)

        places = [("control" if without_commit_list else "writer", MODES[at % 4], "") for at in range(writers)]
        if not without_commit_list:
            places += [(role, "auto", "") for role in ("compactor", "consumer", "counter", "counter")]
        for release, modes in RELEASES.items() if releases else ():
            source = unpack(release, folder)
            places += [("appender", mode, source) for mode in modes]

        def start(role, mode, source):
            notes = folder / f"{role}{next(serial)}.notes"
            notes.touch()
            command = [sys.executable, "-P", jobs.__file__, role, notes.stem, notes, mode, str(threads)]
            environment = os.environ | server.environ | ({"PYTHONPATH": str(source)} if source else {})
            with notes.with_suffix(".errors").open("w") as errors:
                return subprocess.Popen(command, env=environment, stderr=errors), notes

        def end(process, notes, how):
            if process.poll() is not None:
                crashes.append(f"{notes.stem} crashed: {notes.with_suffix('.errors').read_text()[-2000:]}")
                return
            process.send_signal(how)
            endings[how.name] += 1
            try:
                died_of = -process.wait(60)
            finally:
                process.kill()
            if died_of != how:
                crashes.append(f"{notes.stem} got {how.name}, and ended with {-died_of}")
            # A process that could not keep its promises has said so.
            complaints = notes.with_suffix(".errors").read_text()
            if how is signal.SIGTERM and not any(words in complaints for words in ("lost", "not publish", "Gave up")):
                promising.append(notes.stem)

        def count_acknowledged():
            for path in folder.glob("*.notes"):
                with path.open("rb") as notes:
                    notes.seek(read[path])
                    new = notes.read().rpartition(b"\n")[0]
                read[path] += len(new)
                read["acknowledged"] += (b"\n" + new).count(b"\nacknowledged ")
                role = path.stem.rstrip("0123456789")
                awaited.difference_update([each for each in awaited if each[0] == role and each[1] in new])
            return read["acknowledged"]

        # The run goes on until each kind of work has been done.
        awaited = {(role, word) for role, _, _ in places for word in SIGNS_OF_WORK[role]}
        running, crashes, read = [start(*place) for place in places], [], Counter()
        try:
            while ((done := count_acknowledged()) < records or awaited) and time.monotonic() < deadline:
                if min(done, records) > (endings.total() + 1) * max(50, records // 100):
                    victim = running[at := rng.randrange(len(places))]
                    running[at] = start(*places[at])
                    end(*victim, signal.SIGTERM if endings.total() % 2 else signal.SIGKILL)
                time.sleep(rng.uniform(0, 0.1 if records < 5000 else 0.5))
        finally:
            for victim in running:
                end(*victim, signal.SIGTERM)

        requests = list(server.requests)
        server.clear_faults()
        fs = connect(endpoint_url=server.url, token="anon")
        notes = {path.stem: read_notes(path) for path in folder.glob("*.notes")}
        noted = Counter()
        for each in notes.values():
            noted.update({kind: len(records) for kind, records in each.items() if kind != "ways"})
        ways = sum((each["ways"] for each in notes.values()), Counter())
        for name in promising:
            kept = Counter(notes[name]["promised"]) - Counter(notes[name]["acknowledged"] + notes[name]["unknown"])
            notes[name]["acknowledged"] += kept.elements()
            noted["kept on SIGTERM"] += kept.total()

        appenders = {name: each for name, each in notes.items() if not name.startswith("compactor")}
        violations = check(server.get(LOG).decode(), appenders) + crashes
        violations += [] if without_commit_list else check_the_rest(fs, server, notes)
        violations += [f"only {done} records in {seconds} s"] * (done < records)
        violations += [f"never done: {each}" for each in awaited]
        fs.sweep("bkt", older_than=0)
        violations += [f"not swept: {key}" for key in server.names("bkt") if ".stitchfs-tmp" in key]
        faulted = sum(bool(request.fault) for request in requests)
        commits = sum(event.name == "log" and event.event == "OBJECT_FINALIZE" for event in server.notifications)
        return Outcome(violations, noted, ways, endings, len(requests), faulted, commits)


def count_together(processes=16, times=20):
    """Processes add to one counter at the service's own pace of one write a second, and some replies are dropped."""
    code = f"""if True:
        import stitchfs
        for _ in range({times}):
            stitchfs.GCSFileSystem().update({COUNTER!r}, lambda old: b"%d" % (int(old or 0) + 1))
    """
    with Emulator(write_interval=1, latency=0.04) as server:
        server.create_bucket("bkt")
        server.inject(Fault("drop_reply", op="upload", probability=0.2, times=None))
        began, environment = time.monotonic(), os.environ | server.environ
        running = [subprocess.Popen([sys.executable, "-c", code], env=environment) for _ in range(processes)]
        failed, total = sum(process.wait() != 0 for process in running), int(server.get(COUNTER))
        dropped = sum(request.fault == "drop_reply" and request.status == 200 for request in server.requests)
    print(
        f"{processes} processes added 1 {times} times in {time.monotonic() - began:.0f} s: the counter is {total}, "
        f"{dropped} commits lost their reply, {failed} processes failed"
    )
    return bool(failed) or total != processes * times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=128, help="in each process")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=int, default=3600, help="give up after this long")
    parser.add_argument("--releases", action="store_true", help="add writers of the earlier releases, from git")
    parser.add_argument("--without-commit-list", action="store_true", help="the control, which must find violations")
    parser.add_argument("--counters", action="store_true", help="only count, under the limit of one write a second")
    args = parser.parse_args()
    if args.counters:
        return count_together()
    outcome = run(args.records, args.seed, args.seconds, args.without_commit_list, args.threads, args.releases)
    print(
        f"seed {args.seed}, {'without' if args.without_commit_list else 'with'} the commit list: "
        f"{outcome.acknowledged.total()} records acknowledged in {outcome.commits} commits\n"
        f"  by way: {dict(outcome.acknowledged)}\n  noted: {dict(outcome.noted)}\n"
        f"  ended by: {dict(outcome.endings)}\n"
        f"  {outcome.faulted} of {outcome.requests} requests faulted, {len(outcome.violations)} violations"
    )
    for violation in outcome.violations[:5] if args.without_commit_list else outcome.violations:
        print(" ", violation)
    if args.without_commit_list:
        return not any(violation.startswith("duplicated") for violation in outcome.violations)
    return bool(outcome.violations)


if __name__ == "__main__":
    sys.exit(main())
