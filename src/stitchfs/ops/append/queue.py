"""The append queue of one object: the bytes that this process has yet to commit to it, in order.

Every way of appending puts bytes in it and gets a ticket. They differ only in whether they wait for the ticket, and in
how soon it is due. Tickets that are waiting together share a commit, which only saves requests: it is the commit's
precondition that keeps writers apart. Everything here runs on the background thread, so nothing needs a lock.
"""

from __future__ import annotations

import errno
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from stitchfs.errors import copy_error, failure
from stitchfs.gcs import barriers
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.append.appender import Appender
from stitchfs.ops.append.commit_loop import CommitLoop
from stitchfs.ops.write import committing
from stitchfs.ops.write.spool import Spool
from stitchfs.ops.write.upload import Upload
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.futures import Cancelled, Future, Task, shield, shielded
from stitchfs.runtime.tasks import gather
from stitchfs.runtime.threads import call_later, in_background

LARGEST_COPY = 8 * 2**20
_PAUSE_AFTER_FAILURE = 1.0
_LONGEST_WAIT = 3.0  # for a commit that could have taken a ticket along. After that it may be stuck, and is overtaken
_QUIET_SECONDS = 0.05  # with no new ticket, before a commit that others may yet join
_LONGEST_GATHERING = 0.5
_PLANNING_PAUSE = 2e-5  # for each ticket. Planning goes through them all, so a long queue does it less often


@dataclass(eq=False, slots=True)
class Ticket:
    """One run of a writer's bytes, which lands whole and once.

    An `Upload` replaces the object, as a file in mode `w` first does. A `Payload` is the caller's own memory.
    """

    appender: Appender
    data: Spool | Payload | Upload
    batch_key: object  # tickets with equal keys can share a commit
    interval: float | None = None  # set if it is to be committed even when nobody waits
    not_before: float = 0.0  # after a failure
    records: int = 0  # for a writer that counts them
    waiters: set[object] = field(default_factory=set)
    batch: _Batch | None = None
    outcome: Future[Exception | None] = field(default_factory=Future)  # of its next or current commit

    @property
    def due(self) -> float:
        if self.waiters or self.interval is None:
            return 0 if self.waiters else math.inf
        return max(self.not_before, self.appender.last_commit + self.appender.pause(self.interval))


@dataclass(eq=False, slots=True)
class _Batch:
    """The tickets of one commit. After a failure they stay together only if the commit may have been made."""

    tickets: list[Ticket]
    loop: CommitLoop
    left: set[Ticket]  # those that are still in the queue
    task: Task[None] | None = None  # while it runs
    started: float = 0.0


