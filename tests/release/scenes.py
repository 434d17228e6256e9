"""What `make_fixtures.py` and the tests share. It must run on the old release as well as on today's code."""

import gzip
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

FIXTURES = Path(__file__).with_name("218f71f")
RELEASES = [FIXTURES, FIXTURES.with_name("6d82be4")]
GENERATION = 1_700_000_000_000_000
MTIME_NS = 1_700_000_000_250_000_000
TOKEN = "not-a-secret"
TEXT = b"".join(b"line %d\n" % number for number in range(1000))
TRANSFERS = {
    "download": ("cp", "gs://bkt/big", "big"),
    "parts": ("cp", "big", "gs://bkt/big"),
    "session": ("cp", "big", "gs://bkt/big", "--storage-class", "nearline"),
    "sync": ("sync", ".", "gs://bkt"),
}
LOGGED = [
    "cp --json -L manifest.csv gs://bkt/plain copy",
    "cp --json -L manifest.csv a.txt gs://bkt/a.txt",
    "cp --json -L manifest.csv --append b.txt gs://bkt/log",
]
COMMANDS = [
    "cp --json a.txt gs://bkt/d/a.txt",
    "cp --json -n a.txt gs://bkt/d/a.txt",
    "cp --json --dry-run a.txt gs://bkt/d/b.txt",
    "cp --json --append a.txt gs://bkt/d/a.txt",
    "cp --json gs://bkt/missing b.txt",
    "mv --json gs://bkt/d/a.txt gs://bkt/d/b.txt",
    "sync --json --delete . gs://bkt/d",
    "rsync --json . gs://bkt/d",
    "ls --json gs://bkt",
    "ls --json gs://bkt/d",
    "stat --json gs://bkt/d/a.txt",
    "stat -q gs://bkt/missing",
    "rm --json gs://bkt/d/a.txt",
    "rm -f gs://bkt/missing",
    "rm gs://bkt/missing",
    "cp a.txt",
    "sync -n . gs://bkt/d",
]
# The other fields are prose, or differ from run to run: only their types are compared.
STABLE_FIELDS = {"status", "source", "destination", "bytes", "error", "dry_run", "url", "type", "size", "crc32c"}


def big():
    return random.Random(0).randbytes(32 * 2**20)


def load(name, release=FIXTURES):
    return json.loads((release / name).read_text())


def put(server, path, data, generation=GENERATION, **fields):
    """Store an object under the generation that a fixture names."""
    server.advance(max(int(generation) / 1e6 - time.time(), 0))  # generations are times, and later ones must be greater
    with patch.object(server._service.store, "next_generation", return_value=int(generation)):
        server.put(path, data, **fields)


def put_texts(server):
    put(server, "bkt/plain", TEXT)
    put(server, "bkt/gzip", gzip.compress(TEXT, 0, mtime=0), contentEncoding="gzip")


def write_dated(path, data):
    path.write_bytes(data)
    os.utime(path, ns=(MTIME_NS, MTIME_NS))


def resume_name(transfer):
    return hashlib.sha256(json.dumps(transfer).encode()).hexdigest()[:32] + ".v1.jsonl"


def cache_name(server, path):
    return hashlib.sha256(f"{server.url}/{path}".encode()).hexdigest()[:32]


class Home:
    """A user's folders, in which the command runs."""

    def __init__(self, root):
        self.root = Path(root).resolve()
        self.work, self.resume = self.root / "work", self.root / "state/stitchfs/resume"
        self.work.mkdir()
        self.resume.mkdir(parents=True)

    def start(self, *args, program=None):
        program = program or Path(sys.executable).with_name("stitchfs")
        environment = {**os.environ, "HOME": str(self.root), "XDG_STATE_HOME": str(self.root / "state")}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([program, *args], cwd=self.work, env=environment, text=True, **pipes)

    def run(self, *args, **options):
        process = self.start(*args, **options)
        out, err = process.communicate(timeout=120)
        return subprocess.CompletedProcess(args, process.returncode, out, err)


def transcript(home):
    """The exit status and the JSON lines of each of `COMMANDS`, run in order."""
    write_dated(home.work / "a.txt", b"text")
    (home.work / "broken").symlink_to("nowhere")
    results = {}
    for command in COMMANDS:
        done = home.run(*command.split())
        lines = [
            {name: value if name in STABLE_FIELDS else type(value).__name__ for name, value in json.loads(line).items()}
            for line in done.stdout.splitlines()
        ]
        results[command] = {"exit": done.returncode, "lines": sorted(lines, key=lambda line: line.get("status", ""))}
    return results


def exits_when_stopped(server, home):
    server.put("bkt/long", TEXT * 200)
    exits = {}
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with home.start("tail", "-f", "gs://bkt/long") as process:
            process.stdout.readline()
            process.send_signal(signal.Signals[name])
            try:
                exits[name] = process.wait(60)
            finally:
                process.kill()
    with home.start("cat", "gs://bkt/long") as process:
        process.stdout.close()
        exits["closed pipe"] = process.wait(60)
    return exits
