"""usage: python -m benchmarks.libcurl [-r] SOURCE TARGET

Copy a file, or with -r the files of a folder, to or from a gs:// path at $BENCH_ENDPOINT.
"""

import json
import os
import sys
import time
from binascii import b2a_base64

from benchmarks.libcurl.loop import Loop
from benchmarks.libcurl.storage import Storage


def main() -> None:
    if "--help" in sys.argv:
        print(__doc__)
        return
    *folder, source, target = sys.argv[1:]
    downloading = source.startswith("gs://")
    url, local = (source, target) if downloading else (target, source)
    path = url.removeprefix("gs://")
    storage = Storage(os.environ["BENCH_ENDPOINT"], path.partition("/")[0])
    if key := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        _sign_in(storage.loop, json.loads(_read(key)))

    if downloading and folder:
        os.mkdir(local)
        storage.download(storage.find(path), lambda name, data: _write(local + name.removeprefix(path), data))
    elif downloading:
        storage.get_file(path, local)
    elif folder:
        storage.upload((f"{path}/{name}", _read(f"{local}/{name}")) for name in os.listdir(local))
    else:
        storage.put_file(local, path)


def _sign_in(loop: Loop, account: dict[str, str]) -> None:
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding

    now, scope = int(time.time()), "https://www.googleapis.com/auth/devstorage.full_control"
    claims = {"iss": account["client_email"], "aud": account["token_uri"], "scope": scope, "iat": now, "exp": now + 600}
    message = b".".join(_encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims))
    key = serialization.load_pem_private_key(account["private_key"].encode(), None, unsafe_skip_rsa_key_validation=True)
    signature = _encode(key.sign(message, padding.PKCS1v15(), hashes.SHA256()))
    form = b"grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=%b.%b" % (message, signature)
    token = json.loads(loop.call(account["token_uri"], body=form))["access_token"]
    loop.headers.append(f"Authorization: Bearer {token}")


def _encode(data: bytes) -> bytes:
    return b2a_base64(data).translate(bytes.maketrans(b"+/", b"-_"), b"=\n")


def _read(local: str) -> bytes:
    with open(local, "rb", buffering=0) as file:
        return file.read()


def _write(local: str, data: bytes) -> None:
    with open(local, "wb", buffering=0) as file:
        file.write(data)


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # without taking the interpreter apart
