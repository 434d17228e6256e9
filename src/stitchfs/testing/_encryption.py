"""Which key an object has, and which a request brings. The bytes themselves are stored as sent."""

import base64
import hashlib
from collections.abc import Mapping

from stitchfs.testing._messages import ApiError, Json, conflict, invalid
from stitchfs.testing._model import Bucket, Object

_KEY_VERSION = "/cryptoKeyVersions/"
_KEY_BYTES = 32
_HEADERS = ("x-goog-encryption-algorithm", "x-goog-encryption-key", "x-goog-encryption-key-sha256")
_SOURCE_HEADERS = tuple(header.replace("x-goog-", "x-goog-copy-source-") for header in _HEADERS)


def customer_key(headers: Mapping[str, str], of_source: bool = False) -> str | None:
    """The SHA-256 of the customer-supplied key in a request, once its three headers agree."""
    algorithm, encoded, digest = map(headers.get, _SOURCE_HEADERS if of_source else _HEADERS)
    if algorithm is None and encoded is None and digest is None:
        return None
    if algorithm != "AES256":
        raise ApiError(400, "customerEncryptionAlgorithmIsInvalid", "The encryption algorithm must be AES256.")
    try:
        key = base64.b64decode(encoded or "", validate=True)
    except ValueError:
        key = b""
    if len(key) != _KEY_BYTES:
        message = "The encryption key is missing, is not base64, or is not 256 bits long."
        raise ApiError(400, "customerEncryptionKeyFormatIsInvalid", message)
    if digest != base64.b64encode(hashlib.sha256(key).digest()).decode():
        message = "The SHA-256 of the encryption key is missing, or does not match the key."
        raise ApiError(400, "customerEncryptionKeySha256IsInvalid", message)
    return digest


def check_customer_key(obj: Object, digest: str | None) -> None:
    """Reading an object needs the customer-supplied key that it was written with, and no other."""
    expected = obj.fields.get("customerEncryption", {}).get("keySha256")
    if digest == expected:
        return
    if digest is None:
        reason, state = "resourceIsEncryptedWithCustomerEncryptionKey", "is encrypted by a"
    elif expected is None:
        reason, state = "resourceNotEncryptedWithCustomerEncryptionKey", "is not encrypted by a"
    else:
        reason, state = "customerEncryptionKeyIsIncorrect", "is encrypted by another"
    raise ApiError(400, reason, f"The target object {state} customer-supplied encryption key.")


def reveals_checksums(obj: Object, headers: Mapping[str, str]) -> bool:
    """Whether a stat or patch shows checksums. Neither needs the object's key, but a wrong one is refused."""
    if digest := customer_key(headers):
        check_customer_key(obj, digest)
    return digest is not None or "customerEncryption" not in obj.fields


def key_fields(bucket: Bucket, kms_key: str | None, digest: str | None) -> Json:
    """The fields that record a new object's key."""
    if kms_key and _KEY_VERSION in str(kms_key):
        raise invalid("A Cloud KMS key name must not include a key version.")
    if digest and kms_key:
        raise conflict("A request cannot have both a customer-supplied encryption key and a Cloud KMS key.")
    if digest:
        return {"customerEncryption": {"encryptionAlgorithm": "AES256", "keySha256": digest}}
    kms_key = kms_key or bucket.option("encryption", "defaultKmsKeyName")
    return {"kmsKeyName": f"{kms_key}{_KEY_VERSION}1"} if kms_key else {}


def check_enforcement(bucket: Bucket, fields: Json) -> None:
    """Refuse a new object whose type of encryption the bucket restricts."""
    if "customerEncryption" in fields:
        kind = "customerSupplied"
    else:
        kind = "customerManaged" if "kmsKeyName" in fields else "googleManaged"
    config = bucket.option("encryption", f"{kind}EncryptionEnforcementConfig")
    if isinstance(config, dict) and config.get("restrictionMode") == "FullyRestricted":
        message = (
            "Requested encryption type for object is not compliant with "
            "the bucket's encryption enforcement configuration."
        )
        raise ApiError(412, "conditionNotMet", message)
