"""The processes of the torture run. Each works until it is ended, and notes what it does in a file of its own.

A record is noted as `sent` before it goes, `promised` once it is left for later, and `acknowledged` once it is stored.
One is `refused` if other writers won every race for it, as they do once a rewrite takes longer than their commits.
`appender` also runs on earlier releases, so it uses only what those have.
"""

import itertools
import json
import logging
import os
import random
import signal
import sys
import threading
import time
import zlib
from contextlib import suppress

import stitchfs
from stitchfs import ConflictError, UnknownOutcomeError

LOG, PARTS, ARCHIVE, COUNTER, CONSUMER = (f"bkt/{name}" for name in ("log", "parts", "archive", "counter", "consumer"))
IDENTICAL = "the same in every writer"


class Interrupt(KeyboardInterrupt):
    pass


def outcome_of(error):
    return "unknown" if isinstance(error, UnknownOutcomeError) else "refused"


class Job:
    def __init__(self, name, notes, mode, threads):
        self.name, self.mode, self.threads = name, mode, threads
        self._notes = os.open(notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))

    def connect(self, **options):
        fs = stitchfs.GCSFileSystem(skip_instance_cache=True, timeout=1200, append_mode=self.mode, **options)
        with suppress(AttributeError):  # the first release has its clock elsewhere
            fs._store.client.clock.speed = 10
        return fs

    def note(self, kind, way, *records):
        os.write(self._notes, "".join(f"{kind} {way} {record}\n" for record in records).encode())

    def records(self, writer):
        rng = random.Random(name := f"{self.name}.{writer}")
        for number in itertools.count():
            yield IDENTICAL if rng.random() < 0.2 else f"{name} {number} {'x' * rng.randrange(20)}."

    def start(self, work, *arguments):
        threading.Thread(target=work, args=arguments, daemon=True).start()

    def waiting(self, fs, writer, path=LOG):
        """Flushes of an open file, and now and then `fs.append`."""
        file = None
        for record in self.records(writer):
            self.note("sent", self.mode, record)
            try:
                if random.random() < 0.1:
                    fs.append(path, f"{record}\n".encode())
                else:
                    file = file or fs.open(path, "a")
                    print(record, file=file, flush=True)
                self.note("acknowledged", self.mode, record)
            except (ConflictError, UnknownOutcomeError) as error:
                self.note(outcome_of(error), self.mode, record)
                file = file and file.discard()

    def not_waiting(self, way, put, flush):
        """`flush` says whether all that was put is stored."""
        records = self.records(way)
        while True:
            some = list(itertools.islice(records, random.randint(1, 4 * self.threads)))
            self.note("sent", way, *some)
            try:
                for record in some:
                    put(record)
                    self.note("promised", way, record)
                self.note("acknowledged" if flush() else "unknown", way, *some)
            except (ConflictError, UnknownOutcomeError):  # these stay in the queue, whatever the failure
                self.note("unknown", way, *some)

    def logged(self):
        handler, logger = stitchfs.LogHandler(LOG, fs=self.connect()), logging.Logger("torture")
        logger.addHandler(handler)

        def flush():
            before = dropped[0]
            handler.flush()
            dropped[0] = handler.dropped
            return dropped[0] == before and not handler._log._failing

        dropped = [0]
        self.not_waiting("LogHandler", logger.warning, flush)

    def behind(self):
        def put(record):
            with fs.open(LOG, "a") as file:
                print(record, file=file)

        fs = self.connect(write_behind=1)
        self.not_waiting("write_behind", put, lambda: fs.drain() or True)

    def interrupted(self, fs):
        """On the main thread: each `sync` is interrupted at a random moment, and is made again."""

        def interrupt(*_):
            if armed:
                raise Interrupt

        armed, file = False, None
        signal.signal(signal.SIGALRM, interrupt)
        for record in self.records("interrupted"):
            self.note("sent", "interrupted", record)
            try:
                file = file or fs.open(LOG, "a")
                file.write(f"{record}\n")
                try:
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5, -0.5))
                    file.sync()
                    armed = False
                except Interrupt:
                    armed = False
                    self.note("interrupt", "interrupted", record)
                    file.sync()
                self.note("acknowledged", "interrupted", record)
            except (ConflictError, UnknownOutcomeError) as error:
                armed = False
                self.note(outcome_of(error), "interrupted", record)
                file = file and file.discard()


def appender(job):
    fs = job.connect()
    for thread in range(job.threads):
        job.start(job.waiting, fs, thread)
    threading.Event().wait()


def control(job):
    """A client with preconditions alone, which sends its bytes again after every refusal."""
    from stitchfs.ops.write import outcome

    outcome.decide = lambda *_: outcome.Outcome.NOT_YET
    job.mode = "compose"  # the service may recognise a resent upload, but never a compose
    appender(job)


def writer(job):
    """Every way of appending at once."""
    from stitchfs.ops.append import queue

    queue._LONGEST_WAIT *= 10  # the clock is faster, but the machine is not
    fs = job.connect()
    for thread in range(job.threads):
        job.start(job.waiting, fs, thread)
    job.start(job.logged)
    job.start(job.behind)
    job.interrupted(fs)


def compactor(job):
    """Threads append to parts, while the main one merges those into the archive."""
    fs = job.connect()
    for part in range(3):
        job.start(job.waiting, fs, part, f"{PARTS}/{part}")
    while True:
        with suppress(UnknownOutcomeError, FileNotFoundError):
            if parts := fs.find(PARTS):
                fs.merge(ARCHIVE, [ARCHIVE, *parts], delete_sources=True)
                job.note("compaction", "-", "-")
        time.sleep(0.1)


def counter(job):
    fs = job.connect()
    for _ in itertools.count():
        job.note("update-sent", "-", "-")
        with suppress(UnknownOutcomeError):
            fs.update(COUNTER, lambda old: b"%d" % (int(old or 0) + 1))
            job.note("update-acknowledged", "-", "-")


def consume(fs):
    """Take in some new lines, and store the result together with the cursor. Returns that state."""

    def advance(stored):
        state = json.loads(stored or '{"cursor": null, "lines": 0, "crc": 0}')
        with fs.open(LOG, follow=True, cursor=state["cursor"]) as file:
            end = file.size  # or a busy log would never end
            while file.tell() < end:
                line = file.readline()
                state |= {"lines": state["lines"] + 1, "crc": zlib.crc32(line, state["crc"])}
            return json.dumps(state | {"cursor": file.cursor}).encode()

    return json.loads(fs.update(CONSUMER, advance))


def consumer(job):
    fs = job.connect()
    while True:
        with suppress(UnknownOutcomeError, stitchfs.ChecksumError):  # a handle reports a flipped bit
            consume(fs)
            job.note("consumed", "-", "-")
        time.sleep(0.1)


if __name__ == "__main__":
    role, name, notes, mode, threads = sys.argv[1:]
    globals()[role](Job(name, notes, mode, int(threads)))
