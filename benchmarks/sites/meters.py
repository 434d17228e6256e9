"""Asks a server what it has spent. Trials import this, so it imports no client."""

import http.client
import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.trial import Usage


def control(url: str, method: str, route: str, **arguments: Any) -> Any:
    """Call one of the local server's private routes."""
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method, f"/_emulator/{route}", json.dumps(arguments))
        response = connection.getresponse()
        reply = json.load(response)
    if response.status != 200:
        raise OSError(f"The local server refused {route}: {reply['error']}")
    return reply


def server_usage(url: str) -> Usage:
    counters = control(url, "GET", "counters")
    moved = counters["bytes_in"] + counters["bytes_out"]
    return Usage(counters["cpu_seconds"], counters["requests"], moved, counters["faults"])


def process_usage(pid: int) -> Usage:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return Usage((int(user) + int(system)) / os.sysconf("SC_CLK_TCK"))
