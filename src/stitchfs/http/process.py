"""The engine's thread, and what becomes of it at a fork, in a finaliser and at exit."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from stitchfs.http.engine import Engine
from stitchfs.http.libcurl import running_unlocked
from stitchfs.runtime import tasks
from stitchfs.runtime.exiting import after_exit_hooks
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.futures import Future
from stitchfs.runtime.threads import start_thread, threads_are_green

_LONGEST_PAUSE = 5.0  # a finaliser inside the engine may be waiting for the thread that would pause it
_TURN_SECONDS = 0.01


class EngineThread:
    """An engine, and the thread that runs it. Once Python starts no more threads, its callers run it."""

    def __init__(self) -> None:
        self.engine = Engine()
        self._starters: set[int] = set()
        self._claims: dict[str, int] = {}
        self._stepping = threading.Lock()  # held by whoever runs the engine

    def call(self, method: Callable[..., None], *arguments: Any) -> Future[Any]:
        future = self.engine.call(method, *arguments)
        # Until a thread runs the engine, each caller starts one: it may be a finaliser on the thread that was to.
        while not (self._claims or future.done or (me := threading.get_ident()) in self._starters):
            if start_thread("stitchfs-engine", self._run):
                self._starters.add(me)
            elif self._stepping.acquire(timeout=_TURN_SECONDS):
                self._step_as_caller()
        return future

    def _run(self) -> None:
        me = threading.get_ident()
        # The collector can run anybody's finaliser here. One that needs the network gets a new engine.
        tasks.before_blocking[me] = lambda: self.engine.retire() if self._claims.get("thread") == me else None
        try:
            if self._claims.setdefault("thread", me) == me and self._stepping.acquire(blocking=not self.engine.retired):
                self._step_until_retired()
        finally:
            tasks.before_blocking.pop(me, None)

    def _step_until_retired(self) -> None:
        self.engine.green = threads_are_green()
        try:
            while not self.engine.retired:
                self.engine.step()
        finally:
            self.engine.retire()
            self.engine.close()

    def _step_as_caller(self) -> None:
        try:
            self.engine.step()
        except BaseException:  # an interrupt has left the step half done
            self.engine.retire()
            raise
        finally:
            self._stepping.release()


# The last is the one in use. Callers that race to add the next agree on it, as `setdefault` is one step.
_threads: dict[int, EngineThread] = {}


def engine_thread() -> EngineThread:
    if sys.is_finalizing():  # Python has stopped the engine's thread for good
        raise ConnectionError("Python is shutting down: no request can follow the last exit hook")
    thread = _threads.get((count := len(_threads)) - 1)
    return thread if thread and not thread.engine.retired else _threads.setdefault(count, EngineThread())


def _abandon() -> None:
    """Collecting the parent's engine would run the clean-up of the coroutines that wait for it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_threads.copy()))
    _threads.clear()


# A lock of OpenSSL's that the engine held would stay locked in a child. No Python runs here, so no interrupt can come.
_pause = partial(running_unlocked.acquire, timeout=_LONGEST_PAUSE)


def _stop() -> None:
    """A thread that is inside libcurl when that is unloaded would crash the exit. Exit hooks still need the engine."""
    if threading.current_thread() is threading.main_thread():
        _pause()


on_fork(before=_pause, after_in_parent=running_unlocked.release, after_in_child=running_unlocked.release)
on_fork(after_in_child=_abandon)
after_exit_hooks(_stop, last=True)
