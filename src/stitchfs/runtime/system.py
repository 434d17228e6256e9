"""The calls that differ between operating systems."""

import ctypes
import fcntl
import mmap
import os
import resource
import selectors
import socket
import termios
from contextlib import suppress

from stitchfs.crc32c import Bytes

# Unlike epoll, poll needs no system call to watch one more socket.
Selector: type[selectors.BaseSelector] = getattr(selectors, "PollSelector", selectors.SelectSelector)

_MOST_UNSENT = 256 * 1024
_WORTH_HUGE_PAGES = 32 * 2**20  # smaller buffers come from the heap, where the advice would outlive them


def most_connections() -> int:
    return _descriptor_share(256, 1 / 4)


def most_open_files() -> int:
    """For one bulk call."""
    return _descriptor_share(1024, 1 / 8)


def most_threads() -> int:
    """Each may hold a file."""
    return _descriptor_share(512, 1 / 4)


def _descriptor_share(wanted: int, share: float) -> int:
    """Most descriptors are left to the program."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return wanted if limit < 0 else max(4, min(wanted, int(limit * share)))


def unsent_bytes(descriptor: int) -> int:
    """What a socket has taken and its peer has not, or 0 where the system does not say."""
    with suppress(OSError, ValueError):
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), "little")
    return 0


def limit_unsent_bytes(descriptor: int) -> None:
    """Keep the kernel from queueing megabytes behind a slow link, where they would pass for sent."""
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as duplicate:
            duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)


def write_at(descriptor: int, data: Bytes, offset: int) -> None:
    written = os.pwrite(descriptor, data, offset)
    while written < len(data):  # a filling disk takes part, and refuses only the next write
        written += os.pwrite(descriptor, data[written:], offset + written)


def private_memory(size: int) -> mmap.mmap:
    """For a block that is read and dropped. The heap would keep such memory, a block or two for each thread."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # the kernel has none
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def ask_for_huge_pages(memory: memoryview) -> None:
    """Faulting fresh memory in 4 KiB at a time costs more than receiving the bytes that fill it."""
    if len(memory) >= _WORTH_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE"):
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        skip = -address % mmap.PAGESIZE
        start, size = ctypes.c_void_p(address + skip), ctypes.c_size_t(len(memory) - skip)
        ctypes.pythonapi.madvise(start, size, mmap.MADV_HUGEPAGE)
