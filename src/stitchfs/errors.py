"""The errors that stitchfs adds to Python's own, and one way to build any of them."""

import copy
import errno
from typing import TypeVar


class ObjectChangedError(OSError):
    """The generation being read was replaced or deleted."""


class ChecksumError(OSError):
    """The bytes that arrived do not match their CRC32C."""


class ConflictError(OSError):
    """A write was refused because another writer changed the object first."""


class UnknownOutcomeError(OSError):
    """A write may or may not have been committed, and the service no longer shows which."""


class Refused(OSError):
    """The service refused a request, for a reason that no other error describes. `status` is the HTTP status."""

    status = 0


_ERRNO: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    TimeoutError: errno.ETIMEDOUT,
    ObjectChangedError: errno.ESTALE,
    ChecksumError: errno.EBADMSG,
    ConflictError: errno.EBUSY,
}

_Error = TypeVar("_Error", bound=OSError)


def failure(kind: type[_Error], path: object, cause: str, code: int = errno.EIO) -> _Error:
    """An error with `errno`, `strerror` and `filename` filled in, as the operating system's are."""
    return kind(_ERRNO.get(kind, code), cause, str(path))


def copy_error(error: Exception) -> Exception:
    """For an error that is kept, or has several receivers. Raising the original would add their frames to it."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin.with_traceback(error.__traceback__)
