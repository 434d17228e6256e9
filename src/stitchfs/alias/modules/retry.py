"""`gcsfs.retry`: the errors that programs catch."""

from stitchfs.errors import ChecksumError
from stitchfs.errors import ConflictError as GenerationMismatchError

__all__ = ["ChecksumError", "GenerationMismatchError", "HttpError"]


class HttpError(Exception):
    """Never raised, as every failure here is an `OSError`. It lets a program that names it start."""
