"""`write_behind`: the files that append to one object share an appender, whose tickets outlive them."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from stitchfs.gcs.barriers import Key, barriers
from stitchfs.ops.append import queue
from stitchfs.ops.append.appender import Appender, LogAppender
from stitchfs.ops.append.queue import queue_of
from stitchfs.ops.store import Store
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.tasks import gather
from stitchfs.runtime.threads import hand_over

MAX_BYTES = 64 * 2**20
MAX_OBJECTS = 256  # with bytes pending, each of which may hold a temporary file
_REMEMBERED = 1024  # idle objects that can be opened again with no request
_SEQUENCE = object()


class BehindAppender(LogAppender):
    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions) -> None:
        super().__init__(store, path, options)
        self.sequence = _SEQUENCE  # whatever their options, files are committed in the order in which they closed


_appenders: dict[Key, Appender] = {}  # least recently used first
_unchanged: set[Key] = set()  # nothing else in this process has touched these since their appenders looked
on_fork(after_in_child=_appenders.clear)


async def shared(new: Appender) -> Appender:
    """The appender for a file that is being opened. If the last file's will do, no request is made."""
    if known := _appenders.get(new.key):
        known.raise_failure()
        if new.key in _unchanged and known.batch_key == new.batch_key:
            return known
    await new.open()  # whose request publishes what is pending
    new.last_commit = known.last_commit if known else new.last_commit
    _appenders[new.key] = new
    _unchanged.add(new.key)
    remember(new)
    return new


def remember(appender: Appender) -> None:
    """From now on, this process's requests on the object wait for its tickets."""
    known = _appenders[appender.key] = _appenders.pop(appender.key, appender)
    barriers[known.key] = partial(_before_request, known)
    if len(_appenders) > _REMEMBERED and (idle := next((key for key in _appenders if not queue.is_busy(key)), None)):
        del _appenders[idle], barriers[idle]
        _unchanged.discard(idle)


async def publish(before: Appender) -> None:
    """Return only if all that was left for later on a writer's object is stored."""
    if before.sequence is not _SEQUENCE:
        _unchanged.discard(before.key)
    if known := _appenders.get(before.key):
        await queue_of(known).flush(known)
        known.raise_failure()  # of bytes that were given up


async def drain(store: Store) -> None:
    """Every object is tried, and then the first failure is raised."""

    async def failure_of(appender: Appender) -> Exception | None:
        try:
            await publish(appender)
        except Exception as error:
            return error
        return None

    async def drain() -> None:
        appenders = [appender for key, appender in _appenders.items() if key[0] == store.options.endpoint_url]
        if error := next(filter(None, await gather(failure_of, appenders, store.options.jobs)), None):
            raise error

    await hand_over(drain)


def is_full(appender: Appender, more: int) -> bool:
    tickets = queue.all_tickets(lambda ticket: ticket.appender.sequence is _SEQUENCE)
    objects = {ticket.appender.key for ticket in tickets} | ({appender.key} if more else set())
    return sum(ticket.data.size for ticket in tickets) + more > MAX_BYTES or len(objects) > MAX_OBJECTS


async def _before_request(appender: Appender, lists: bool) -> None:
    """It runs on the thread of the request. A listing leaves a failure for the calls on that object."""

    async def publish_quietly() -> None:
        with suppress(OSError):
            await queue_of(appender).flush(appender)

    if not lists:
        _unchanged.discard(appender.key)
    if queue.is_busy(appender.key) or appender.failure:
        await hand_over(publish_quietly if lists else partial(publish, appender))
