"""A narrow, unreliable network on loopback: a TCP proxy in front of the local server."""

import asyncio
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

# Loopback's own buffers hold megabytes, and a sender would take those for bytes that have left.
_BUFFER = 32 * 2**10
_SEGMENT = 8 * 2**10
_CATCH_UP = 0.05  # seconds of lag that the link may make up, so that late timers do not lower its rate


@dataclass(eq=False)
class _Connection:
    client: socket.socket
    task: asyncio.Task
    silent: bool = False
    used_while_silent: bool = False
    reset: bool = False


class Link:
    """Carries connections from `url` to the server. They all share `bandwidth`, in bytes a second, by turns.

    `sent` and `received` count the client's bytes, headers included. `opened`, `open` and `most_open` count its
    connections.
    """

    def __init__(self, server_url):
        self.bandwidth = None
        self.sent = self.received = self.opened = self.most_open = 0
        self._server = ("127.0.0.1", urlsplit(server_url).port)
        self._connections = set()
        self._silenced = []
        self._triggers = []
        self._free_at = 0.0
        self._replies_flow = asyncio.Event()
        self._replies_flow.set()

    def __enter__(self):
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
        with suppress(OSError):  # the client's send buffer is sized by this, where a listener may set it
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(4096)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._loop.add_reader(self._listener, self._accept)
        self._thread = threading.Thread(target=self._loop.run_forever, name="link", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._call(lambda: self._loop.remove_reader(self._listener))
        self._listener.close()
        self.reset()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open(self):
        return len(self._connections)

    @property
    def silent_ones_tried(self):
        """How many connections the client wrote to after they had gone silent."""
        return sum(connection.used_while_silent for connection in self._silenced)

    def wait_for(self, total):
        """Return once this many bytes have passed, in either direction."""
        passed = threading.Event()
        self._call(lambda: self._triggers.append((total, passed)))
        assert self.sent + self.received >= total or passed.wait(60), "the bytes never came"

    def reset(self):
        """Reset every open connection. Returns how many there were."""

        async def reset():
            await asyncio.sleep(0)  # a task that is cancelled before it starts would not close its socket
            doomed = list(self._connections)
            for connection in doomed:
                connection.reset = True
                connection.task.cancel()
            await asyncio.gather(*(connection.task for connection in doomed), return_exceptions=True)
            return len(doomed)

        return asyncio.run_coroutine_threadsafe(reset(), self._loop).result()

    def silence(self):
        """Have every open connection lose all that it is given, for good, as when a NAT forgets it. New ones work."""

        def silence():
            self._silenced += self._connections
            for connection in self._connections:
                connection.silent = True
            return self.open

        return self._call(silence)

    @contextmanager
    def holding_replies(self):
        self._call(self._replies_flow.clear)
        try:
            yield
        finally:
            self._call(self._replies_flow.set)

    def _call(self, function):
        async def call():
            return function()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def _accept(self):
        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection = _Connection(self._listener.accept()[0], None)
                connection.task = self._loop.create_task(self._carry(connection))
                self._connections.add(connection)
                self.opened += 1
                self.most_open = max(self.most_open, self.open)

    async def _carry(self, connection):
        with connection.client as client, socket.socket() as server:
            pumps = []
            try:
                for end in (client, server):
                    end.setblocking(False)
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self._loop.sock_connect(server, self._server)
                pumps = [
                    asyncio.create_task(self._pump(connection, *ends)) for ends in [(client, server), (server, client)]
                ]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                if connection.silent:  # not even the server's goodbye gets through
                    await pumps[0]
            finally:
                for pump in pumps:
                    pump.cancel()
                try:
                    await asyncio.gather(*pumps, return_exceptions=True)
                finally:
                    self._connections.remove(connection)
                    if connection.reset:
                        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def _pump(self, connection, source, sink):
        outbound = source is connection.client
        with suppress(OSError):
            while data := await self._loop.sock_recv(source, _BUFFER if self.bandwidth else 2**20):
                if not outbound:
                    await self._replies_flow.wait()
                if connection.silent:
                    connection.used_while_silent |= outbound
                    continue
                await self._take_turn(len(data))
                self._count(len(data), outbound)
                await self._loop.sock_sendall(sink, data)

    async def _take_turn(self, size):
        now = time.monotonic()
        if bandwidth := self.bandwidth:
            self._free_at = max(self._free_at, now - _CATCH_UP) + size / bandwidth
        await asyncio.sleep(self._free_at - now if bandwidth else 0)

    def _count(self, size, outbound):
        if outbound:
            self.sent += size
        else:
            self.received += size
        for total, passed in self._triggers:
            if self.sent + self.received >= total:
                passed.set()
