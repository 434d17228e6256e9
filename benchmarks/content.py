"""Repeatable pseudo-random bytes, and checksums by a library that stitchfs does not compute its own with."""

import base64
import random
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import cycle

import google_crc32c

KiB, MiB, GiB = 2**10, 2**20, 2**30


@cache
def block_pool() -> list[bytes]:
    # An odd number of them, so that parts which are swapped do not hold the same bytes.
    return [random.Random(seed).randbytes(MiB) for seed in range(7)]


def blocks(size: int) -> Iterator[bytes]:
    """`size` bytes, a MiB at a time, in constant memory."""
    for offset, block in zip(range(0, size, MiB), cycle(block_pool())):
        yield block[: size - offset]


def small_files(count: int, size: int) -> dict[str, bytes]:
    """Each holds other bytes, so that a reply handed to the wrong caller is noticed."""
    source = random.Random(count)
    return {f"{index:06d}": source.randbytes(size) for index in range(count)}


def crc(chunks: Iterable[bytes], after: str = "") -> str:
    """CRC32C, spelt as the service spells it. `after` is that of the bytes which come before."""
    value = int.from_bytes(base64.b64decode(after))
    for chunk in chunks:
        value = google_crc32c.extend(value, bytes(chunk))
    return base64.b64encode(value.to_bytes(4)).decode()


def crcs(files: dict[str, bytes]) -> dict[str, str]:
    return {name: crc([data]) for name, data in files.items()}


def size_text(size: float) -> str:
    unit, name = (GiB, "GiB") if size >= GiB else (MiB, "MiB") if size >= MiB else (KiB, "KiB")
    return f"{size / unit:.4g} {name}"
