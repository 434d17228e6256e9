"""The engine's thread, and what becomes of it at a fork, in a finaliser and at exit."""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stitchfs.http.engine import Engine
from stitchfs.runtime import tasks
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.futures import Future

_LONGEST_PAUSE = 5.0  # a finaliser inside the engine may be waiting for the thread that would pause it


class EngineThread:
    """An engine, and the thread that runs it. Once Python starts no more threads, its callers run it."""

    def __init__(self) -> None:
        self.engine = Engine()
        self._thread: threading.Thread | None = None
        with suppress(RuntimeError):
            (thread := threading.Thread(target=self._run, name="stitchfs-engine", daemon=True)).start()
            self._thread = thread

    def call(self, method: Callable[..., None], *arguments: Any) -> Future[Any]:
        future = self.engine.call(method, *arguments)
        while self._thread is None and not future.done:
            with self.engine.lock:
                if not future.done:
                    self.engine.step()
        return future

    def _run(self) -> None:
        # The collector can run anybody's finaliser here. One that needs the network gets a new engine.
        tasks.before_blocking[threading.get_ident()] = self.engine.retire
        try:
            while not self.engine.retired:
                self.engine.step()
        finally:
            tasks.before_blocking.pop(threading.get_ident(), None)
            self.engine.retire()
            self.engine.close()


_current: EngineThread | None = None
_lock = threading.RLock()
_paused: list[Engine] = []


def engine_thread() -> EngineThread:
    global _current
    if sys.is_finalizing():  # pycurl runs no more callbacks
        raise ConnectionError("Python is shutting down: no request can follow the last exit hook")
    if (current := _current) is not None and not current.engine.retired:
        return current
    with _lock:
        if _current is current:
            _current = EngineThread()
        assert _current is not None
        return _current


def _pause() -> None:
    """Wait until the engine is outside libcurl: a lock of OpenSSL's that it held would stay locked in a child."""
    _lock.acquire()
    if _current and _current.engine.lock.acquire(timeout=_LONGEST_PAUSE):
        _paused.append(_current.engine)


def _resume() -> None:
    if _paused:
        _paused.pop().lock.release()
    _lock.release()


def _abandon() -> None:
    global _current
    # Freeing it, even at exit, would send a TLS goodbye down the parent's sockets.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_current))
    _current = None
    _resume()


class _StopAtExit:
    """A thread that is inside libcurl when that is unloaded would crash the exit.

    Other exit hooks, such as logging's, still need the engine. Python lets go of a hook only after the last has run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        if _current and threading.current_thread() is threading.main_thread():
            _current.engine.lock.acquire(timeout=_LONGEST_PAUSE)


on_fork(before=_pause, after_in_parent=_resume, after_in_child=_abandon)
atexit.register(_StopAtExit())