class AppendQueue:
    def __init__(self, key: barriers.Key) -> None:
        self._key = key
        self._tickets: dict[Ticket, None] = {}  # oldest first
        self._clean_ups: set[Task[None]] = set()
        self._next_plan = math.inf
        self._last_plan = self._last_arrival = 0.0
        self._last_shared = -math.inf  # when a commit last ended that several writers were in, or were waiting behind
        self._plan_soon()  # which forgets this queue if nothing is put in it

    def put(self, appender: Appender, data: Spool | Payload | Upload) -> Ticket:
        """Unless it is scheduled, the ticket is committed only while someone waits for it."""
        alone = isinstance(data, Upload) or (isinstance(data, Payload) and data.size > LARGEST_COPY)
        ticket = Ticket(appender, data, object() if alone else appender.batch_key)
        self._tickets[ticket] = None
        self._last_arrival = time.monotonic()
        return ticket

    def extend(self, appender: Appender, data: bytes, interval: float, records: int = 0) -> None:
        """Put and schedule. The bytes join the writer's last ticket if that is yet to be tried, to save memory."""
        ticket = tickets[-1] if (tickets := self.tickets(appender)) else None
        is_open = ticket and ticket.appender is appender and ticket.interval is not None and not ticket.batch
        if ticket and is_open and isinstance(ticket.data, Spool):
            ticket.data.write(data)
        else:
            (spool := Spool()).write(data)
            ticket = self.put(appender, spool)
        ticket.records += records
        self.schedule(appender, interval)

    def schedule(self, appender: Appender, interval: float) -> None:
        """Have all the writer's tickets committed with nobody waiting, `interval` after its last commit."""
        for ticket in self.tickets(appender):
            if ticket.interval is None or interval < ticket.interval:
                ticket.interval = interval
                self._plan_at(ticket.due)

    def tickets(self, appender: Appender | None = None) -> list[Ticket]:
        """Those that a writer's next bytes must follow."""
        return [ticket for ticket in self._tickets if appender is None or ticket.appender.sequence is appender.sequence]

    async def wait(self, tickets: list[Ticket]) -> None:
        """Commit them now. After a failure or a cancellation they stay in the queue, and can be waited for again."""
        outcomes, waiter = [ticket.outcome for ticket in tickets], object()
        for ticket in tickets:
            ticket.waiters.add(waiter)
        self._plan_soon()
        try:
            for outcome in outcomes:
                if error := await shield(outcome):
                    raise copy_error(error)
        finally:
            for ticket in tickets:
                ticket.waiters.discard(waiter)
            await self._stop_unwanted(tickets)

    async def flush(self, appender: Appender) -> None:
        """Wait for all of a writer's tickets."""
        await self.wait(self.tickets(appender))

    async def withdraw(self, tickets: list[Ticket]) -> None:
        """Drop those that are not committed, and clean up. Bytes that are on their way with others' may still land."""
        if left := self._left(tickets):
            self._remove(left, failure(OSError, left[0].appender.path, "The file was discarded", errno.ECANCELED))
        await self._stop_unwanted(tickets)
        await self.wait_for_clean_ups()

    async def wait_for_clean_ups(self) -> None:
        for clean_up in list(self._clean_ups):
            with shielded():
                await clean_up

    async def finish(self, appender: Appender | None = None) -> None:
        """A last try for what nobody waits for. What fails is reported to its writer as lost, and dropped."""

        async def finish(tickets: list[Ticket]) -> None:
            try:
                await self.wait(tickets)
            except Exception as error:
                self._give_up(self._left(tickets), error)

        sequences: dict[object, list[Ticket]] = {}
        for ticket in self.tickets(appender):
            if ticket.interval is not None:
                sequences.setdefault(ticket.appender.sequence, []).append(ticket)
        await gather(finish, list(sequences.values()), len(sequences))
        await self.wait_for_clean_ups()

    def _left(self, tickets: list[Ticket]) -> list[Ticket]:
        return [ticket for ticket in tickets if ticket in self._tickets]

    def _plan_soon(self) -> None:
        self._plan_at(0)

    def _plan_at(self, moment: float) -> None:
        """Have `_start_batches` run by then. Calls that come together cost one run."""
        moment = max(moment, self._last_plan + len(self._tickets) * _PLANNING_PAUSE)
        if moment < self._next_plan:
            self._next_plan = moment
            call_later(moment - time.monotonic(), partial(self._start_batches, moment))

    def _start_batches(self, moment: float) -> None:
        if moment != self._next_plan:  # an earlier run has taken this one's place
            return
        self._next_plan, self._last_plan = math.inf, time.monotonic()
        if not (self._tickets or self._clean_ups) and _queues.get(self._key) is self:
            del _queues[self._key]
        for tickets in self._groups():
            if (start := self._start_time(tickets)) > time.monotonic():
                self._plan_at(start)
                continue
            batch = tickets[0].batch or _Batch(tickets, CommitLoop(tickets[0].appender), set(tickets))
            batch.task, batch.started = in_background(self._commit, batch), time.monotonic()
            for ticket in tickets:
                ticket.batch = batch

    def _groups(self) -> list[list[Ticket]]:
        """The tickets that could each make a commit now. None passes an earlier one of its own writer."""
        groups: list[list[Ticket]] = []
        places: dict[object, list[Ticket] | None] = {}  # where each writer's tickets have gone so far
        for ticket in self._tickets:
            group = next((group for group in groups if _belong_together(group[0], ticket)), [])
            ready = not ticket.batch.task if ticket.batch else _is_wanted(ticket)
            if ready and places.setdefault(ticket.appender.sequence, group) is group:
                groups += [] if group else [group]
                group.append(ticket)
            else:
                places[ticket.appender.sequence] = None
        return groups

    def _start_time(self, tickets: list[Ticket]) -> float:
        first = tickets[0]
        due = min(ticket.due for ticket in tickets)
        # Whoever just misses a commit waits a second for the next, and the last one's writers may be on their way back.
        quiet = min(max(self._last_arrival, self._last_shared) + _QUIET_SECONDS, self._last_shared + _LONGEST_GATHERING)
        ahead = [
            batch.started + _LONGEST_WAIT / first.appender.store.client.clock.speed
            for batch in _batches(self._tickets)
            if batch.task and batch.tickets[0].batch_key == first.batch_key
        ]
        return max(due, quiet, *ahead)

    async def _commit(self, batch: _Batch) -> None:
        barriers.pass_through()
        tickets, leader = self._left(batch.tickets), batch.loop.appender
        leader.stale |= any(ticket.appender is not leader for ticket in tickets)  # it has probably been overtaken
        try:
            info = await _send(batch.loop, tickets)
        except Cancelled:  # nobody wanted it. Whoever has come since gets a new try
            batch.task = None
        except Exception as error:
            batch.task = None
            self._failed(self._left(tickets), error)
        else:
            batch.task = None
            for appender in dict.fromkeys(ticket.appender for ticket in tickets):
                appender.committed(info, batch.loop.counter)
                if appender is not leader:  # whose stream has fenced the others
                    appender.close_stream()
            self._remove(self._left(tickets))
        if not leader.keeps_stream:
            leader.close_stream()
        self._release(batch)
        waiting = [ticket for ticket in self._tickets if ticket.waiters]
        if any(len({ticket.appender for ticket in some}) > 1 for some in (tickets, waiting)):
            self._last_shared = time.monotonic()
        self._plan_soon()

    def _failed(self, tickets: list[Ticket], error: Exception) -> None:
        for ticket in tickets:
            pause = ticket.appender.pause(max(ticket.interval or 0, _PAUSE_AFTER_FAILURE))
            ticket.not_before = time.monotonic() + pause
            ticket.appender.failed(error, unawaited=ticket.interval is not None and not ticket.waiters)
        if tickets and tickets[0].appender.is_log and committing.is_unknowable(error):
            self._give_up(tickets, error)  # sent again it might be there twice, and kept it would hold up the rest
            return
        for ticket in tickets:
            outcome, ticket.outcome, ticket.waiters = ticket.outcome, Future(), set()
            outcome.finish(error)

    def _give_up(self, tickets: list[Ticket], error: Exception) -> None:
        for appender in dict.fromkeys(ticket.appender for ticket in tickets):
            own = [ticket for ticket in tickets if ticket.appender is appender]
            appender.lost(sum(ticket.records for ticket in own), sum(ticket.data.size for ticket in own), error)
        self._remove(tickets, error)

    def _remove(self, tickets: list[Ticket], error: Exception | None = None) -> None:
        for ticket in tickets:
            del self._tickets[ticket]
            ticket.outcome.finish(error)
            if ticket.batch:
                ticket.batch.left.remove(ticket)
        for batch in _batches(tickets):
            self._release(batch)
        self._clean_up(None, [ticket for ticket in tickets if not ticket.batch])
        self._plan_soon()

    def _release(self, batch: _Batch) -> None:
        """End a batch, unless it is running, or may have been committed and still matters to someone."""
        if batch.tickets and not batch.task and not (batch.left and batch.loop.in_doubt):
            self._clean_up(batch.loop, [ticket for ticket in batch.tickets if ticket not in batch.left])
            batch.tickets = []
            for ticket in batch.left:
                ticket.batch = None

    def _clean_up(self, loop: CommitLoop | None, tickets: list[Ticket]) -> None:
        """Temporary objects go off the critical path, but a file waits for that as it closes."""

        async def clean_up() -> None:
            try:
                if loop:
                    await loop.close()
                for ticket in tickets:
                    await close_data(ticket.data)
            finally:
                self._clean_ups.discard(task)
                self._plan_soon()

        tickets = [ticket for ticket in tickets if not isinstance(ticket.data, Payload)]  # which has nothing to close
        if loop or tickets:
            self._clean_ups.add(task := in_background(clean_up))

    async def _stop_unwanted(self, tickets: Iterable[Ticket]) -> None:
        """Cancel the commits that nobody wants any more, and wait until they have let go of their bytes."""
        for batch in _batches(tickets):
            if (task := batch.task) and not any(map(_is_wanted, batch.left)):
                task.cancel()
                with shielded(), suppress(Cancelled):
                    await task


