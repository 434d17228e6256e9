"""The group protocol's own code, run against a bucket in memory, with every step in an order that a seed chooses.

    python -m tests.simulation [FIRST_SEED [COUNT]]

A request takes effect at one moment and is answered at another, and either can be very late. Replies are lost, writers
are killed, and meanwhile the object is overwritten, deleted and appended to, and its queue is swept.
"""

import heapq
import itertools
import random
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from unittest import mock

from stitchfs import ConflictError, UnknownOutcomeError, crc32c
from stitchfs.gcs.bucket import Page
from stitchfs.gcs.resources import Attempts, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.append.group import policy, tail
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits
from stitchfs.options import Options, WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Future
from stitchfs.runtime.tasks import Scheduler

LOG = ObjectPath("bkt", "log")
OPTIONS = Options(token="anon", endpoint_url="http://127.0.0.1:1")


class World:
    """The objects, the time, and what is yet to happen."""

    def __init__(self, seed, calm):
        self.rng = rng = random.Random(seed)
        self.time, self.events, self.serial = 1e9, [], itertools.count(1)
        self.objects = {}  # by key: the resource and the bytes
        self.replaced = []  # what the log held each time that it was overwritten or deleted
        self.happened = Counter()
        self.loss = 0 if calm else rng.choice([0.02, 0.1, 0.25])
        self.lateness = 0 if calm else rng.choice([0, 0.03, 0.1])
        self.page_size = rng.choice([2, 1000])
        self.source_deletion = rng.choice(["at once", "later", "never"])

    def after(self, seconds, action):
        heapq.heappush(self.events, (self.time + seconds, next(self.serial), action))

    def delay(self):
        return self.rng.uniform(0, 25 if self.rng.random() < self.lateness else 0.1)

    def info(self, key, generation=None):
        if key not in self.objects or generation not in (None, self.objects[key][0].generation):
            raise FileNotFoundError(key)
        return self.objects[key][0]

    def put(self, key, data, fields):
        now = datetime.fromtimestamp(self.time, UTC).isoformat()
        resource = {"name": key, "generation": next(self.serial), "metageneration": 1, "size": len(data)}
        resource |= {"crc32c": crc32c.encode(crc32c.extend(0, data)), "timeCreated": now, "updated": now}
        self.objects[key] = ObjectInfo("bkt", {**fields, **resource}), data
        return self.info(key)

    def write(self, to, data):
        live, _ = self.objects.get(to.path.key, (None, None))
        if to.if_generation not in (None, live.generation if live else 0):
            raise ConflictError(to.path.key)
        if to.if_metageneration not in (None, live and live.metageneration):
            raise ConflictError(to.path.key)
        return self.put(to.path.key, data, to.fields)

    def delete(self, key, generation=None):
        with suppress(FileNotFoundError):
            del self.objects[self.info(key, generation).key]

    def overwrite(self):
        self.replaced.append(self.objects.pop(LOG.key, (None, b""))[1])
        self.after(self.rng.choice([0, 1]), lambda: LOG.key in self.objects or self.put(LOG.key, b"", {}))

    def append_in_another_mode(self):
        """As every release does: the metadata is carried along, and the commit list is signed."""
        if LOG.key in self.objects:
            live, data = self.objects[LOG.key]
            self.put(LOG.key, data, {"metadata": commits.recorded(live.metadata, live.generation, commits.new_id())})

    def strip_the_record(self):
        if LOG.key in self.objects:
            live, data = self.objects[LOG.key]
            if "stitchfs-queue" in live.metadata:
                metadata = {"stitchfs-commits": live.metadata["stitchfs-commits"]}
                resource = {**live.resource, "metadata": metadata, "metageneration": live.metageneration + 1}
                self.objects[LOG.key] = ObjectInfo("bkt", resource), data

    def sweep(self):
        for key in list(self.objects):
            if key != LOG.key:
                self.after(self.delay(), partial(self.delete, key))


class Process(Store):
    """One writer's store, bucket and clock."""

    def __init__(self, world):
        super().__init__(OPTIONS)
        self.world, self.killed, self.client.clock = world, False, self

    def bucket(self, path):
        return self

    def now(self):
        return self.world.time

    async def sleep(self, seconds):
        woken = Future()
        self.world.after(seconds, lambda: self.killed or woken.finish())
        await woken

    async def request(self, effect, attempts=None):
        """It is sent again if no reply comes, and the first copy may still arrive, even after the second."""
        world, attempts = self.world, attempts or Attempts()

        def arrive(reply):
            try:
                outcome = effect(), None
            except OSError as error:
                outcome = None, error
            world.after(world.delay(), lambda: self.killed or reply.finish(*outcome))

        while world.rng.random() < world.loss:
            world.happened["lost reply"] += 1
            world.after(world.rng.choice([0, world.rng.uniform(0, 10)]), partial(arrive, Future()))
            attempts.record(0)
            await self.sleep(world.delay())
            if world.rng.random() < 0.1:
                raise TimeoutError
        world.after(world.delay(), partial(arrive, reply := Future()))
        return await reply

    async def stat_if_exists(self, path):
        with suppress(FileNotFoundError):
            return await self.request(lambda: self.world.info(path.key))

    async def list_page(self, prefix, query):
        def page():
            keys = sorted(
                key for key in self.world.objects if key.startswith(prefix.key) and key > query.get("pageToken", "")
            )
            first = keys[: self.world.page_size]
            return Page([*map(self.world.info, first)], [], first[-1] if first != keys else None)

        return await self.request(page)

    async def open_session(self, to):
        return await self.request(lambda: Session(self, to))

    async def compose(self, to, sources, *, delete_sources, live_only):
        world = self.world

        def compose():
            data = b"".join(world.objects[world.info(each.key, each.generation).key][1] for each in sources)
            result = world.write(to, data)
            for each in sources if delete_sources else ():
                if world.source_deletion == "at once":
                    world.delete(each.key, each.generation)
                elif world.source_deletion == "later":
                    world.after(world.delay(), partial(world.delete, each.key, each.generation))
            return result

        return await self.request(compose, to.attempts)

    async def delete(self, deletions):
        return [
            await self.request(partial(self.world.delete, each.path.key, each.path.generation)) for each in deletions
        ]


