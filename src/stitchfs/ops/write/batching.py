"""Appends of this process that wait for one object go in one commit, in arrival order.

A caller that finds nobody ahead commits on its own thread. Those that come meanwhile wait, and a thread commits
copies of their bytes, so that no caller's interruption touches another's. A queue only saves requests: batches are
guarded as any other writer's commits are.
"""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from itertools import accumulate
from operator import attrgetter

from stitchfs.errors import ChecksumError
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.write.appender import Appender
from stitchfs.ops.write.commit_loop import CommitLoop
from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Cancelled, Future, check_cancelled
from stitchfs.runtime.tasks import block_on, spawn

_LARGEST_SHARE = 4 * 2**20
_LARGEST_BATCH = 16 * 2**20
_LONGEST_WAIT = 3.0  # for one commit ahead. It may be stuck, or be waiting for us, as it is for a finaliser
_LULL = 0.05
_LONGEST_GATHERING = 0.5

# Filesystems may differ in these and still share. `WriteOptions` has those that matter to a write.
_NO_MATTER = ("read_cache", "stat_cache", "cache_dir", "block_size", "batch_size", "max_decoded_size", "concurrency")
_NO_MATTER_HERE = ("append_mode", "parallel_uploads", "keep_versions", "flush_interval", "write_behind", "unclosed")
_settings = attrgetter(
    *(each.name for each in fields(Options) if not each.name.startswith(_NO_MATTER + _NO_MATTER_HERE))
)


def can_share(appender: Appender, data: Payload) -> bool:
    """A condition on the object is one caller's own."""
    return 0 < data.size <= _LARGEST_SHARE and appender.own is None and appender.required is None


def _terms(appender: Appender) -> object:
    """What must be equal for one caller's requests to stand for another's."""
    client, settings = appender.store.client, _settings(appender.store.options)
    # The same options find other credentials once the environment or a key file has changed.
    found = client.identity.credentials
    account = type(found), getattr(found, "service_account_email", None), getattr(found, "refresh_token", None)
    return appender.options, settings, client.timeout, client.url, client.identity.project, account, client.keys


class Waiter:
    """One publication's place in a queue."""

    def __init__(self, appender: Appender, data: Payload, loop: CommitLoop) -> None:
        self.appender = appender
        self.loop: CommitLoop | None = loop  # the caller's own, until it is closed
        self.data = b"".join(data.chunks())
        self.terms = _terms(appender)
        self.queue: _Queue | None = None
        self.taken = False
        self.outcome: Future[ObjectInfo | None] = Future()  # `None`: the caller is to commit alone

    def withdraw(self) -> bool:
        """False if it is too late: the bytes are in a batch that is under way, or has been committed."""
        _queues.leave(self)
        return not self.taken or self.outcome.error is not None


@dataclass(eq=False)
class _Queue:
    path: ObjectPath
    terms: object
    holder: object  # stands for the commit under way
    waiting: list[Waiter] = field(default_factory=list)


class _Queues(ForkAware):
    def _renew(self) -> None:
        self._lock = threading.RLock()  # re-entrant: a finaliser may append at any allocation
        self._queues: dict[ObjectPath, list[_Queue]] = {}

    def join(self, waiter: Waiter) -> None:
        path, new = waiter.appender.path, _Queue(waiter.appender.path, waiter.terms, waiter)
        with self._lock:
            queues = self._queues.setdefault(path, [])
            queue = waiter.queue = next((queue for queue in queues if queue.terms == waiter.terms), new)
            if queue is new:
                queues.append(queue)
                waiter.outcome.finish(None)
            else:
                queue.waiting.append(waiter)

    def leave(self, waiter: Waiter) -> None:
        if queue := waiter.queue:
            with self._lock, suppress(ValueError):
                queue.waiting.remove(waiter)
            self.pass_on(queue, waiter)

    def pass_on(self, queue: _Queue, holder: object) -> None:
        """If `holder` still has the queue, a new thread serves those who wait."""
        with self._lock:
            if queue.holder is not holder:
                return
            if not queue.waiting:
                self._end(queue)
                return
            queue.holder = holder = object()
            try:
                threading.Thread(target=self._serve, args=(queue, holder), name="stitchfs-append", daemon=True).start()
            except RuntimeError:  # Python starts no threads while it shuts down
                self._end(queue)

    def _serve(self, queue: _Queue, holder: object) -> None:
        crowded = len(queue.waiting) > 1
        while True:
            if crowded:
                _wait_for_a_lull(queue)
            with self._lock:
                if queue.holder is not holder:
                    return
                if not queue.waiting:
                    self._end(queue)
                    return
                count = sum(size <= _LARGEST_BATCH for size in accumulate(len(each.data) for each in queue.waiting))
                batch, queue.waiting[:count] = queue.waiting[:count], []
                for waiter in batch:
                    waiter.taken = True
                queue.holder = holder = object()
            _commit(batch)
            crowded = len(batch) > 1

    def _end(self, queue: _Queue) -> None:
        queue.holder, queues = None, self._queues.get(queue.path, [])
        if queue in queues:  # unless it is the parent's
            queues.remove(queue)
        if not queues:
            self._queues.pop(queue.path, None)
        while queue.waiting:
            queue.waiting.pop().outcome.finish(None)


_queues = _Queues()


def _wait_for_a_lull(queue: _Queue) -> None:
    """Whoever just misses a batch waits a second for the next, and those of the last batch may be on their way back."""
    for _ in range(round(_LONGEST_GATHERING / _LULL)):
        before = len(queue.waiting)
        time.sleep(_LULL)
        if len(queue.waiting) <= before:
            return


@contextmanager
def waiting(waiter: Waiter) -> Iterator[ObjectInfo | None]:
    """The generation that holds the waiter's bytes, or else `None`, and the block is to commit them."""
    try:
        if not waiter.taken:
            _queues.join(waiter)
        if not waiter.outcome.done:
            block_on(_wait(waiter))
        yield waiter.outcome.result()
    finally:
        _queues.leave(waiter)


async def _wait(waiter: Waiter) -> None:
    while not waiter.outcome.done and (queue := waiter.queue):
        ahead = queue.holder
        await _wait_at_most(waiter, _LONGEST_WAIT)
        if not waiter.taken:
            _queues.pass_on(queue, ahead)


async def _wait_at_most(waiter: Waiter, seconds: float) -> None:
    """Without awaiting the outcome itself, which a cancelled caller must leave to be given."""
    timer = spawn(waiter.appender.store.client.clock.sleep(seconds))
    waiter.outcome.add_done_callback(lambda _: timer.cancel())
    with suppress(Cancelled):
        await timer
    check_cancelled()


def _commit(batch: list[Waiter]) -> None:
    """A failure ends the batch. A caller that tries again does so with its own bytes, and none of the others'."""
    first, info, error = batch[0].appender, None, None
    appender = Appender(first.store, first.path, first.options)
    loop = CommitLoop(appender, Payload(waiter.data for waiter in batch))
    try:
        appender.look()
        appender.fresh = True
        info = loop.run()
    except BaseException as failed:
        error = failed
    try:
        for own in filter(None, (waiter.loop for waiter in batch)):
            if error:
                own.inherit(loop, refused=isinstance(error, OSError) and not isinstance(error, ChecksumError))
            else:
                own.strategy = loop.strategy
        with closing(appender):
            loop.close()
    finally:
        for waiter in batch:
            waiter.appender.store.forget(first.path)
            waiter.outcome.finish(info, copy.copy(error))
