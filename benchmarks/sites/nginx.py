"""nginx over TLS, answering reads as the service does, with no delay: what is left is the client's own cost."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from string import Template

import certifi

from benchmarks import content, environment
from benchmarks.clients.base import key_of
from benchmarks.sites.base import Site
from benchmarks.sites.meters import process_usage

PROGRAM = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
_GENERATION = "1700000000000000"
_TIME = "2023-11-14T22:13:20.000Z"


class Nginx(Site):
    description = "nginx over TLS, with no delay"
    root = "bench/run"

    def __init__(self, scratch: Path, running: ExitStack) -> None:
        import trustme

        super().__init__(scratch)
        self._scratch, self._running = scratch, running
        self._home = scratch / "nginx"
        self._home.mkdir()
        self._checksums: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        authority = trustme.CA()
        # With the usual roots, since clients differ in how often they parse them.
        (self._home / "ca.pem").write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self._home / "server.pem")

    def put(self, folder: str, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            key = f"{key_of(folder)}/{name}"
            self._checksums[key], self._sizes[key] = content.crc([data]), len(data)
            resource = {
                "kind": "storage#object",
                "bucket": "bench",
                "name": key,
                "size": str(len(data)),
                "crc32c": self._checksums[key],
                "generation": _GENERATION,
                "metageneration": "1",
                "timeCreated": _TIME,
                "updated": _TIME,
            }
            for tree, body in (("media", data), ("stat", json.dumps(resource).encode())):
                file = self._home / tree / key
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(body)
        self._restart()

    def remove(self, folder: str) -> None:
        for tree in ("media", "stat"):
            shutil.rmtree(self._home / tree / key_of(folder), ignore_errors=True)

    def checksums(self, folder: str) -> dict[str, str]:
        prefix = f"{key_of(folder)}/"
        return {key.removeprefix(prefix): crc for key, crc in self._checksums.items() if key.startswith(prefix)}

    def empty(self) -> None:
        self._checksums.clear()
        super().empty()

    def _restart(self) -> None:
        """The sizes and checksums are part of its configuration."""
        self._running.close()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        objects = "\n".join(f'/media/{key} "{self._sizes[key]} {crc}";' for key, crc in self._checksums.items())
        whole = "\n".join(f'"~^{size} ({_whole_range(size)})?$" $crc;' for size in set(self._sizes.values()))
        values = {"PORT": port, "OBJECTS": objects, "WHOLE": whole, "GEN": _GENERATION}
        template = Template(Path(__file__).with_name("nginx.conf").read_text())
        (self._home / "nginx.conf").write_text(template.safe_substitute(values))

        command = [PROGRAM, "-p", self._home, "-c", "nginx.conf", "-e", "stderr"]
        if os.geteuid() == 0:  # only then does it look up its default group, which may not exist
            command += ["-g", "user root;"]
        server = self._running.enter_context(subprocess.Popen(command))
        self._running.callback(server.kill)
        _await_port(server, port)
        roots = str(self._home / "ca.pem")
        self.meter = partial(process_usage, server.pid)
        self.environ = environment.for_endpoint(f"https://127.0.0.1:{port}", str(self._scratch))
        self.environ |= {"REQUESTS_CA_BUNDLE": roots, "SSL_CERT_FILE": roots}


def _whole_range(size: int) -> str:
    """A pattern for the Range headers that cover an object. nginx cannot compare numbers."""
    return f"bytes=0-({_at_least(max(size - 1, 0))})?|bytes=-({_at_least(size)})"


def _at_least(number: int) -> str:
    text = str(number)
    as_long = [f"{text[:n]}[{int(d) + 1}-9][0-9]{{{len(text) - n - 1}}}" for n, d in enumerate(text) if d != "9"]
    return "|".join([text, *as_long, f"[0-9]{{{len(text) + 1},}}"])


def _await_port(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise OSError("nginx did not start")


@contextmanager
def start(scratch: Path) -> Iterator[Nginx]:
    with ExitStack() as running:
        yield Nginx(scratch, running)
