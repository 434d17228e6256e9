"""Unnamed files in the temporary folder. The system's errors about them name no path, so we do."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def in_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        cause = f"{error.strerror} in the temporary folder, which TMPDIR can move"
        raise OSError(error.errno, cause, tempfile.gettempdir()) from None
