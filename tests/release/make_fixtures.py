"""Make the fixtures by running the release that they are named after. Later code must never remake them.

    git worktree add ../release 218f71f
    PYTHONPATH=$PWD/../release/src python tests/release/make_fixtures.py 218f71f

What differs from run to run is written `$WORK`, `$ENDPOINT`, `$INODE`, `$SESSION` and `$NOW`. A name that is a
hash of those is checked here against the formula by which the tests restore it.
Bulk bytes are left out: they come from a seed.
"""

import gzip
import inspect
import json
import os
import pickle
import re
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from inspect import Parameter
from pathlib import Path

import scenes
from google.oauth2.credentials import Credentials

import stitchfs
from stitchfs import GCSFileSystem, testing
from stitchfs.cli.app import build
from stitchfs.testing import Emulator, Fault

FIXTURES = Path(__file__).with_name(sys.argv[1])


def save(name, document):
    """JSON, with a line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items()]
    (FIXTURES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


@contextmanager
def scene():
    with Emulator() as server, tempfile.TemporaryDirectory() as root:
        os.environ.update(server.environ)
        server.create_bucket("bkt")
        yield server, scenes.Home(root)


def pickles(server, home):
    scenes.put_texts(server)
    plain = GCSFileSystem()
    tuned = GCSFileSystem("a-project", append_mode="compose", version_aware=True, timeout=timedelta(seconds=30))
    things = {"default": plain, "options": tuned, "credentials": GCSFileSystem(token=Credentials(scenes.TOKEN))}
    save("to_json.json", {name: things[name].to_json() for name in ("default", "options")})
    things["mapper"] = plain.get_mapper("bkt")
    readers = {
        "plain": plain.open("bkt/plain"),
        "gzip": plain.open("bkt/gzip"),
        "raw": plain.open("bkt/gzip", raw=True),
        "follow": plain.open("bkt/plain", follow=True),
    }
    for reader in readers.values():
        reader.read(7)
    for name, thing in (things | readers).items():
        (FIXTURES / f"{name}.pickle").write_bytes(pickle.dumps(thing))


def region_cache(server, home):
    put = {"small": (b"0123456789", {}), "encoded": (gzip.compress(b"decoded"), {"contentEncoding": "gzip"})}
    fs = GCSFileSystem(cache_dir=home.work)
    for key, (data, fields) in put.items():
        scenes.put(server, f"bkt/{key}", data, **fields)
        fs.open_region(f"bkt/{key}").close()
        fs.open_region(f"bkt/{key}", 2, 5).close()
        shutil.copytree(home.work / scenes.cache_name(server, f"bkt/{key}"), FIXTURES / "cache_dir" / key)


def objects(server, home):
    fs = GCSFileSystem()
    for mode in ("rewrite", "compose"):
        fs.pipe_file(f"bkt/{mode}", b"0", content_type="text/plain", metadata={"owner": "me"})
        for number in range(1, 4):
            fs.append(f"bkt/{mode}", b"%d" % number, append_mode=mode)
    with fs.open("bkt/synced twice", "wb") as file:
        file.write(b"0")
        file.sync()
        file.write(b"1")
    scenes.write_dated(home.work / "a.txt", b"text")
    home.run("sync", ".", "gs://bkt/tree").check_returncode()
    save("objects.json", {key: described(server, key) for key in server.names("bkt")})


def described(server, key):
    resource = server.stat(f"bkt/{key}")
    fields = {name: resource[name] for name in ("generation", "contentType", "metadata") if name in resource}
    return {"text": server.get(f"bkt/{key}").decode(), **fields}


def manifest(server, home):
    scenes.put_texts(server)
    scenes.write_dated(home.work / "a.txt", b"text")
    scenes.write_dated(home.work / "b.txt", b"more")
    for command in scenes.LOGGED:
        home.run(*command.split()).check_returncode()
    text = (home.work / "manifest.csv").read_text()
    (FIXTURES / "manifest.csv").write_text(re.sub(r"[\d-]{10}T[\d:.]+Z", "$NOW", text))


def queue(server, home):
    """Killed writers leave tails: 2 and 3 are merged and recorded but not yet deleted, and 4 still waits."""
    fs = GCSFileSystem()
    fs.pipe_file("bkt/log", b"0")
    fs.append("bkt/log", b"1", append_mode="group")
    for text, op in (("2", "list"), ("3", "delete"), ("4", "list")):
        (home.work / "tail").write_text(text)
        server.requests.clear()
        for stalled in ("delete", "batch") if op == "delete" else (op,):
            server.inject(Fault("stall", op=stalled, times=None))
        with home.start("cp", "-T", "--append", "--append-mode", "group", "tail", "gs://bkt/log") as process:
            while not any(request.fault for request in server.requests):
                time.sleep(0.1)
            process.kill()
        server.clear_faults()
    save("queue.json", {key: described(server, key) for key in server.names("bkt")})


def killed(name, server, home):
    data = scenes.big()
    if name == "download":
        scenes.put(server, "bkt/big", data)
    else:
        scenes.write_dated(home.work / "big", data)
    op, skip = {"download": ("download", 9), "session": ("upload_chunk", 2)}.get(name, ("upload", 2))
    server.inject(Fault("stall", op=op, skip=skip, times=None))
    with home.start(*scenes.TRANSFERS[name]) as process:
        while not any(request.fault for request in server.requests):
            time.sleep(0.1)
        time.sleep(3)
        process.kill()

    (file,) = home.resume.iterdir()
    text = file.read_text()
    header, *records = map(json.loads, text.strip().splitlines())
    assert file.name == scenes.resume_name(header["transfer"])
    left = {}
    if name == "download":
        partial = Path(header["partial"]).read_bytes()
        assert all(partial[each["start"] : each["end"]] == data[each["start"] : each["end"]] for each in records)
        left["partial_size"] = len(partial)
    elif name == "session":
        text = text.replace(records[0]["session"], "$SESSION")
        left["kept"] = sum(request.bytes_in for request in server.requests if request.status == 308)
    else:
        left["parts"] = server.names("bkt")
    text = text.replace(server.url, "$ENDPOINT").replace(str(home.work), "$WORK")
    text = text.replace(f'"inode": {header["source"].get("inode")}', '"inode": $INODE')
    (FIXTURES / f"{name}.resume").write_text(text)
    return left


def command(server, home):
    def flags(command):
        options = [each for each in command.params if each.opts[0].startswith("-")]
        return {flag: not each.is_flag for each in options for flag in [*each.opts, *each.secondary_opts]}

    program = build()
    save("flags.json", {"": flags(program), **{name: flags(each) for name, each in program.commands.items()}})
    save("transcript.json", scenes.transcript(home))
    save("exits.json", scenes.exits_when_stopped(server, home))


def signatures():
    """The parameters of each public method: those given by position only, either way, and by name only."""
    found = {}
    for module in (stitchfs, testing):
        for name, kind in inspect.getmembers(module, inspect.isclass):
            for method, function in inspect.getmembers(kind, inspect.isfunction):
                if name in module.__all__ and method[0] != "_" and function.__module__.startswith("stitchfs"):
                    parameters = inspect.signature(function).parameters.values()
                    found[f"{module.__name__}:{name}.{method}"] = [
                        [each.name for each in parameters if each.kind == how]
                        for how in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
                    ]
    save("signatures.json", found)


def main():
    FIXTURES.mkdir()
    for make in (pickles, region_cache):
        with scene() as (server, home):
            make(server, home)
    if FIXTURES != scenes.FIXTURES:  # the later release added these, and left the rest as it was
        for make in (manifest, queue):
            with scene() as (server, home):
                make(server, home)
        return
    signatures()
    for make in (objects, command):
        with scene() as (server, home):
            make(server, home)
    left = {}
    for name in scenes.TRANSFERS:
        with scene() as (server, home):
            left[name] = killed(name, server, home)
    save("left_by_kills.json", left)


if __name__ == "__main__":
    main()
