"""Waiting for sockets. The set changes with every request, and unlike epoll, poll needs no system call for that."""

import select
import sys

if sys.platform == "win32":
    READ, WRITE = 1, 2

    class Poll:
        """As much of `select.poll` as we use."""

        def __init__(self) -> None:
            self._sockets: dict[int, int] = {}
            self.register, self.unregister = self._sockets.__setitem__, self._sockets.__delitem__

        def poll(self, milliseconds: float) -> list[tuple[int, int]]:
            reading, writing = ([each for each, on in self._sockets.items() if on & kind] for kind in (READ, WRITE))
            ready = set().union(*select.select(reading, writing, writing, milliseconds / 1000))
            return [(descriptor, self._sockets[descriptor]) for descriptor in ready]

else:
    READ, WRITE, Poll = select.POLLIN, select.POLLOUT, select.poll