async def close_data(data: Spool | Payload | Upload) -> None:
    if isinstance(data, Upload):
        await data.close()
    elif isinstance(data, Spool):
        data.close()


async def _send(loop: CommitLoop, tickets: list[Ticket]) -> ObjectInfo:
    if not tickets:  # they were withdrawn before it began
        raise Cancelled
    if isinstance(upload := tickets[0].data, Upload):
        return await loop.replace(upload)
    payloads = [data.payload() if isinstance(data := ticket.data, Spool) else data for ticket in tickets]
    return await loop.append(Payload(piece for each in payloads if isinstance(each, Payload) for piece in each.pieces))


def _batches(tickets: Iterable[Ticket]) -> set[_Batch]:
    return {ticket.batch for ticket in tickets if ticket.batch}


def _is_wanted(ticket: Ticket) -> bool:
    return bool(ticket.waiters) or ticket.interval is not None


def _belong_together(first: Ticket, ticket: Ticket) -> bool:
    return first.batch is ticket.batch and (first.batch is not None or first.batch_key == ticket.batch_key)


_queues: dict[barriers.Key, AppendQueue] = {}
on_fork(after_in_child=_queues.clear)  # the parent commits what it had queued


def queue_of(appender: Appender) -> AppendQueue:
    """An idle queue is forgotten, so ask again after any `await`."""
    return _queues.get(appender.key) or _queues.setdefault(appender.key, AppendQueue(appender.key))


def is_busy(key: barriers.Key) -> bool:
    """Any thread may ask."""
    return key in _queues


def all_tickets(chosen: Callable[[Ticket], object]) -> list[Ticket]:
    return [ticket for queue in _queues.values() for ticket in queue.tickets() if chosen(ticket)]


async def finish_all() -> None:
    await gather(AppendQueue.finish, list(_queues.values()), len(_queues))
