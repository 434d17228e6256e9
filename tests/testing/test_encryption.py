import base64
import hashlib

import pytest

KMS_KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


def key_headers(key=b"1" * 32, stem="x-goog-encryption"):
    return {
        f"{stem}-algorithm": "AES256",
        f"{stem}-key": base64.b64encode(key).decode(),
        f"{stem}-key-sha256": base64.b64encode(hashlib.sha256(key).digest()).decode(),
    }


def checksums(resource):
    assert "generation" in resource
    return resource.keys() & {"crc32c", "md5Hash"}


@pytest.mark.parametrize("kind", ["kms", "customer"])
def test_only_an_upload_and_a_stat_give_checksums(api, rebuild, kind):
    if kind == "kms":
        rebuild(encryption={"defaultKmsKeyName": KMS_KEY})
    else:
        api.headers = key_headers() | key_headers(stem="x-goog-copy-source-encryption")
    assert checksums(api.upload("a").json) == checksums(api.stat("a").json) == {"crc32c", "md5Hash"}
    download = api.download("a")
    assert (download.body, download.headers["x-goog-hash"]) == (b"new", None)
    resources = [
        api.list().json["items"][0],
        api.compose("b", ["a"]).json,
        api.rewrite("a", "c").json["resource"],
        api.rewrite("a", "d", verb="copyTo").json,
        api.move("a", "e").json,
    ]
    assert not any(map(checksums, resources))


def test_what_works_without_the_key(api):
    api.headers = key_headers()
    session = api.start("k")
    api.headers = {}
    digest = api.chunk(session, 0, b"z", 1).json["customerEncryption"]["keySha256"]
    assert digest == key_headers()["x-goog-encryption-key-sha256"]
    assert not checksums(api.stat("k").json)
    assert not checksums(api.patch("k", {"contentType": "a/b"}).json)
    assert api.compose("c", ["k"]).error == (400, "resourceIsEncryptedWithCustomerEncryptionKey")
    generation = api.move("k", "m").json["generation"]
    assert (api.delete("m").status, api.restore("m", generation=generation).status) == (204, 200)
    assert api.download("m", key_headers()).body == b"z"


def test_a_key_on_a_chunk_is_ignored(api):
    assert "customerEncryption" not in api.chunk(api.start("k"), 0, b"z", 1, key_headers()).json


def test_a_rewrite_without_a_new_key_decrypts(api):
    api.upload("a", b"", key_headers())
    assert api.rewrite("a", "b", headers=key_headers(stem="x-goog-copy-source-encryption")).json["done"]
    assert api.download("b").status == 200


def test_the_wrong_key(api):
    api.upload("secret", headers=key_headers())
    api.upload("plain")
    api.headers = key_headers(b"2" * 32)
    assert api.stat("secret").error == (400, "customerEncryptionKeyIsIncorrect")
    assert api.stat("plain").error == (400, "resourceNotEncryptedWithCustomerEncryptionKey")
    assert api.download("secret").status == api.download("plain").status == 400
    assert api.upload("k", kmsKeyName=KMS_KEY).status == 409


@pytest.mark.parametrize(
    ("header", "value", "part"),
    [
        ("algorithm", None, "Algorithm"),
        ("algorithm", "AES128", "Algorithm"),
        ("key", None, "KeyFormat"),
        ("key", "not base64", "KeyFormat"),
        ("key", "c2hvcnQ=", "KeyFormat"),
        ("key-sha256", None, "KeySha256"),
        ("key-sha256", "c2hvcnQ=", "KeySha256"),
    ],
)
def test_a_malformed_key(api, header, value, part):
    headers = key_headers() | {f"x-goog-encryption-{header}": value}
    answer = api.upload("k", headers={name: text for name, text in headers.items() if text})
    assert answer.error == (400, f"customerEncryption{part}IsInvalid")
