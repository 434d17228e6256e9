"""Customer-supplied keys for tests."""

import base64
import hashlib

OLD, NEW, OTHER = (base64.b64encode(hashlib.sha256(seed).digest()).decode() for seed in (b"old", b"new", b"other"))
KMS = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


def sha256(key):
    return base64.b64encode(hashlib.sha256(base64.b64decode(key)).digest()).decode()


def key_of(server, path):
    """The key that the server has an object under, or `None`."""
    stored = server.stat(path)
    if "customerEncryption" in stored:
        return {sha256(key): key for key in (OLD, NEW, OTHER)}[stored["customerEncryption"]["keySha256"]]
    return stored.get("kmsKeyName", "").partition("/cryptoKeyVersions/")[0] or None


def shows_a_key(text):
    return any(key[4:24] in text for key in (OLD, NEW, OTHER))
