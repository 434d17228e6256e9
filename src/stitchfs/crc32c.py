"""CRC32C: computed, joined without the data, and spelt as the service spells it."""

import binascii
from functools import lru_cache

from fastcrc import crc32

Bytes = bytes | bytearray | memoryview

# Polynomials over GF(2), bit-reflected: the top bit is x^0.
_CASTAGNOLI = 0x82F63B78
_ONE = 1 << 31
_X_TO_THE_8 = _ONE >> 8

# From 16 KiB, fastcrc gives up the interpreter lock. A MiB takes it 0.1 ms, and getting the lock back from a busy
# thread takes 5 ms. So all but large inputs go in smaller steps.
_STEP = 2**14 - 2**8
_WORTH_UNLOCKING = 2**22


def extend(crc: int, data: Bytes) -> int:
    """The CRC of some bytes followed by `data`. The CRC of no bytes is 0."""
    if not _STEP < len(data) < _WORTH_UNLOCKING:
        return crc32.iscsi(data, crc)
    view = memoryview(data)
    for start in range(0, len(view), _STEP):
        crc = crc32.iscsi(view[start : start + _STEP], crc)
    return crc


def combine(first: int, second: int, second_size: int) -> int:
    """The CRC of two runs of bytes laid end to end, from their own CRCs."""
    return _multiply(first, _shift(second_size)) ^ second if first else second


def encode(crc: int) -> str:
    return binascii.b2a_base64(crc.to_bytes(4), newline=False).decode()


def decode(text: str) -> int:
    return int.from_bytes(binascii.a2b_base64(text))


@lru_cache(maxsize=256)
def _shift(size: int) -> int:
    """x^(8 * size): multiplying by it moves a CRC past `size` bytes."""
    if size < 2:
        return _X_TO_THE_8 if size else _ONE
    half = _shift(size // 2)
    return _multiply(_multiply(half, half), _shift(size % 2))


def _multiply(a: int, b: int) -> int:
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = (a << 1) & 0xFFFFFFFF
        b = (b >> 1) ^ _CASTAGNOLI if b & 1 else b >> 1
    return product
