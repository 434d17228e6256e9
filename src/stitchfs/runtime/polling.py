"""Waiting for sockets. The set changes with every request, so nothing is kept between waits."""

import select
import sys
from collections.abc import Mapping

READ, WRITE = 1, 2

if sys.platform == "win32":

    def ready(sockets: Mapping[int, int], seconds: float) -> list[int]:
        """Those that can do what they are mapped to, or have failed."""
        reading, writing = ([each for each, wanted in sockets.items() if wanted & kind] for kind in (READ, WRITE))
        return list(set().union(*select.select(reading, writing, writing, seconds)))

else:
    _EVENTS = {READ: select.POLLIN, WRITE: select.POLLOUT, READ | WRITE: select.POLLIN | select.POLLOUT}

    def ready(sockets: Mapping[int, int], seconds: float) -> list[int]:
        """Those that can do what they are mapped to, or have failed."""
        poll = select.poll()
        for descriptor, wanted in sockets.items():
            poll.register(descriptor, _EVENTS[wanted])
        return [descriptor for descriptor, _ in poll.poll(seconds * 1000)]
