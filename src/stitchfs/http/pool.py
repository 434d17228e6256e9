"""libcurl's multi handle and its sockets."""

from __future__ import annotations

import errno
import selectors
import socket
import time
from contextlib import suppress

import pycurl

from stitchfs.http.messages import Request
from stitchfs.http.transfer import IDLE_CONNECTION_SECONDS, Transfer
from stitchfs.runtime import system

_EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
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
        self._multi: pycurl.CurlMulti | None = None  # which also keeps the parsed certificates
        self._selector = system.Selector()
        self._watched: set[int] = set()
        self._suspect_before = -float("inf")
        self._used, self._speed = 0.0, 1.0
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ)

    def add(self, request: Request, body: bytes | None, *, fresh: bool) -> Transfer:
        transfer, self._speed = Transfer(request, body), request.speed
        if fresh:
            transfer.easy.setopt(pycurl.FRESH_CONNECT, True)
        if (seconds := time.monotonic() - self._suspect_before) <= IDLE_CONNECTION_SECONDS:
            transfer.easy.setopt(pycurl.MAXLIFETIME_CONN, max(int(seconds), 1))
        (self._multi or self._open()).add_handle(transfer.easy)
        return transfer

    def remove(self, transfer: Transfer) -> None:
        assert self._multi is not None
        self._multi.remove_handle(transfer.easy)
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

    def wait(self, seconds: float) -> list[int]:
        """The sockets that are ready."""
        due = self._multi.timeout() if self._multi else -1
        ready = [key.fd for key, _ in self._selector.select(seconds if due < 0 else min(seconds, due / 1000))]
        if self._alarm.fileno() in ready:
            ready.remove(self._alarm.fileno())
            self._alarm.recv(4096)
        return ready

    def work(self, ready: list[int]) -> list[tuple[pycurl.Curl, int, str]]:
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
        while self._watched:
            self._selector.unregister(self._watched.pop())

    def _watch(self, event: int, descriptor: int, *_: object) -> None:
        if descriptor in self._watched:
            self._watched.remove(descriptor)
            self._selector.unregister(descriptor)
        if event in _EVENTS:
            self._watched.add(descriptor)
            self._selector.register(descriptor, _EVENTS[event])
