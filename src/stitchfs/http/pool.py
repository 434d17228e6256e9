"""libcurl's multi handle, its connections, and the handles that are kept between requests."""

from __future__ import annotations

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
        self._idle: list[Transfer] = []
        self._added = 0  # since that turn
        self._warm = False  # whether the certificates have been parsed
        self._suspect_before = -float("inf")
        self._used, self._speed = 0.0, 1.0

    def add(self, request: Request, fed: Iterable[Bytes], fresh: bool, now: float) -> Transfer:
        multi, idle, writes = self.multi or self._open(), self._idle, request.method != "GET"
        for index in range(len(idle) - 1, -1, -1):
            if idle[index].settings is request.settings and idle[index].writes == writes:
                transfer = idle.pop(index)
                break
        else:
            if len(idle) > self.width:
                idle.pop(0).easy.close()
            transfer = Transfer(request.settings, writes=writes)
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

    def remove(self, transfer: Transfer, now: float) -> None:
        assert self.multi is not None
        self.multi.remove(transfer.easy)
        if transfer.release():
            self._idle.append(transfer)
        else:
            transfer.easy.close()
        self._used = now

    def widen(self) -> None:
        self.width = min(2 * self.width, self.size)

    def suspect_all(self, now: float) -> None:
        """One connection has died. Whatever killed it, such as a NAT that forgot them, has likely killed the rest."""
        self._suspect_before = now

    def work(self, ready: int) -> list[tuple[Easy, int]]:
        """Give libcurl one turn, with that many sockets ready. Returns each transfer that has ended, with its code.

        Getting the interpreter lock back from a busy thread takes 5 ms, so a turn that should be brief keeps it.
        """
        assert self.multi is not None
        unlock = self.was_heavy or not self._warm or ready + self._added > _BRIEF_REQUESTS
        started = time.thread_time()
        ended = self.multi.perform(unlock=unlock)
        self.was_heavy, self._added = time.thread_time() - started > _BRIEF_SECONDS, 0
        self._warm = self._warm or bool(ended)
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
        while self._idle:
            self._idle.pop().easy.close()

    def _open(self) -> Multi:
        self.multi = Multi(
            [(pycurl.M_MAXCONNECTS, self.size), (pycurl.M_MAX_TOTAL_CONNECTIONS, self.size + self.spare)]
        )
        return self.multi
