"""Bucket and object names. They are taken as written: never URL-parsed, never normalised."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from stitchfs.errors import failure

PROTOCOLS = ("gs", "gcs", "stitchfs")
MAX_KEY_BYTES = 1024
# Generations are times in microseconds. A shorter number after a `#` is part of a name.
SMALLEST_GENERATION = 10**15
TEMPORARY_FOLDER = ".stitchfs-tmp/"

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(rf"(?:{'|'.join(PROTOCOLS)})(?:://|::)", re.IGNORECASE)
# Looser than the rule for new buckets, which Google's own buckets and emulators do not keep.
_BUCKET = re.compile(r"[a-z0-9]([a-z0-9._-]{0,220}[a-z0-9])?")
_TEMPORARY = re.compile(rf"(?:^|/){re.escape(TEMPORARY_FOLDER)}[0-9a-f]{{32}}\Z")
_VERSIONED = re.compile(r"(.+)(?:#|\?generation=)([0-9]+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ObjectPath:
    """An object, or a directory if `key` is empty or ends in a slash. No bucket means the root."""

    bucket: str
    key: str = ""
    generation: int | None = None
    # Errors about a temporary object name the path that the user asked for.
    stands_for: ObjectPath | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return str(self.stands_for) if self.stands_for else f"gs://{self.name}"

    @property
    def name(self) -> str:
        return f"{self.bucket}/{self.key}" if self.key else self.bucket

    @property
    def is_directory(self) -> bool:
        return not self.key or self.key.endswith("/")

    @property
    def could_be_file(self) -> bool:
        reserved = self.key in (".", "..") or self.key.startswith(".well-known/acme-challenge/")
        return not (self.is_directory or reserved)

    @property
    def could_be_directory(self) -> bool:
        return self.generation is None and len(self.as_directory().key.encode()) <= MAX_KEY_BYTES

    def as_directory(self) -> ObjectPath:
        return self if self.is_directory else ObjectPath(self.bucket, self.key + "/")

    def as_file(self) -> ObjectPath:
        """This path, if a file can have it."""
        if self.is_directory:
            raise failure(IsADirectoryError, self, "Is a directory")
        if not self.could_be_file:
            raise ValueError(f"{str(self)!r}: Cloud Storage reserves this object name")
        return self

    def at(self, generation: int | None) -> ObjectPath:
        return self if generation == self.generation else ObjectPath(self.bucket, self.key, generation, self.stands_for)


def new_temporary(prefix: str, for_path: ObjectPath) -> ObjectPath:
    """The names are a stored format: `<prefix>.stitchfs-tmp/<32 hex digits>`."""
    return ObjectPath(for_path.bucket, f"{prefix}{TEMPORARY_FOLDER}{os.urandom(16).hex()}", stands_for=for_path)


def is_temporary(key: str) -> bool:
    return _TEMPORARY.search(key) is not None


def has_scheme(path: str) -> bool:
    return _SCHEME.match(path) is not None


def strip_scheme(path: PathLike) -> str:
    """`bucket/key`, with any trailing slash kept."""
    text = path if type(path) is str else None if isinstance(path, str | os.PathLike) else getattr(path, "path", None)
    text = os.fspath(path) if text is None else text
    if not isinstance(text, str):
        raise TypeError(f"a path must be text, not {type(text).__name__}")
    scheme = _SCHEME.match(text)
    return (text[scheme.end() :] if scheme else text).lstrip("/")


def split_generation(key: str) -> tuple[str, int | None]:
    """Take `#123` or `?generation=123` off the end of a name."""
    versioned = _VERSIONED.fullmatch(key)
    return (versioned[1], int(versioned[2])) if versioned else (key, None)


def parse(path: PathLike, *, version_aware: bool = False) -> ObjectPath:
    bucket, _, key = strip_scheme(path).partition("/")
    key, generation = split_generation(key) if version_aware else (key, None)
    return checked(bucket, key, generation)


def checked(bucket: str, key: str, generation: int | None = None) -> ObjectPath:
    """A path from names that the service has not vouched for."""
    path = ObjectPath(bucket, key, generation)
    if fault := _fault_in(bucket, key):
        shown = str(path)
        raise ValueError(f"{shown if len(shown) <= 200 else shown[:200] + '...'!r}: {fault}")
    return path


def _fault_in(bucket: str, key: str) -> str | None:
    if bucket and not _BUCKET.fullmatch(bucket):
        return (
            "a bucket name holds only lower-case letters, digits, '-', '_' and '.', "
            "starts and ends with a letter or digit, and has at most 222 characters"
        )
    if "\r" in key or "\n" in key:
        return "an object name cannot hold a carriage return or a line feed"
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        return "an object name must be valid UTF-8"
    if size > MAX_KEY_BYTES:
        return f"an object name holds at most {MAX_KEY_BYTES:,} bytes, and this has {size:,}"
    return None
