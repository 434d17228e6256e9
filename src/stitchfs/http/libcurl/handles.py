"""libcurl's two handles, with methods that are safe to call in any order."""

from __future__ import annotations

import ctypes
import errno
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_long, c_void_p
from typing import Any

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.libcurl import library as curl
from stitchfs.http.libcurl import streams

Settings = Sequence[tuple[int, Any]]

_LONGEST_HEAD = 100 * 1024
_LARGEST_KEPT = 256 * 1024  # a stream that has grown past this is not kept for the next request
_LONG, _OFFSET, _BLOB = 0, 3, 4  # an option's number, divided by 10,000, gives its type
_ERRORBUFFER, _HEADERDATA, _PREREQDATA = 10010, 10029, 10313
_INFO_TYPES = {2: c_long, 6: c_int64}

# Every handle that has not been closed. Not even the exit may free their memory, and in a forked child closing one
# would send a TLS goodbye down the parent's socket.
_open: set[object] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_open))


class Easy:
    """One request at a time, and the streams that it reads and writes."""

    def __init__(self) -> None:
        self.head = streams.allocate(None, _LONGEST_HEAD)  # its first byte is 0 until a header line has come
        self.head[0] = 0
        self._head = streams.Fixed(self.head, writing=True)
        self._body = streams.Growing()
        self._taken = self._outgrown = False
        self._lent: streams.Fixed | None = None
        self._source: streams.Fixed | None = None
        self._outgoing = memoryview(b"")
        self._gate: streams.Fixed | None = None
        self._lines: Sequence[str] = ()
        self._list: int | None = None
        self._error = ctypes.create_string_buffer(256)
        self._multi: Multi | None = None
        self._handle = c_void_p(curl.easy_init())
        _open.add(self)
        self._set(_ERRORBUFFER, self._error)
        self._set(pycurl.WRITEFUNCTION, streams.WRITE)
        self._set(pycurl.READFUNCTION, streams.READ)
        self._set(pycurl.WRITEDATA, self._body.pointer)
        self._set(_HEADERDATA, self._head.pointer)

    def set(self, option: int, value: int | str | bytes | None) -> None:
        """A number, or text or a blob, which libcurl copies."""
        if isinstance(value, int):
            self._set(option, {_LONG: c_long, _OFFSET: c_int64}[option // 10_000](value))
        elif option // 10_000 == _BLOB and isinstance(value, bytes):
            self._set(option, byref(curl.Blob(value, len(value), True)))
        else:
            self._set(option, None if value is None else _c_text(value))

    def set_headers(self, lines: Sequence[str]) -> None:
        if lines != self._lines:
            assert self._multi is None
            encoded, self._lines = [*map(_c_text, lines)], ()
            curl.slist_free_all(self._list)
            self._list = None
            for line in encoded:
                self._list = curl.slist_append(self._list, line)
            self._set(pycurl.HTTPHEADER, c_void_p(self._list))
            self._lines = lines

    def info(self, what: int) -> int:
        curl.easy_getinfo(self._handle, what, byref(value := _INFO_TYPES[what >> 20]()))
        return value.value

    def pause(self, directions: int) -> bool:
        """False if it has no connection yet."""
        return not curl.easy_pause(self._handle, directions)

    def error(self, code: int) -> str:
        return (self._error.value or curl.easy_strerror(code)).decode(errors="replace").strip()

    def head_size(self) -> int:
        return self._head.tell()

    def body_size(self) -> int:
        """How much has come and not been taken, or how much of the lent memory is filled."""
        return (self._lent or self._body).tell()

    def take_body(self) -> bytes:
        data = self._body.take()
        self._taken, self._outgrown = self._multi is None, self._outgrown or len(data) > _LARGEST_KEPT
        return data

    def receive_into(self, memory: bytearray | memoryview) -> None:
        """For what was neither taken nor put in other memory, until `reset`. More than fits fails the transfer."""
        early = self.take_body()[: len(memory)]
        memory[: len(early)] = early
        old, self._lent = self._lent, streams.Fixed(memory, writing=True)
        self._lent.seek(len(early))
        self._set(pycurl.WRITEDATA, self._lent.pointer)
        if old:
            old.close()

    def stop_receiving_into(self) -> None:
        self._set(pycurl.WRITEDATA, self._body.pointer)

    def send_only_once(self) -> None:
        """libcurl silently resends when a reused connection dies, which would hide a lost reply.

        It asks a function before each send. That reads a byte from this stream: first 0 for yes, then 1 for no.
        """
        if self._gate is None:
            self._gate = streams.Fixed(bytearray((0, 1)), writing=False)
            self._set(_PREREQDATA, self._gate.pointer)
            self._set(pycurl.PREREQFUNCTION, streams.NEXT_BYTE)

    def was_sent(self) -> bool:
        return self._gate is None or self._gate.tell() > 0

    def send_body(self, size: int, capacity: int) -> None:
        """`stage` must give it that many bytes. If libcurl finds none staged, the transfer fails."""
        assert self._source is None
        self._outgoing = memoryview(streams.allocate(None, capacity or 1))
        self._source = streams.Fixed(self._outgoing, writing=False)
        self._source.seek(len(self._outgoing))
        self._set(pycurl.READDATA, self._source.pointer)
        self._set(pycurl.INFILESIZE_LARGE, c_int64(size))
        self._set(pycurl.UPLOAD, c_long(1))

    def staged(self) -> int:
        return len(self._outgoing) - self._source.tell() if self._source else 0

    def stage(self, chunks: Sequence[Bytes]) -> None:
        """Staged bytes lie at the end of their memory, so libcurl can run out of them but never reads stale ones."""
        assert self._source is not None
        memory, position = self._outgoing, self._source.tell()
        at = start = position - sum(map(len, chunks))
        assert start >= 0
        for chunk in (memory[position:], *chunks):
            memory[at : at + len(chunk)] = chunk
            at += len(chunk)
        self._source.seek(start)

    def reset(self) -> None:
        """Let go of the last request's memory, and be ready for another. The options stay."""
        assert self._multi is None
        self.head[0] = 0
        self._head.rewind()
        if self._gate:
            self._gate.rewind()
        if self._source:
            self._set(pycurl.UPLOAD, c_long(0))
            self._source.close()
            self._source, self._outgoing = None, memoryview(b"")
        if self._outgrown or self._lent or not self._taken:
            old, self._body, self._outgrown = self._body, streams.Growing(), False
            self.stop_receiving_into()
            old.close()
            if self._lent:
                self._lent.close()
                self._lent = None

    def close(self) -> None:
        if self._multi:
            self._multi.remove(self)
        curl.easy_cleanup(self._handle)
        self._handle.value = None  # which libcurl refuses
        curl.slist_free_all(vars(self).pop("_list"))
        self._body.close()
        for stream in filter(None, (self._head, self._lent, self._source, self._gate)):
            stream.close()
        _open.discard(self)

    def _set(self, option: int, value: object) -> None:
        if code := curl.easy_setopt(self._handle, option, value):
            raise OSError(errno.EINVAL, f"libcurl refuses its option {option}: {curl.easy_strerror(code).decode()}")


class Multi:
    """Runs the requests that are added to it, and keeps their connections and the parsed certificates."""

    def __init__(self, settings: Settings) -> None:
        self._handle = c_void_p(curl.multi_init())
        if not self._handle:
            raise OSError(errno.EMFILE, "Too many open files")
        self._running = c_void_p(self._handle.value)  # null once halted. libcurl refuses a null handle
        self._easies: dict[int | None, Easy] = {}
        self._count = c_int()
        self._to_count = byref(self._count)
        _open.add(self)
        for option, value in settings:
            curl.multi_setopt(self._handle, option, c_long(value))

    def add(self, easy: Easy) -> None:
        if code := curl.multi_add_handle(self._handle, easy._handle):
            raise OSError(f"libcurl refuses the request, with code {code}")
        self._easies[easy._handle.value], easy._multi, easy._taken = easy, self, False

    def remove(self, easy: Easy) -> None:
        del self._easies[easy._handle.value]
        # With no reply yet, libcurl may wait here for its thread that is looking up the host.
        (curl.multi_remove_handle if easy.head[0] else curl.multi_remove_handle_unlocked)(self._handle, easy._handle)
        easy._multi = None

    def sockets(self) -> list[int]:
        """Those that the requests are using, where libcurl can say and the system has a use for them."""
        polled, count = (curl.Polled * (2 * len(self._easies) + 64))(), ctypes.c_uint()
        if curl.multi_waitfds is None or curl.multi_waitfds(self._running, polled, len(polled), byref(count)):
            return []
        return [each.socket for each in polled[: count.value]]

    def wait(self, milliseconds: int) -> int:
        """How many sockets are ready. With no time to wait, it keeps the interpreter lock."""
        poll = curl.multi_poll_unlocked if milliseconds else curl.multi_poll
        poll(self._running, None, 0, milliseconds, self._to_count)
        return self._count.value

    def wake(self) -> None:
        """End `wait`, from any thread. It keeps the interpreter lock, so it cannot overlap `close`."""
        curl.multi_wakeup(self._running)

    def perform(self, *, unlock: bool) -> list[tuple[Easy, int]]:
        """Move the bytes that can move now. Gives each request that has ended, with libcurl's code."""
        perform = curl.multi_perform_unlocked if unlock and streams.NATIVE else curl.multi_perform
        perform(self._running, self._to_count)
        ended = []
        while found := curl.multi_info_read(self._running, self._to_count):
            message = found[0]
            ended.append((self._easies[message.easy], message.code))
        return ended

    def halt(self) -> None:
        """Send nothing more, and leave lent memory alone. A finaliser may call it in the middle of any other method."""
        self._running.value = None
        for easy in self._easies.values():
            easy.stop_receiving_into()

    def close(self) -> None:
        self.halt()
        for easy in list(self._easies.values()):
            self.remove(easy)
        curl.multi_cleanup_unlocked(self._handle)
        self._handle.value = None
        _open.discard(self)


def _c_text(text: str | bytes) -> bytes:
    encoded = text.encode("ascii") if isinstance(text, str) else text
    if 0 in encoded:
        raise ValueError("embedded null byte")
    return encoded
