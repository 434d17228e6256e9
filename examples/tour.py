"""A tour of stitchfs. It works in a new folder under the URL that it is given, and then removes that.

make demo                           # on the local server
make demo URL=gs://bucket/prefix    # on a real bucket
"""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import fsspec

SOURCE = Path(__file__).resolve().parent.parent / "src"
MiB = 2**20


def stitchfs(*args):
    print("$ stitchfs", *args, flush=True)
    if subprocess.run([sys.executable, "-m", "stitchfs", *args]).returncode:
        sys.exit("The command failed.")


def files_in(folder):
    found = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in found}


def expect(condition, claim):
    if not condition:
        sys.exit(f"FAILED: {claim}")
    print(f"  ok: {claim}")


def copy_a_tree(fs, root):
    print("\n1. Copy this repository's source up and back")
    with tempfile.TemporaryDirectory() as folder:
        stitchfs("cp", "-r", "--exclude", "*.pyc", os.path.relpath(SOURCE), f"{root}/src")
        stitchfs("cp", "-r", f"{root}/src", folder)
        returned = files_in(Path(folder, "src"))
    expect(returned == files_in(SOURCE), f"all {len(returned)} files came back the same")


def append(fs, root):
    print("\n2. Append 6 bytes to an object of 8 MiB, in both modes")
    start = os.urandom(8 * MiB)
    for mode in ("rewrite", "compose"):
        fs.pipe(f"{root}/{mode}.log", start)
        before = fs.metrics["bytes_sent"]
        with fs.open(f"{root}/{mode}.log", "ab", append_mode=mode) as file:
            file.write(b"hello\n")
        sent = fs.metrics["bytes_sent"] - before
        expect(fs.cat(f"{root}/{mode}.log") == start + b"hello\n", f"{mode} added them, and sent {sent:,} bytes")


def fail_half_way(fs, root):
    print("\n3. Raise an exception half-way through a write")
    fs.pipe(f"{root}/checkpoint", b"good")
    with suppress(RuntimeError), fs.open(f"{root}/checkpoint", "wb") as file:
        file.write(b"half of a new")
        raise RuntimeError
    expect(fs.cat(f"{root}/checkpoint") == b"good", "the old object is untouched")


def read_at_an_offset(fs, root):
    print("\n4. Read at an offset")
    with fs.open(f"{root}/compose.log") as file:
        data = file.read_at(8 * MiB, 100)
        expect((data, file.tell()) == (b"hello\n", 0), f"read_at({8 * MiB}, 100) gave {data}, and the position stayed")


def open_a_region(fs, root):
    print("\n5. Open a read-only region")
    with fs.open_region(f"{root}/compose.log") as region:
        view = region.data
        claim = f"{len(region):,} bytes as a read-only memoryview of an {type(view.obj).__name__}"
        expect(view.readonly and view[-6:] == b"hello\n", claim)


def main(url):
    fs, root = fsspec.filesystem("gs"), f"{url.rstrip('/')}/stitchfs-tour-{secrets.token_hex(4)}"
    print(f"Working in {root}, at {fs.base}")
    fs.mkdir(root)
    try:
        for step in (copy_a_tree, append, fail_half_way, read_at_an_offset, open_a_region):
            step(fs, root)
    finally:
        fs.rm(root, recursive=True)
    print(f"\nRemoved {root}.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].lower().startswith("gs://") or not sys.argv[1][5:].strip("/"):
        sys.exit("usage: tour.py gs://BUCKET[/PREFIX]")
    try:
        main(sys.argv[1])
    except (OSError, ValueError) as error:
        sys.exit(f"tour.py: {error}")
