"""The calls of `system`, for Windows. Each is described in `posix`."""

import ctypes
import errno
import mmap
import msvcrt
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import wintypes

from stitchfs.crc32c import Bytes

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_ERROR_LOCK_VIOLATION = 33
_FSCTL_SET_SPARSE, _END_OF_FILE_INFO = 0x900C4, 6
_LOCKED_BYTE = 2**62  # a lock here keeps out reads and writes too, so it is on a byte that no file has
_TICKS_BEFORE_1970 = 116_444_736_000_000_000  # of 100 ns, since 1601
_PAUSES_FOR_RENAME = (0.01, 0.04, 0.15, 0.3)

_ILLEGAL = re.compile(r'[<>:"|?*\\\x00-\x1f]')
_RESERVED = re.compile(r"(CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(COM|LPT)[0-9\xb9\xb2\xb3]) *(\.|$)", re.IGNORECASE)

HAS_PERMISSIONS = False

# There is no pread or pwrite, so a seek and what follows it take a lock.
_seek_locks = [threading.RLock() for _ in range(64)]


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_size_t * 2), ("offset", ctypes.c_uint64), ("event", wintypes.HANDLE))


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    if os.path.islink(path):
        raise OSError(errno.ELOOP, "The file is a symbolic link", path)
    return os.open(path, flags | os.O_BINARY, mode)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    with _at(descriptor, offset):
        return os.read(descriptor, size)


def write_at(descriptor: int, data: Bytes, offset: int) -> None:
    with _at(descriptor, offset):
        written = os.write(descriptor, data)
        while written < len(data):
            written += os.write(descriptor, memoryview(data)[written:])


def try_lock(descriptor: int, *, shared: bool = False) -> None:
    if not try_lock_range(descriptor, _LOCKED_BYTE, 1, shared=shared):
        raise BlockingIOError(errno.EAGAIN, "The file is locked")


def unlock(descriptor: int) -> None:
    unlock_range(descriptor, _LOCKED_BYTE, 1)


def try_lock_range(descriptor: int, start: int, count: int, *, shared: bool = False) -> bool:
    flags = _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)
    if _kernel.LockFileEx(_handle(descriptor), flags, 0, count, 0, ctypes.byref(_Overlapped(offset=start))):
        return True
    if (code := ctypes.get_last_error()) == _ERROR_LOCK_VIOLATION:
        return False
    raise ctypes.WinError(code)


def unlock_range(descriptor: int, start: int, count: int) -> None:
    _kernel.UnlockFileEx(_handle(descriptor), 0, count, 0, ctypes.byref(_Overlapped(offset=start)))


def set_sparse_size(descriptor: int, size: int) -> None:
    """`os.ftruncate` would write the zeros."""
    handle, end = _handle(descriptor), ctypes.c_int64(size)
    _kernel.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(wintypes.DWORD()), None)
    if not _kernel.SetFileInformationByHandle(handle, _END_OF_FILE_INFO, ctypes.byref(end), ctypes.sizeof(end)):
        raise ctypes.WinError(ctypes.get_last_error())


def allocated_size(path: str, found: os.stat_result) -> int:
    high = wintypes.DWORD()
    low: int = _kernel.GetCompressedFileSizeW(path, ctypes.byref(high))
    return found.st_size if low == -1 else high.value << 32 | low & 0xFFFFFFFF


def set_mode(descriptor: int, mode: int) -> None:
    """A file has no mode here. It takes its permissions from its folder."""


def set_owner(descriptor: int, uid: int | None, gid: int | None) -> None:
    """Nor has it a numbered owner."""


def allowed_owner(uid: int | None, gid: int | None) -> tuple[int | None, int | None]:
    return None, None


def set_times(descriptor: int, atime_ns: int, mtime_ns: int) -> None:
    ticks = [ctypes.byref(ctypes.c_int64(max(1, ns // 100 + _TICKS_BEFORE_1970))) for ns in (atime_ns, mtime_ns)]
    if not _kernel.SetFileTime(_handle(descriptor), None, *ticks):
        raise ctypes.WinError(ctypes.get_last_error())


def replace(source: str, destination: str) -> None:
    """An open file can be neither renamed nor replaced, and virus scanners open each new one for a moment."""
    for pause in _PAUSES_FOR_RENAME:
        with suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(pause)
    try:
        return os.replace(source, destination)
    except PermissionError:
        raise PermissionError(errno.EACCES, "The file is open in some program, or is read-only", destination) from None


def remove_and_close(path: str, descriptor: int) -> None:
    os.close(descriptor)
    with suppress(FileNotFoundError, PermissionError):  # the latter if someone has opened it since
        os.unlink(path)


def sync_folder(folder: str) -> None:
    """Windows documents no way to."""


def is_closed_pipe(error: OSError) -> bool:
    return error.errno in (errno.EPIPE, errno.EINVAL)


def with_slashes(path: str) -> str:
    path = re.sub(r"^/(?=[A-Za-z]:)", "", path.replace("\\", "/"))  # as is left of `file:///C:/`
    return path + "." if re.fullmatch("[A-Za-z]:", path) else path  # a slash after it would mean the drive's top


def name_fault(relative: str) -> str | None:
    if illegal := _ILLEGAL.search(relative):
        return f"A name on Windows cannot hold {illegal[0]!r}"
    for part in relative.split("/"):
        if part.endswith((".", " ")):
            return "A name on Windows cannot end in a dot or a space"
        if device := _RESERVED.match(part):
            return f"On Windows, {device[1]!r} is the name of a device"
    return None


def is_link(found: os.stat_result) -> bool:
    """A junction counts."""
    return stat.S_ISLNK(found.st_mode) or found.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT


def is_real_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not is_link(entry.stat(follow_symlinks=False))


def local_port(descriptor: int) -> int:
    return 0


def unsent_bytes(descriptor: int) -> int:
    return 0


def limit_unsent_bytes(descriptor: int) -> None:
    pass


def private_memory(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size)


def populate(memory: memoryview) -> None:
    pass


def ask_for_huge_pages(memory: memoryview) -> None:
    pass


def descriptor_limit() -> int:
    return 8192  # fixed by the C library


def raise_descriptor_limit(wanted: int) -> None:
    pass


@contextmanager
def _at(descriptor: int, offset: int) -> Iterator[None]:
    with _seek_locks[descriptor % len(_seek_locks)]:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, offset, os.SEEK_SET)
        try:
            yield
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
