"""Which encryption key an object needs, and which a new one gets."""

from __future__ import annotations

from dataclasses import replace

from stitchfs.errors import failure
from stitchfs.gcs import gcloud
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.options import Options
from stitchfs.options.keys import CustomerKey, Encryption
from stitchfs.options.spelling import spelled
from stitchfs.options.table import OPTIONS
from stitchfs.paths import ObjectPath

_REMEMBERED = 4096


class Keyring:
    """The keys of one filesystem. Any thread may use it.

    The service refuses a wrong key, and any key for a plain object, so a request starts from a guess: the key that the
    name last had, or else the one that last put a guess right in its bucket. A wrong guess costs only requests.
    """

    def __init__(self, options: Options) -> None:
        options = _with_key_file(options)
        self.default = options.encryption_key  # for new objects
        given = (self.default, *options.decryption_keys)
        self.held = {key.sha256: key for key in given if isinstance(key, CustomerKey)}
        self._by_name: dict[str, CustomerKey | None] = {}
        self._by_bucket: dict[str, CustomerKey | None] = {}

    def __eq__(self, other: object) -> bool:
        """Equal options do not prove this, since a key file can change."""
        return isinstance(other, Keyring) and (self.default, self.held) == (other.default, other.held)

    def guess(self, path: ObjectPath) -> CustomerKey | None:
        if not self.held:
            return None
        return self._by_name.get(path.name, self._by_bucket.get(path.bucket, customer_key(self.default)))

    def note(self, info: ObjectInfo, *, unexpected: bool = False) -> ObjectInfo:
        if self.held:
            if len(self._by_name) >= _REMEMBERED:
                self._by_name.clear()
            key = self._by_name[info.name] = self.find(info)
            if unexpected:
                self._by_bucket[info.bucket] = key
        return info

    def find(self, info: ObjectInfo) -> CustomerKey | None:
        return self.held.get(info.key_sha256 or "")

    def require(self, info: ObjectInfo) -> CustomerKey | None:
        """The key that opens the object, or `None` if it needs none."""
        if (key := self.find(info)) or not info.key_sha256:
            return key
        problem = "the keys that were given are wrong for it" if self.held else "no key was given"
        cause = f"The object is encrypted with the customer-supplied key whose SHA-256 is {info.key_sha256}"
        raise failure(PermissionError, info.path, f"{cause}, but {problem}; add it to {spelled('decryption_keys')}")

    def for_update(self, base: ObjectInfo, asked: Encryption) -> Encryption:
        """For a generation that is made from `base`: the key asked for, else the default, else the one that it has."""
        own = self.require(base) or base.kms_key_name
        return asked or self.default or own

    def suits(self, info: ObjectInfo) -> bool:
        """Whether the object is already encrypted as a new one would be."""
        if isinstance(self.default, CustomerKey):
            return info.key_sha256 == self.default.sha256
        return self.default in (None, info.kms_key_name)


def customer_key(encryption: Encryption) -> CustomerKey | None:
    return encryption if isinstance(encryption, CustomerKey) else None


def can_compose(source: ObjectInfo, encryption: Encryption) -> bool:
    """A compose takes one customer-supplied key, or none, for all its sources and its result."""
    return source.key_sha256 == (encryption.sha256 if isinstance(encryption, CustomerKey) else None)


def _with_key_file(options: Options) -> Options:
    """gcloud's key store, which supplies whichever of its two fields was not given."""
    if not (path := options.key_store_path):
        return options
    stored = gcloud.key_store(path)
    wanted = [name for name in stored if not getattr(options, name)]
    return replace(options, **{name: OPTIONS[name].check(f"{name} in {path!r}", stored[name]) for name in wanted})
