"""The files and objects that every command line starts from, and what is compared after it."""

import base64
import csv
import gzip
import io
import json
import os
import re
import shlex
import subprocess
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import urlopen

from benchmarks import environment
from tests.transfer.trees import read_tree, write_tree

COMMANDS = ("cp", "mv", "rsync", "rm", "ls", "cat", "restore", "set", "hash", "mb", "rb")
_IN_GCLOUD = {
    "set": "objects update",
    "mb": "buckets create",
    "rb": "buckets delete",
    "--metadata": "--update-custom-metadata",
    "--remove-metadata": "--remove-custom-metadata",
    "--clear-metadata": "--clear-custom-metadata",
}
THEN = 1_600_000_000  # when the files were last changed

FILES = [
    "a.txt", "b.html", "LOUD.HTML", "plain", "with space.txt", "café.txt", "odd[1].txt", "empty/", "out/a.txt",
    "dir/a.txt", "dir/b.log", "dir/.hidden", "dir/sub/c.txt", "dir/sub/d.log", "dir/.config/e.txt", "hollow/f.txt",
    "hollow/inner/", "linked/f.txt",
]  # fmt: skip
OBJECTS = [
    "top.txt", "other.txt", "pre/a.txt", "pre/b.log", "pre/.hidden", "pre/sub/c.txt", "pre/sub/d.log", "prefix.txt",
    "marked/", "marked/f.txt", "marked/inner/", "both", "both/child",
]  # fmt: skip
_KEY = base64.b64encode(bytes(range(32))).decode()
_MTIME = "goog-reserved-file-mtime"
_POSIX = {_MTIME: str(THEN - 100), "goog-reserved-file-atime": str(THEN - 50), "goog-reserved-posix-mode": "750"}
_WITH_FIELDS = {
    "typed.txt": {"contentType": "text/x-own", "cacheControl": "max-age=5", "metadata": {"colour": "red"}},
    "posix/run.sh": {"metadata": _POSIX},
    "damaged.sh": {"metadata": _POSIX | {_MTIME: "noon", "goog-reserved-posix-uid": "-4"}},
    "older/a.txt": {"metadata": {_MTIME: str(THEN - 1)}},
    "equal/a.txt": {"metadata": {_MTIME: str(THEN)}},
    "newer/a.txt": {"metadata": {_MTIME: str(THEN + 1)}},
}
_FIELDS = (
    "contentType", "contentEncoding", "cacheControl", "contentDisposition", "contentLanguage", "customTime",
    "storageClass", "customerEncryption",
)  # fmt: skip
_SETTINGS = ("location", "storageClass", "hierarchicalNamespace", "iamConfiguration")
_OWN_KEYS = ("stitchfs-commits", "mtime")  # docs/internals/formats.md says why we add these


def outcome(program, line, server, scratch):
    """Run a line of shell, in which `cp` and the others are those of `program`, on an empty server."""
    folder = _fill(server, scratch / "work")
    own = _IN_GCLOUD if program[0] == "gcloud" else {}
    line = re.sub(r"--[\w-]+", lambda flag: own.get(flag[0], flag[0]), line)
    command = rf"(^|&& |; |\| )({'|'.join(COMMANDS)})(?= )"
    line = re.sub(command, lambda found: f"{found[1]}{shlex.join(program)} {own.get(found[2], found[2])}", line)
    environ = environment.for_endpoint(server.url, str(scratch)) | {"XDG_STATE_HOME": str(scratch / "state")}
    process = subprocess.run(
        ["sh", "-c", f"KEY={_KEY}\n{line}"],
        cwd=folder,
        env=environ,
        input="",
        capture_output=True,
        text=True,
        umask=0o022,
        timeout=200,
    )
    found = {"exit status": process.returncode}
    found |= {name: _file(folder / name, data) for name, data in read_tree(folder).items()}
    for bucket in ("bkt", "two"):
        try:
            found |= {f"gs://{bucket}/{key}": _object(server, f"{bucket}/{key}") for key in server.names(bucket)}
        except FileNotFoundError:
            found[f"gs://{bucket}"] = "deleted"
    with suppress(HTTPError), urlopen(f"{server.url}/storage/v1/b/new") as reply:
        found["gs://new"] = {name: value for name, value in json.load(reply).items() if name in _SETTINGS}
    return found, process.stderr


def _fill(server, folder):
    write_tree(folder, {name: f"file {name}\n".encode() for name in FILES} | {"zero": b""})
    for path in folder.rglob("*"):
        os.utime(path, (THEN, THEN))
    (folder / "linked/out.txt").symlink_to("../plain")
    (folder / "b.html").chmod(0o640)
    server.create_bucket("bkt")
    server.create_bucket("two")
    for key, fields in ({key: {} for key in OBJECTS} | _WITH_FIELDS).items():
        server.put(f"bkt/{key}", b"" if key.endswith("/") else f"object {key}\n".encode(), **fields)
    server.put("bkt/packed.txt", gzip.compress(b"unpacked\n", mtime=0), contentEncoding="gzip")
    return folder


def _file(path, data):
    if path.suffix == ".csv":
        return sorted(map(_row, csv.DictReader(io.StringIO(data.decode()))))
    stat = path.stat()
    is_dated = path.is_file() and stat.st_mtime < THEN + 1000
    return {"data": repr(data), "mode": f"{stat.st_mode:o}", "mtime": int(stat.st_mtime) if is_dated else "now"}


def _row(row):
    """For a source that a manifest lists as done, gcloud logs the destination as it was typed."""
    return [row["Source"], row["Destination"] if row["Result"] == "OK" else "", row["Source Size"], row["Result"]]


def _object(server, path):
    resource, data = server.stat(path), server.get(path)
    metadata = {key: value for key, value in resource.get("metadata", {}).items() if key not in _OWN_KEYS}
    if resource.get("contentEncoding") == "gzip" and data.startswith(b"\x1f\x8b"):  # the headers differ
        data = b"gzip of " + gzip.decompress(data)
    return {"data": repr(data), "metadata": metadata, **{name: resource[name] for name in _FIELDS if name in resource}}
