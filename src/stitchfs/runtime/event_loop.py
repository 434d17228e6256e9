"""Running our coroutines under asyncio."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from typing import Any, TypeVar

from stitchfs.runtime.tasks import Scheduler, Work

_Result = TypeVar("_Result")

_local = threading.local()  # a thread runs one event loop at a time


class _LoopScheduler(Scheduler):
    """Runs its coroutines in callbacks of an event loop. Wake-ups that come together cost the loop one."""

    is_shared = True

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        self._called = threading.Lock()  # held from asking for a callback until it begins

    def wake(self, task: Any) -> None:
        super().wake(task)
        if self._called.acquire(blocking=False):
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        self._called.release()
        try:
            self.run_ready()
        finally:
            if not self._ready.empty():
                self.wake(None)


async def on_event_loop(work: Work[_Result]) -> _Result:
    """Cancelling this stops the work's requests and whatever it has not begun, and waits for its clean-up."""
    loop = asyncio.get_running_loop()
    scheduler: _LoopScheduler | None = getattr(_local, "scheduler", None)
    if scheduler is None or scheduler.loop is not loop:
        scheduler = _local.scheduler = _LoopScheduler(loop)
    task = scheduler.start(work)

    def ended() -> asyncio.Future[None]:
        waiter = loop.create_future()
        task.add_done_callback(lambda _: None if waiter.done() else waiter.set_result(None))
        return waiter

    try:
        await ended()
    except asyncio.CancelledError:
        task.cancel()
        await ended()
        raise
    return task.take()
