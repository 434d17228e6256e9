"""One libcurl multi handle, driven by the thread that calls it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable

import pycurl

_RETRIED = (429, 503)


class Loop:
    """Keeps `width` requests in flight. It has no timeouts and no back-off, and resends only what is refused."""

    def __init__(self) -> None:
        self.width = 1
        self.headers = ["Expect:"]
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, 1024)
        self._waiting: deque[tuple] = deque()
        self._idle: list[pycurl.Curl] = []
        self._active = 0

    def add(
        self,
        url: str,
        done: Callable[[bytes], object],
        headers: Iterable[str] = (),
        body: bytes | list | None = None,
        sink: Callable[[memoryview], object] | None = None,
    ) -> None:
        """A POST if there is a `body`, which may be a list of buffers. `done` gets the reply, unless `sink` took it."""
        self._waiting.append((url, done, headers, body, sink))

    def call(self, url: str, headers: Iterable[str] = (), body: bytes | None = None) -> bytes:
        replies: list[bytes] = []
        self.add(url, replies.append, headers, body)
        self.drain()
        return replies[0]

    def drain(self) -> None:
        while self._waiting or self._active:
            self.step()

    def step(self, wait: bool = True) -> None:
        multi = self._multi
        while self._waiting and self._active < self.width:
            self._start(self._waiting.popleft())
        multi.perform()
        _, finished, failed = multi.info_read()
        if failed:
            raise OSError(failed[0][2])
        for easy in finished:
            self._finish(easy)
        if wait and not finished and multi.timeout():
            multi.select(0.05)

    def _start(self, request: tuple) -> None:
        url, _, headers, body, sink = request
        # A handle that has had POSTFIELDS cannot stream a body. The connections belong to the multi handle.
        easy = self._idle.pop() if self._idle and not isinstance(body, list) else _new_handle()
        easy.request, easy.reply = request, []
        easy.setopt(pycurl.URL, url)
        easy.setopt(pycurl.HTTPHEADER, [*self.headers, *headers])
        easy.setopt(pycurl.WRITEFUNCTION, sink or easy.reply.append, use_memoryview=sink is not None)
        if body is None:
            easy.setopt(pycurl.HTTPGET, True)
        elif isinstance(body, bytes):
            easy.setopt(pycurl.POSTFIELDS, body)
        else:
            easy.setopt(pycurl.POST, True)
            easy.setopt(pycurl.POSTFIELDSIZE_LARGE, sum(map(len, body)))
            easy.setopt(pycurl.UPLOAD_BUFFERSIZE, 2**20)
            easy.setopt(pycurl.READFUNCTION, _reader(body))
        self._multi.add_handle(easy)
        self._active += 1

    def _finish(self, easy: pycurl.Curl) -> None:
        url, done, _, _, sink = easy.request
        status = easy.getinfo(pycurl.RESPONSE_CODE)
        self._multi.remove_handle(easy)
        self._idle.append(easy)
        self._active -= 1
        if status < 300:
            done(b"".join(easy.reply))
        elif status in _RETRIED and sink is None:
            self._waiting.appendleft(easy.request)
        else:
            raise OSError(f"{status} for {url}: {b''.join(easy.reply)!r}")


def _new_handle() -> pycurl.Curl:
    easy = pycurl.Curl()
    easy.setopt(pycurl.NOSIGNAL, True)
    easy.setopt(pycurl.BUFFERSIZE, 2**19)
    if roots := os.environ.get("SSL_CERT_FILE"):
        easy.setopt(pycurl.CAINFO, roots)
        easy.unsetopt(pycurl.CAPATH)  # with a folder, libcurl parses the roots again for every connection
    return easy


def _reader(buffers: list) -> Callable[[int], bytes | memoryview]:
    left = deque(map(memoryview, buffers))

    def read(size: int) -> bytes | memoryview:
        if not left:
            return b""
        piece = left.popleft()
        if len(piece) > size:
            left.appendleft(piece[size:])
        return piece[:size]

    return read
