"""The calls of `system`, for Linux and macOS."""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import socket
import stat
import sys
import termios
from contextlib import suppress

from stitchfs.crc32c import Bytes

assert sys.platform != "win32"

_LONGEST_WRITE = 2**30  # macOS refuses 2 GiB
_MOST_UNSENT = 256 * 1024
_TCP_NOTSENT_LOWAT = {"linux": 25, "darwin": 0x201}  # conda-forge's Python has no name for it
_libc = ctypes.CDLL(None)
# For calls that are over at once. Getting the interpreter lock back from a busy thread would take 5 ms.
_quick = ctypes.PyDLL(None)
_quick.ioctl.argtypes = ctypes.c_int, ctypes.c_ulong  # the rest are variadic

_MADV_POPULATE_WRITE = 23
_WORTH_POPULATING = 2**20
_WORTH_HUGE_PAGES = 32 * 2**20  # smaller buffers come from the heap, where the advice would outlive them

HAS_PERMISSIONS = True  # a mode, an owner and a group

read_at = os.pread
set_mode = os.fchmod
replace = os.replace


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    """As `os.open`, for a file of our own: it follows no link, and does not wait for a pipe that has the name."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode)


def write_at(descriptor: int, data: Bytes, offset: int) -> None:
    written = os.pwrite(descriptor, data, offset) if len(data) <= _LONGEST_WRITE else 0
    while written < len(data):  # a filling disk takes part, and refuses only the next write
        written += os.pwrite(descriptor, memoryview(data)[written : written + _LONGEST_WRITE], offset + written)


def try_lock(descriptor: int, *, shared: bool = False) -> None:
    """Lock the file until it is closed, or raise `BlockingIOError`. A lock keeps out only other locks."""
    fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    """Closing would not do, had we forked meanwhile."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def try_lock_range(descriptor: int, start: int, count: int) -> bool:
    """Lock some bytes against other processes, until this one closes any descriptor of the file."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, count, start)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock_range(descriptor: int, start: int, count: int) -> None:
    fcntl.lockf(descriptor, fcntl.LOCK_UN, count, start)


def set_sparse_size(descriptor: int, size: int) -> None:
    """Bytes that are never written take no room."""
    os.ftruncate(descriptor, size)


def allocated_size(path: str, found: os.stat_result) -> int:
    return found.st_blocks * 512


def set_times(descriptor: int, atime_ns: int, mtime_ns: int) -> None:
    os.utime(descriptor, ns=(atime_ns, mtime_ns))


def set_owner(descriptor: int, uid: int | None, gid: int | None) -> None:
    os.fchown(descriptor, -1 if uid is None else uid, -1 if gid is None else gid)


def allowed_owner(uid: int | None, gid: int | None) -> tuple[int | None, int | None]:
    """Each of the two, if this process may give it to a file."""
    if (own := os.geteuid()) == 0:
        return uid, gid
    return uid if uid == own else None, gid if gid in (os.getegid(), *os.getgroups()) else None


def remove_and_close(path: str, descriptor: int) -> None:
    """Remove a file that we have locked, but never from under the next holder of its lock."""
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
        with suppress(OSError):  # not every disk has locks
            unlock(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: str) -> None:
    """Make the names in it outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync stops at the drive's cache
            with suppress(OSError):  # not every disk can do more
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def is_closed_pipe(error: OSError) -> bool:
    return error.errno == errno.EPIPE


def with_slashes(path: str) -> str:
    """A local path as bulk copies spell it, with `/` between its parts."""
    return path


def name_fault(relative: str) -> str | None:
    """Why a name from a listing cannot be a local path, though it could on other systems."""
    return None


def is_link(found: os.stat_result) -> bool:
    return stat.S_ISLNK(found.st_mode)


def is_real_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def local_port(descriptor: int) -> int:
    """0 if it is not a socket."""
    address = ctypes.create_string_buffer(128)
    _quick.getsockname(descriptor, address, ctypes.byref(ctypes.c_uint(len(address))))
    return int.from_bytes(address.raw[2:4])


def unsent_bytes(descriptor: int) -> int:
    """What a socket has taken and its peer has not, or 0 where the system does not say."""
    _quick.ioctl(descriptor, termios.TIOCOUTQ, ctypes.byref(count := ctypes.c_int()))
    return count.value


def limit_unsent_bytes(descriptor: int) -> None:
    """Keep the kernel from queueing megabytes behind a slow link, where they would pass for sent."""
    if option := _TCP_NOTSENT_LOWAT.get(sys.platform):
        most = ctypes.c_int(_MOST_UNSENT)
        _quick.setsockopt(descriptor, socket.IPPROTO_TCP, option, ctypes.byref(most), ctypes.sizeof(most))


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
        _advise(_quick, memory, mmap.MADV_HUGEPAGE)


def populate(memory: memoryview) -> None:
    """Fault memory in now, on this thread and without the GIL."""
    if len(memory) >= _WORTH_POPULATING and sys.platform == "linux":
        _advise(_libc, memory, _MADV_POPULATE_WRITE)


def _advise(library: ctypes.CDLL, memory: memoryview, advice: int) -> None:
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    skip = -address % mmap.PAGESIZE
    library.madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(len(memory) - skip), advice)


def descriptor_limit() -> int:
    """Negative if there is none."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_descriptor_limit(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(hard, wanted), hard))
