"""A connection inside libcurl, and how it shares the process with other threads and with forks."""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import termios
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

import pycurl

from stitchfs.http.retry import Clock
from stitchfs.runtime.forking import ForkAware

_Events = list[tuple[int, int]]

TICK_MS = 50
_QUIET_SECONDS = 0.1  # after which the send queues are worth a look
_TURN_WAIT_SECONDS = 0.25
_FORK_WAIT_SECONDS = 5.0
_POLL_FOR = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}


class Connection:
    """A multi handle, which is where libcurl keeps sockets and parsed certificates between requests."""

    def __init__(self) -> None:
        self.multi = pycurl.CurlMulti()
        self.busy = 0
        self.working = threading.RLock()  # held while libcurl runs without the GIL
        self._poller = poller = select.poll()
        self._sockets = sockets = dict[int, int]()  # what to poll each for

        def watch(event: int, socket: int, *_: object) -> None:
            if event in _POLL_FOR:
                poller.register(socket, _POLL_FOR[event])
                sockets[socket] = _POLL_FOR[event]
            elif socket in sockets:
                poller.unregister(socket)
                del sockets[socket]

        self.multi.setopt(pycurl.M_SOCKETFUNCTION, watch)
        with _forking:
            _connections[id(self)] = self

    def add(self, easy: pycurl.Curl) -> None:
        self.busy += 1
        with self.working:
            self.multi.add_handle(easy)

    def remove(self, easy: pycurl.Curl) -> None:
        with self.working:
            self.multi.remove_handle(easy)
            easy.close()
        self.busy -= 1

    def pump(self, *, receiving: bool, tick_ms: int = TICK_MS) -> tuple[bool, int]:
        """Let libcurl work for at most a tick. Returns whether a socket stirred, and transfers left."""
        due = self.multi.timeout()
        events = self._poller.poll(tick_ms if due < 0 else min(due, tick_ms)) if due or self._sockets else []
        if events and receiving:
            return True, _turns.take(self._work, events)
        return bool(events), self._work(events)

    async def stirring(self) -> None:
        """Wait as `pump` does, on the running event loop."""
        import asyncio  # the command starts faster without it

        loop, due = asyncio.get_running_loop(), self.multi.timeout()
        stirred = asyncio.Event()
        with ExitStack() as watches:
            watches.callback(loop.call_later((TICK_MS if due < 0 else min(due, TICK_MS)) / 1000, stirred.set).cancel)
            for socket, wanted in self._sockets.items():
                if wanted & select.POLLIN:
                    loop.add_reader(socket, stirred.set)
                    watches.callback(loop.remove_reader, socket)
                if wanted & select.POLLOUT:
                    loop.add_writer(socket, stirred.set)
                    watches.callback(loop.remove_writer, socket)
            await stirred.wait()

    def unsent(self) -> list[bytes]:
        """The kernel's send queues. They drain unseen while a slow upload ends, and that is progress."""
        queues = []
        for socket in self._sockets:
            with suppress(OSError):  # libcurl's wake-up descriptor is among them, and is no socket
                queues.append(fcntl.ioctl(socket, termios.TIOCOUTQ, bytes(4)))
        return queues

    def _work(self, events: _Events) -> int:
        with self.working:
            for socket, _ in events or [(pycurl.SOCKET_TIMEOUT, 0)]:
                _, running = self.multi.socket_action(socket, 0)
        return running


class Stillness:
    """For how long nothing has moved on a connection."""

    def __init__(self, connection: Connection, clock: Clock) -> None:
        self._connection = connection
        self._clock = clock
        self._since = clock.now()
        self._unsent: list[bytes] | None = None

    @property
    def seconds(self) -> float:
        return self._clock.now() - self._since

    def measure(self, stirred: bool) -> float:
        unsent = self._connection.unsent() if not stirred and self.seconds >= _QUIET_SECONDS else None
        if stirred or (None not in (unsent, self._unsent) and unsent != self._unsent):
            self._since = self._clock.now()
        self._unsent = unsent
        return self.seconds


class _Turns(ForkAware):
    """Lets one thread at a time take in what has arrived.

    libcurl asks for the GIL again at every header line and every 16 KiB. Threads that do so side by side
    spend more on handing it to each other than on the bytes. Nothing but speed depends on this.
    """

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def take(self, work: Callable[[_Events], int], events: _Events) -> int:
        lock = self._lock
        try:
            if not lock.acquire(timeout=_TURN_WAIT_SECONDS) and lock is self._lock:
                self._renew()  # its holder is stuck, in a finaliser or by the exit
            return work(events)
        finally:
            with suppress(RuntimeError):  # it was not acquired
                lock.release()


_turns = _Turns()
_connections: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_forking = threading.RLock()
_paused: dict[int, tuple[list[Connection], ExitStack]] = {}  # by forking thread


def _pause_for_fork() -> None:
    """Wait until no thread is inside libcurl: a lock of OpenSSL's that it held would stay locked in the child."""
    connections, locks = _paused[threading.get_ident()] = list[Connection](), ExitStack()
    locks.enter_context(_forking)
    # Held here, since `forking`'s hook drops the child's idle lists before ours runs.
    connections += [connection for ref in _connections.valuerefs() if (connection := ref())]
    deadline = time.monotonic() + _FORK_WAIT_SECONDS  # a finaliser in there may be waiting for this thread
    for connection in connections:
        if connection.working.acquire(timeout=max(deadline - time.monotonic(), 0)):
            locks.callback(connection.working.release)


def _resume_after_fork() -> None:
    _paused.pop(threading.get_ident())[1].close()


def _abandon_inherited_connections() -> None:
    # Freeing one, even at exit, would send a TLS goodbye down the parent's socket.
    for connection in _paused[threading.get_ident()][0]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
    _connections.clear()
    _resume_after_fork()


os.register_at_fork(
    before=_pause_for_fork, after_in_parent=_resume_after_fork, after_in_child=_abandon_inherited_connections
)