class Session:
    def __init__(self, process, to):
        self.process, self.to, self.result, self.cancelled = process, to, None, False

    def commit(self, data):
        if not (self.result or self.cancelled):
            self.result = self.process.world.write(self.to, data)
        return self.result

    async def finish(self, payload, start, crc):
        return await self.process.request(partial(self.commit, b"".join(payload.chunks())), self.to.attempts)

    async def cancel(self):
        with suppress(OSError):
            await self.process.request(lambda: setattr(self, "cancelled", True))


async def append(process, record):
    """As `CommitLoop` drives a tail, for a caller that tries again after some failures."""
    rng, base = process.world.rng, None
    while True:
        while not base:
            with suppress(TimeoutError):
                base = await process.stat_if_exists(LOG)
        options = WriteOptions.parse(OPTIONS, {"keep_versions": rng.random() < 0.2})
        queued = tail.QueuedTail(process, options, base, Payload([record + b"\n"]), fresh=rng.random() < 0.5)
        try:
            while True:
                try:
                    if await queued.merge():
                        return "acknowledged"
                    break
                except UnknownOutcomeError:
                    if rng.random() < 0.5:
                        return "unknown"
                except TimeoutError:
                    if rng.random() < 0.5:
                        return "failed"
        finally:
            if not process.killed:
                await queued.remove()
        process.world.happened["sent again"] += 1
        base = None


def run(seed, calm=False, kills=True):
    """Every way in which the log differs from what its writers were told, and a count of what happened."""
    world, scheduler, told = World(seed, calm), Scheduler(), {}
    rng = world.rng

    async def write(process, name):
        for number in range(4):
            await process.sleep(rng.uniform(0, 2))
            told[record := b"%d %d" % (name, number)] = "killed"
            told[record] = await append(process, record)

    def disturb(action):
        world.happened[action.__name__] += 1
        action()

    world.put(LOG.key, b"", {})
    processes = [Process(world) for _ in range(rng.randint(2, 7))]
    for process in processes[2:] if kills else ():
        if rng.random() < 0.4:
            world.after(rng.uniform(0, 8), partial(setattr, process, "killed", True))
    for action in () if calm else (world.overwrite, world.sweep, world.append_in_another_mode, world.strip_the_record):
        for _ in range(rng.choice([0, 0, 1, 4])):
            world.after(rng.uniform(0, rng.choice([1, 15])), partial(disturb, action))
    with (
        mock.patch.object(tail, "jitter", rng.uniform),
        mock.patch.object(commits, "new_id", side_effect=lambda: rng.randbytes(6).hex()),
        mock.patch.object(policy, "_LARGEST_RECORD", 5400 if calm else rng.choice([120, 5400])),
        mock.patch("stitchfs.ops.write.temporaries.logger"),
    ):
        tasks = [scheduler.start(write(process, name)) for name, process in enumerate(processes)]
        while world.events and world.time < 1e9 + 5000:
            world.time, _, action = heapq.heappop(world.events)
            action()
            while not scheduler._ready.empty():
                scheduler.run_ready()
    violations = check([*world.replaced, world.objects[LOG.key][1]], told)
    for process, task in zip(processes, tasks, strict=True):
        if task.done:
            task.result()
        violations += ["stuck"] * (not task.done and not process.killed)
        process.killed = True
    for task in list(scheduler.tasks):
        task._context.run(task._work.close)
    return violations, world.happened + Counter(told.values())


def check(logs, told):
    lines = b"".join(logs).splitlines()
    found = Counter(lines)
    violations = [f"doubled: {record}" for record, count in found.items() if count > 1]
    violations += [f"lost: {record}" for record, word in told.items() if word == "acknowledged" and not found[record]]
    violations += [
        f"failed, yet there: {record}" for record, word in told.items() if word == "failed" and found[record]
    ]
    acknowledged = [line.split() for line in lines if told[line] == "acknowledged"]
    in_order = sorted(acknowledged, key=lambda line: line[0]) == sorted(acknowledged)
    return violations + ["out of order"] * (not in_order)


def main(first=0, count=5000):
    total = Counter()
    for seed in range(first, first + count):
        violations, happened = run(seed)
        total += happened
        if violations:
            return f"seed {seed}: {violations}"
    print(f"seeds {first} to {first + count - 1}, no violations:", dict(total))
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
