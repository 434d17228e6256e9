"""The protocol holds in the simulation, and the simulation finds the bug when any one guard is taken out."""

from collections import Counter
from dataclasses import replace

import pytest

from stitchfs import ConflictError
from stitchfs.ops.append.group import leader, policy, queue
from stitchfs.ops.append.group.record import Queue, Record, tail_id
from stitchfs.ops.append.group.tail import QueuedTail
from stitchfs.ops.write import commits, committing
from tests import simulation


def test_no_order_of_steps_loses_or_doubles_a_record():
    total = Counter()
    for seed in range(200):
        violations, happened = simulation.run(seed)
        assert violations == [], seed
        total += happened
    faults = ["lost reply", "killed", "overwrite", "sweep", "append_in_another_mode", "unknown", "sent again"]
    assert min(total[fault] for fault in faults) >= 20
    assert total["acknowledged"] > 5 * total["unknown"]


def test_kills_alone_hold_nobody_up_and_leave_nobody_in_doubt():
    results = [simulation.run(seed, calm=True) for seed in range(50)]
    assert [violations for violations, _ in results if violations] == []
    assert sum((happened for _, happened in results), Counter()).keys() == {"acknowledged", "killed"}


def test_a_seed_repeats():
    assert simulation.run(7) == simulation.run(7)


def no_precondition(patch):
    real, compose = leader.destination, simulation.Process.compose

    async def onto_whatever_is_live(self, to, sources, **options):
        if to.path == simulation.LOG and (live := await self.stat_if_exists(to.path)):
            sources = [live, *sources[1:]]
        return await compose(self, to, sources, **options)

    patch(leader, "destination", lambda *args: replace(real(*args), if_generation=None, if_metageneration=None))
    patch(simulation.Process, "compose", onto_whatever_is_live)
    patch(committing, "verify", lambda store, result, *_: _just(result))


async def _just(value):
    return value


def record_has_only_the_last_batch(patch):
    real = policy.batch

    def batch(*args):
        whole = real(*args)
        return replace(whole, record=Record(whole.record.queue, dict.fromkeys(map(tail_id, whole.tails), 2 * 10**9)))

    patch(policy, "batch", batch)


def listing_stops_at_one_page(patch):
    async def list_queue(store, prefix, page=None):
        return (await store.bucket(prefix).list_page(prefix, {})).items

    patch(queue, "list_queue", list_queue)


def enqueue_is_a_plain_upload(patch):
    def commit(self, data):
        try:
            return self.process.world.write(self.to, data)
        except ConflictError:
            return self.process.world.info(self.to.path.key)

    patch(simulation.Session, "commit", commit)


def queue_outlives_an_overwrite(patch):
    real = Queue.key_prefix
    patch(Queue, "key_prefix", lambda self, *args: real(replace(self, origin=0), *args))


def gone_counts_as_merged(patch):
    real = QueuedTail.merge

    async def merge(self):
        try:
            return await real(self)
        except OSError as error:
            if "deleted from it" not in str(error):
                raise
            return self._base

    patch(QueuedTail, "merge", merge)


def group_commits_are_not_marked(patch):
    patch(commits, "is_group", lambda commit: False)


@pytest.mark.parametrize(
    ("mistake", "violation"),
    [
        (no_precondition, "doubled"),
        (record_has_only_the_last_batch, "doubled"),
        (listing_stops_at_one_page, "doubled"),
        (enqueue_is_a_plain_upload, "doubled"),
        (queue_outlives_an_overwrite, "doubled"),
        (gone_counts_as_merged, "lost"),
        (group_commits_are_not_marked, "doubled"),
    ],
)
def test_each_guard_is_needed(monkeypatch, mistake, violation):
    mistake(monkeypatch.setattr)
    assert any(found.startswith(violation) for seed in range(500) for found in simulation.run(seed)[0])
