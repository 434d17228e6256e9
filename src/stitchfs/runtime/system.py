"""The calls that differ between operating systems. `posix` and `windows` each have all of them."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    from stitchfs.runtime import windows as _native
else:
    from stitchfs.runtime import posix as _native

# Files
HAS_PERMISSIONS = _native.HAS_PERMISSIONS
open_file = _native.open_file
read_at = _native.read_at
write_at = _native.write_at
try_lock = _native.try_lock
unlock = _native.unlock
try_lock_range = _native.try_lock_range
unlock_range = _native.unlock_range
set_sparse_size = _native.set_sparse_size
allocated_size = _native.allocated_size
set_mode = _native.set_mode
set_times = _native.set_times
set_owner = _native.set_owner
allowed_owner = _native.allowed_owner
replace = _native.replace
remove_and_close = _native.remove_and_close
sync_folder = _native.sync_folder
is_closed_pipe = _native.is_closed_pipe

# Names
with_slashes = _native.with_slashes
name_fault = _native.name_fault
is_link = _native.is_link
is_real_folder = _native.is_real_folder

# Sockets
local_port = _native.local_port
unsent_bytes = _native.unsent_bytes
limit_unsent_bytes = _native.limit_unsent_bytes

# Memory and descriptors
private_memory = _native.private_memory
ask_for_huge_pages = _native.ask_for_huge_pages
populate = _native.populate
raise_descriptor_limit = _native.raise_descriptor_limit


def most_connections() -> int:
    """With its spares, this must stay under the 512 sockets that `select` takes on Windows."""
    return _descriptor_share(256, 1 / 4)


def most_open_files() -> int:
    """For one bulk call."""
    return _descriptor_share(1024, 1 / 8)


def most_threads() -> int:
    """Each may hold a file."""
    return _descriptor_share(512, 1 / 4)


def has_spare_descriptors(newest: int) -> bool:
    """Whether a descriptor may be kept for long. It got the lowest free number, which shows how many are open."""
    return newest < _descriptor_share(16384, 1 / 4)


@contextmanager
def in_temporary_folder() -> Iterator[None]:
    """The system's errors about an unnamed file name no path, so this adds the folder's."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        import tempfile

        cause = f"{error.strerror} in the temporary folder, which TMPDIR can move"
        raise OSError(error.errno, cause, tempfile.gettempdir()) from None


def _descriptor_share(wanted: int, share: float) -> int:
    """Most descriptors are left to the program."""
    limit = _native.descriptor_limit()
    return wanted if limit < 0 else max(4, min(wanted, int(limit * share)))
