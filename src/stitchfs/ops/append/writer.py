"""An open file's side of the queue: what it has written since its last flush, and how that is handed over.

The caller's thread only appends to `_inbox`, and submits a step for the background thread. Each is one atomic action,
so an interrupt leaves a write whole or absent, and a flush either made or still to make. All else is the background's.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from stitchfs.crc32c import Bytes
from stitchfs.errors import failure
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.append import last_try, write_behind
from stitchfs.ops.append.appender import Appender
from stitchfs.ops.append.queue import LARGEST_COPY, close_data, queue_of
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations
from stitchfs.ops.write.spool import Spool
from stitchfs.ops.write.upload import Upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.budget import Account
from stitchfs.runtime.futures import Cancelled
from stitchfs.runtime.tasks import Lock, Work
from stitchfs.runtime.threads import can_wait, hand_over, in_background, in_deferred_call, in_thread

_LEAST_ROOM = 256 * 1024
_WORTH_KEEPING = 64 * 1024  # smaller writes are joined
_OVERHEAD = 48  # of one write in the inbox
_LONGEST_INBOX = 256  # past which a flush waits for the background thread to catch up


async def append(store: Store, path: ObjectPath, options: WriteOptions, data: Payload) -> None:
    """Add bytes to the end of an object, and wait for their commit."""

    async def commit() -> None:
        await write_behind.publish(appender)
        ticket = (queue := queue_of(appender)).put(appender, data)
        try:
            await queue.wait([ticket])
        finally:
            await queue.withdraw([ticket])

    appender = Appender(store, path, options)
    await store.client.prepare()  # whose commit it can share depends on who it signs in as
    if data.size <= LARGEST_COPY or not can_wait():  # a shared commit goes on even if this call is interrupted
        data = Payload([b"".join(data.chunks())])
    await hand_over(commit)


class Writer:
    """Writes go to a draft. A flush puts the draft in the object's queue, as one ticket."""

    def __init__(self, appender: Appender, draft: Spool | Upload, start: int = 0) -> None:
        self.appender = appender
        self.start = start  # where in the object the file's first byte is expected
        self._draft = draft
        self._inbox: deque[bytes | object] = deque()  # writes, and a mark where each step was asked for
        self._room = _LEAST_ROOM  # for more in the inbox. It is only a guide, so a race or an interrupt does no harm
        self._account = Account()
        self._lock = Lock()  # of the draft
        self._incomplete = False  # a write failed part-way

    @classmethod
    async def open(cls, store: Store, path: ObjectPath, options: WriteOptions, *, appending: bool) -> Writer:
        appender = Appender(store, path, options, replaces=not appending)
        appender.keeps_stream = True
        if appending:
            await appender.open()
            return cls(appender, Spool(), appender.info.size if appender.info else 0)
        to = destinations.plan(path, options)
        if options.if_generation_match == 0:
            with suppress(PermissionError):  # a role that can only create finds out at the commit
                if await store.bucket(path).stat_if_exists(path):
                    raise committing.conflict(to)
        return cls(appender, Upload(store, to, options.parallel_uploads))

    @property
    def info(self) -> ObjectInfo | None:
        return self.appender.info

    def offer(self, data: Bytes) -> bool:
        """Take a write if that needs no wait. Otherwise it is for `write`."""
        if (room := self._room - len(data) - _OVERHEAD) < 0 or self.appender.failure:
            return False
        self._room = room
        self._inbox.append(bytes(data))
        return True

    async def write(self, data: Bytes) -> None:
        self.appender.raise_failure()
        if can_wait():
            await self._step(self._write, data)
        else:
            self._inbox.append(bytes(data))

    def set_fields(self, fields: Json) -> bool:
        """Put these over the new object's fields. Returns False if it is too late, or the object is not new."""
        appender, draft = self.appender, self._draft
        if not isinstance(draft, Upload) or draft.route:
            return False
        options = replace(appender.options, fields={**appender.options.fields, **fields})
        appender.options, draft.to = options, destinations.plan(appender.path, options)
        return True

    async def flush(self, interval: float) -> None:
        """Publish and wait, or with an `interval` leave that to the background."""
        if in_deferred_call():  # publishing a record about a publication would never end, so it goes with the next
            return
        self.appender.raise_failure()
        if interval:
            last_try.prepare()
        if interval and self._may_leave_flush() and not last_try.has_begun():
            self._inbox.append(mark := object())
            in_background(self._publish_later, mark, interval)
        else:
            await self._step(self._publish, interval or None, False)

    async def sync(self) -> None:
        self.appender.raise_failure()
        await self._step(self._publish, None, True)

    async def close(self) -> None:
        """Publish the rest, and let go of everything even if that fails. After an interrupt it can be called again."""
        await self._step(self._close)

    async def discard(self) -> None:
        """Drop the draft, and what failed to publish. What a flush left to the background still goes."""
        await self._step(self._discard)

    def _may_leave_flush(self) -> bool:
        """Beside a busy thread, even a short wait for the background thread takes milliseconds."""
        return len(self._inbox) < _LONGEST_INBOX and isinstance(
            self._draft, Spool
        )  # `set_fields` needs an upload still

    def _step(self, step: Callable[..., Work[None]], *arguments: Any) -> Work[None]:
        self._inbox.append(mark := object())
        return hand_over(step, mark, *arguments)

    # The rest runs on the background thread.

    async def _write(self, mark: object, data: Bytes) -> None:
        async with self._lock:
            self._take_writes(mark)
            if isinstance(draft := self._draft, Upload):
                await self._upload(draft, data)
            elif len(data) > LARGEST_COPY:
                await in_thread(draft.write, data)
            else:
                draft.write(data)
            self._room = max(_LEAST_ROOM, min(draft.size, LARGEST_COPY, self._account.limit // 4))
            self._account.hold(self._room - _LEAST_ROOM)

    async def _upload(self, upload: Upload, data: Bytes) -> None:
        # Only `bytes` is sure not to change later. Other memory is copied a piece at a time, as there is room.
        step = len(data) if type(data) is bytes else LARGEST_COPY
        for at in range(0, len(data), step or 1):
            try:
                await upload.write(bytes(data[at : at + step]))
            except (Exception, Cancelled) as error:
                # Otherwise a `close` in a `finally` would publish a file with a part missing.
                self._incomplete |= isinstance(error, Exception) or at + step < len(data)
                raise

    async def _publish(self, mark: object, interval: float | None, create: bool) -> None:
        async with self._lock:
            self._take_writes(mark)
            await self._seal(interval, create)
        if interval is None:
            await write_behind.publish(self.appender)
            await queue_of(self.appender).flush(self.appender)
        elif last_try.has_begun():
            await queue_of(self.appender).finish(self.appender)

    async def _publish_later(self, mark: object, interval: float) -> None:
        try:
            await self._publish(mark, interval, False)
        except Exception as error:  # such as a full disk. The bytes stay in the draft
            self.appender.failure = error

    async def _seal(self, interval: float | None, create: bool) -> None:
        """Put the draft in the queue. With `create`, even an empty one goes if the object does not exist yet."""
        appender, draft, queue = self.appender, self._draft, queue_of(self.appender)
        if self._incomplete:
            raise failure(OSError, appender.path, "An earlier write failed, so the file is not published")
        if draft.size or (create and not (appender.info or queue.tickets(appender))):
            if interval is not None and isinstance(draft, Spool) and draft.size <= LARGEST_COPY:
                queue.extend(appender, b"".join(draft.payload().chunks()), interval)
                draft.close()
            else:
                queue.put(appender, draft)
            self._draft = Spool()
        if interval is not None:
            queue.schedule(appender, interval)
        self._room = _LEAST_ROOM
        self._account.hold(0)

    async def _close(self, mark: object) -> None:
        try:
            await self._publish(mark, None, True)
        except Exception:
            await self._release()
            raise
        await self._release()

    async def _discard(self, mark: object) -> None:
        try:
            await self._drop_draft()  # which comes after any flush that is still to be made
            await queue_of(self.appender).finish(self.appender)
        finally:
            await self._release()

    async def _release(self) -> None:
        await self._drop_draft()
        self.appender.keeps_stream = False  # a commit that it leads for others may open one yet
        await (queue := queue_of(self.appender)).withdraw(queue.tickets(self.appender))
        self.appender.close_stream()

    async def _drop_draft(self) -> None:
        async with self._lock:
            self._inbox.clear()
            self._account.hold(0)
            draft, self._draft = self._draft, Spool()
            await close_data(draft)

    def _take_writes(self, mark: object) -> None:
        """Move the writes that came before a step from the inbox to the draft."""
        writes = []
        while self._inbox and (item := self._inbox.popleft()) is not mark:
            if isinstance(item, bytes):
                writes.append(item)
        for small, run in groupby(writes, lambda data: len(data) < _WORTH_KEEPING):
            for data in [b"".join(run)] if small else run:
                self._draft.keep(data)


class BehindWriter(Writer):
    """A file under `write_behind`, which leaves its bytes in the queue when it closes."""

    @classmethod
    async def open(cls, store: Store, path: ObjectPath, options: WriteOptions, *, appending: bool) -> Writer:
        last_try.prepare()
        await store.client.prepare()
        writer = cls(write_behind.BehindAppender(store, path, options), Spool())
        await hand_over(writer._join)
        return writer

    def _may_leave_flush(self) -> bool:
        return False  # this process's next request must find the bytes in the queue

    async def _join(self) -> None:
        appender = self.appender = await write_behind.shared(self.appender)
        pending = sum(ticket.data.size for ticket in queue_of(appender).tickets(appender))
        self.start = pending + (appender.info.size if appender.info else 0)

    async def _seal(self, interval: float | None, create: bool) -> None:
        appender = self.appender
        if full := self._draft.size and write_behind.is_full(appender, self._draft.size):
            await write_behind.publish(appender)  # if this fails, no more is taken
        await super()._seal(interval or appender.store.options.write_behind, create)
        write_behind.remember(appender)
        appender.store.forget(appender.path)
        if full and write_behind.is_full(appender, 0):
            with suppress(OSError):  # the bytes are taken, and the background will try again
                await write_behind.publish(appender)

    async def _close(self, mark: object) -> None:
        try:
            await self._publish(mark, self.appender.store.options.write_behind, True)
        except Exception:
            await self._drop_draft()
            raise

    async def _discard(self, mark: object) -> None:
        await self._drop_draft()
