"""Encryption keys as users give them. No message here repeats its input, which may be a key with a typo."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stitchfs.options import checks

_KEY_BYTES = 32
_KMS_NAME = re.compile(r"projects/[\w.:-]+/locations/[\w-]+/keyRings/[\w-]+/cryptoKeys/[\w-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class CustomerKey:
    """A customer-supplied AES-256 key. It prints as its SHA-256, which every object under it shows too."""

    sha256: str
    secret: str = field(repr=False)  # both in base64


Encryption = CustomerKey | str | None  # text names a Cloud KMS key, and `None` leaves the choice open


def encryption_key(name: str, value: object) -> Encryption:
    _refuse_blank(name, value)
    if isinstance(value, str) and _KMS_NAME.fullmatch(value.strip()):
        return value.strip()
    if key := _customer_key(value):
        return key
    raise (ValueError if isinstance(value, str | bytes) else TypeError)(
        f"{name} must be a 256-bit key in base64 (44 characters), or a Cloud KMS key's name: "
        "projects/PROJECT/locations/LOCATION/keyRings/RING/cryptoKeys/KEY"
    )


def kms_key_name(name: str, value: object) -> str:
    _refuse_blank(name, value)
    if not isinstance(value, str) or not value.strip().isprintable() or _customer_key(value):
        raise ValueError(f"{name} must be a Cloud KMS key's name. A customer-supplied key goes in encryption_key")
    return value.strip()


def decryption_keys(name: str, value: Any) -> tuple[CustomerKey, ...]:
    """As gcloud does, this passes over blanks, and the names of KMS keys, which the service applies unasked."""
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    given = value if isinstance(value, Iterable) and not isinstance(value, bytes) else [value]
    keys = [
        encryption_key(f"key {number} of {name}", each)
        for number, each in enumerate(given, 1)
        if not checks.is_none(each)
    ]
    return tuple(key for key in keys if isinstance(key, CustomerKey))


def key_store_path(name: str, value: Any) -> str:
    _refuse_blank(name, value)
    path = os.path.expanduser(value.strip() if isinstance(value, str) else os.fspath(value))
    if holds_a_key(path):
        raise ValueError(f"{name} takes the path of a key file, not a key")
    return str(os.path.abspath(path))


def holds_a_key(text: str) -> bool:
    return any(map(_customer_key, re.split(r"[\s,]", text)))


def _refuse_blank(name: str, value: object) -> None:
    if checks.is_blank(value):  # what an unset variable gives
        raise ValueError(f"{name} is empty; to write without a key, leave it out")


def _customer_key(value: object) -> CustomerKey | None:
    raw = value if isinstance(value, bytes) else b""
    if isinstance(value, str | bytes) and len(raw) != _KEY_BYTES:
        with suppress(ValueError):
            raw = base64.b64decode(value.strip(), validate=True)
    if len(raw) != _KEY_BYTES:
        return None
    return CustomerKey(base64.b64encode(hashlib.sha256(raw).digest()).decode(), base64.b64encode(raw).decode())
