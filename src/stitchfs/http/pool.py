"""libcurl's multi handle, its connections, and the handles that are kept between requests."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterable

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.libcurl import Easy, Multi
from stitchfs.http.messages import Request
from stitchfs.http.transfer import IDLE_CONNECTION_SECONDS, Transfer
from stitchfs.runtime import system

_LONGEST_WAIT = 3600.0
_FIRST_WIDTH = 32
_BRIEF_SECONDS = 0.0003
_PACE_SECONDS = 5e-6  # for each socket, about three times what it costs to try one
_SHORTEST_SLEEP = 1e-4
_LONGEST_LOCKED = 0.0005  # of brief turns in a row
_BRIEF_REQUESTS = 8  # about as many small ones as take that long


class ConnectionPool:
    """All the connections of the process: at most `size` and a few `spare`, closed when idle or suspect.

    A handshake costs as much CPU as ten small requests. So only `width` are used, until that is what holds work back.
    """

    def __init__(self) -> None:
        self.size = system.most_connections()
        self.spare = self.size // 8  # for hedges
        self.width = min(_FIRST_WIDTH, self.size)
        self.multi: Multi | None = None
        self.was_heavy = False  # whether libcurl's last turn was long
        self.locked_at = 0.0  # when this thread last took the interpreter lock
        self.contention = 0.0  # the share of recent turns after which it had to wait for a busy thread
        self._idle: dict[bool, list[Transfer]] = {False: [], True: []}  # by whether they write
        self._turned = 0.0  # when that turn began
        self._added = 0  # since then
        self._warm = False  # whether the certificates have been parsed
        self._suspect_before = -float("inf")
        self._used, self._speed = 0.0, 1.0

    def add(self, request: Request, fed: Iterable[Bytes], fresh: bool, now: float) -> Transfer:
        multi, idle = self.multi or self._open(), self._idle[writes := request.method != "GET"]
        while idle and idle[-1].settings != request.settings:
            idle.pop().easy.close()
        transfer = idle.pop() if idle else Transfer(multi, request.settings, writes=writes)
        age = now - self._suspect_before
        try:
            transfer.start(request, fed, fresh, max(int(age), 1) if age <= IDLE_CONNECTION_SECONDS else 0)
            multi.add(transfer.easy)
        except BaseException:
            transfer.easy.close()
            raise
        self._speed = request.speed
        self._added += 1
        return transfer

    def remove(self, transfer: Transfer, now: float) -> Bytes | int:
        """Returns what is left of the reply's body, or how much of the lent memory it fills."""
        assert self.multi is not None
        self.multi.remove(transfer.easy)
        rest = transfer.easy.body_size() if transfer.lent else transfer.take()
        if transfer.release():
            self._idle[transfer.writes].append(transfer)
        else:
            transfer.easy.close()
        self._used = now
        return rest

    def widen(self) -> None:
        self.width = min(2 * self.width, self.size)

    def suspect_all(self, now: float) -> None:
        """One connection has died. Whatever killed it, such as a NAT that forgot them, has likely killed the rest."""
        self._suspect_before = now

    def pace(self, active: int) -> bool:
        """Each turn tries every socket. With many of them, sleep a little, so that one turn takes several replies."""
        if due := (seconds := self._turned + active * _PACE_SECONDS - time.monotonic()) > _SHORTEST_SLEEP:
            time.sleep(seconds)
            self.locked_at = time.monotonic()
        return due

    def wait(self, seconds: float) -> int:
        """How many sockets are ready."""
        assert self.multi is not None
        ready = self.multi.wait(math.ceil(seconds * 1000))
        if seconds:
            self.locked_at = time.monotonic()
        return ready

    def work(self, ready: int, now: float) -> list[tuple[Easy, int]]:
        """Give libcurl one turn, with that many sockets ready. Returns each transfer that has ended, with its code.

        Getting the interpreter lock back from a busy thread takes 5 ms, so a turn that should be brief keeps it.
        """
        assert self.multi is not None
        brief = self._warm and not self.was_heavy and ready + self._added <= _BRIEF_REQUESTS
        unlock = not brief or now - self.locked_at > _LONGEST_LOCKED
        self._turned = now
        started, others = time.thread_time(), time.process_time() if unlock else 0
        ended = self.multi.perform(unlock=unlock)
        spent = time.thread_time() - started
        self.was_heavy, self._added, self._warm = spent > _BRIEF_SECONDS, 0, self._warm or bool(ended)
        if unlock:
            self.locked_at, others = time.monotonic(), time.process_time() - others - spent
            kept_waiting = min(self.locked_at - now - spent, others) > 0.6 * sys.getswitchinterval()
            self.contention += (kept_waiting - self.contention) / 4
        return ended

    def close_if_idle(self, now: float) -> float:
        """For when nothing is under way. Returns how soon to call it again."""
        if self.multi and (left := self._used + IDLE_CONNECTION_SECONDS / self._speed - now) > 0:
            return left
        self.close()
        return _LONGEST_WAIT

    def close(self) -> None:
        multi, self.multi, self._warm, self.width = self.multi, None, False, min(_FIRST_WIDTH, self.size)
        if multi:
            multi.close()
        for idle in self._idle.values():
            while idle:
                idle.pop().easy.close()

    def _open(self) -> Multi:
        self.multi = Multi(
            [(pycurl.M_MAXCONNECTS, self.size), (pycurl.M_MAX_TOTAL_CONNECTIONS, self.size + self.spare)]
        )
        return self.multi
