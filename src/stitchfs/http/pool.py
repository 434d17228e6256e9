"""libcurl's multi handle and its sockets."""

from __future__ import annotations

import errno
import socket
import time
from collections.abc import Collection
from contextlib import suppress

import pycurl

from stitchfs.http.messages import Request
from stitchfs.http.transfer import IDLE_CONNECTION_SECONDS, Transfer
from stitchfs.runtime import polling, system

_EVENTS = {
    pycurl.POLL_IN: polling.READ,
    pycurl.POLL_OUT: polling.WRITE,
    pycurl.POLL_INOUT: polling.READ | polling.WRITE,
}
_LONGEST_WAIT = 3600.0
_FIRST_WIDTH = 32


class ConnectionPool:
    """All the connections of the process: at most `size` and a few `spare`, closed when idle or suspect.

    A handshake costs as much CPU as ten small requests. So only `width` are used, until that is what holds work back.
    """

    def __init__(self) -> None:
        self.size = system.most_connections()
        self.spare = self.size // 8  # for hedges
        self.width = min(_FIRST_WIDTH, self.size)
        self.moved: set[pycurl.Curl] = set()  # the handles whose buffers have changed; the engine empties it
        self._multi: pycurl.CurlMulti | None = None  # which also keeps the parsed certificates
        self._handles: list[pycurl.Curl] = []  # set up for a GET, which takes as long as sending one
        self._settings: object = None  # of those handles
        self._suspect_before = -float("inf")
        self._used, self._speed = 0.0, 1.0
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._poll = polling.Poll()
        self._poll.register(self._alarm.fileno(), polling.READ)

    def add(self, request: Request, body: bytes | None, *, fresh: bool) -> Transfer:
        if request.settings is not self._settings:
            self._settings, self._handles = request.settings, []
        easy = self._handles.pop() if self._handles and request.method == "GET" else None
        transfer, self._speed = Transfer(request, body, easy, self.moved), request.speed
        seconds = time.monotonic() - self._suspect_before
        transfer.easy.setopt(pycurl.FRESH_CONNECT, fresh)
        transfer.easy.setopt(pycurl.MAXLIFETIME_CONN, max(int(seconds), 1) if seconds <= IDLE_CONNECTION_SECONDS else 0)
        (self._multi or self._open()).add_handle(transfer.easy)
        return transfer

    def remove(self, transfer: Transfer) -> None:
        assert self._multi is not None
        self._multi.remove_handle(transfer.easy)
        if transfer.request.settings is self._settings and transfer.release():
            self._handles.append(transfer.easy)
        else:
            transfer.easy.close()
        self._used = time.monotonic()

    def widen(self) -> None:
        self.width = min(2 * self.width, self.size)

    def suspect_all(self) -> None:
        """One connection has died. Whatever killed it, such as a NAT that forgot them, has likely killed the rest."""
        self._suspect_before = time.monotonic()

    def wake(self) -> None:
        """End `wait`, from any thread."""
        with suppress(OSError):  # it is full of wake-ups already, or closed
            self._bell.send(b"!")

    def wait(self, seconds: float) -> Collection[int]:
        """The sockets that are ready."""
        due = self._multi.timeout() if self._multi else -1
        ready = dict(self._poll.poll(seconds * 1000 if due < 0 else min(seconds * 1000, due)))
        if ready.pop(self._alarm.fileno(), None):
            self._alarm.recv(4096)
        return ready

    def work(self, ready: Collection[int]) -> list[tuple[pycurl.Curl, int, str]]:
        """Let libcurl use those sockets. Gives each transfer that has ended, with libcurl's code and message."""
        if (multi := self._multi) is None:
            return []
        for descriptor in ready:
            multi.socket_action(descriptor, 0)
        if not multi.timeout():
            multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = multi.info_read()
        return [*((easy, 0, "") for easy in succeeded), *failed]

    def close_if_idle(self, now: float) -> float:
        """For when nothing is under way. Returns how soon to call it again."""
        if self._multi and (left := self._used + IDLE_CONNECTION_SECONDS / self._speed - now) > 0:
            return left
        self._close_connections()
        return _LONGEST_WAIT

    def close(self) -> None:
        self._close_connections()
        self._alarm.close()
        self._bell.close()

    def _open(self) -> pycurl.CurlMulti:
        try:
            self._multi = multi = pycurl.CurlMulti()
        except pycurl.error:
            raise OSError(errno.EMFILE, "Too many open files") from None
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        multi.setopt(pycurl.M_MAXCONNECTS, self.size)
        multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, self.size + self.spare)
        return multi

    def _close_connections(self) -> None:
        if self._multi:
            self._multi.close()
        self._multi, self.width = None, min(_FIRST_WIDTH, self.size)
        self._poll = polling.Poll()
        self._poll.register(self._alarm.fileno(), polling.READ)
        self._handles.clear()

    def _watch(self, event: int, descriptor: int, _multi: object, _data: object) -> None:
        self._poll.register(descriptor, _EVENTS.get(event, 0))
        if event not in _EVENTS:
            self._poll.unregister(descriptor)
