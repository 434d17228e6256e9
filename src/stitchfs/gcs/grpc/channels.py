"""Whether this process can speak gRPC, to which address, and over which connection."""

from __future__ import annotations

import errno
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pycurl

from stitchfs.errors import failure
from stitchfs.gcs.endpoint import Endpoint
from stitchfs.runtime.forking import delaying_forks, on_fork
from stitchfs.runtime.threads import in_thread, threads_are_green
from stitchfs.version import __version__

_ADDRESS_VARIABLE = "STORAGE_EMULATOR_HOST_GRPC"
_SETTINGS = {
    "grpc.primary_user_agent": f"stitchfs/{__version__}",
    "grpc.enable_retries": 0,  # there is one retry policy, and it is ours
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,  # so that a new channel is a new connection
    "grpc.max_receive_message_length": -1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
}


class NoGrpc(Exception):
    """gRPC cannot be used here. The text says what to do about it."""

    def for_write(self, subject: object) -> OSError:
        cause = f"The bucket is zonal (Rapid), and takes writes only over gRPC. {self}"
        return failure(OSError, subject, cause, errno.ENOTSUP)


@dataclass(frozen=True, slots=True)
class Route:
    """An address, reached by the proxy and with the certificates that the JSON API is."""

    target: str
    secure: bool
    proxy: str = field(repr=False)
    roots: bytes | None
    key: bytes | None = field(repr=False)
    certificate: bytes | None = field(repr=False)


_channels: dict[Route, Any] = {}
_obstacle: str | None = None


def _note_fork() -> None:
    # Whoever loaded gRPC may have started its threads, and the child has their locks without them.
    global _obstacle
    if "grpc" in sys.modules:
        _obstacle = (
            "gRPC cannot be used in a process that was forked after it was loaded: "
            "start the process with multiprocessing's 'spawn' or 'forkserver' method"
        )


on_fork(after_in_child=_note_fork)


def route_to(endpoint: Endpoint) -> Route:
    """Another server than Google's has to name its own address: its data must not go to Google."""
    if _obstacle:
        raise NoGrpc(_obstacle)
    if threads_are_green():
        raise NoGrpc("gRPC needs real threads, which gevent has replaced: write from a process that is not patched")
    url = urlsplit(endpoint.url)
    if not endpoint.is_google:
        if not (address := os.environ.get(_ADDRESS_VARIABLE, "").strip()):
            raise NoGrpc(f"The endpoint is not Google's, so set {_ADDRESS_VARIABLE} to its gRPC address")
        url = urlsplit(address if "://" in address else f"http://{address}")
    curl = dict(endpoint.curl_settings())
    tls = map(curl.get, (pycurl.CAINFO, pycurl.SSLKEY_BLOB, pycurl.SSLCERT_BLOB))
    return Route(f"dns:///{url.netloc}", url.scheme == "https", curl[pycurl.PROXY], *tls)


async def channel(route: Route) -> Any:
    """The process's one channel on that route. The first takes a thread, as loading the stubs is slow."""
    return _channels.get(route) or _channels.setdefault(route, await in_thread(_connect, route))


def retire(route: Route) -> None:
    """Its connection may be dead, so later streams get another. Those that it carries go on."""
    _channels.pop(route, None)


def _connect(route: Route) -> Any:
    global _obstacle
    try:
        with delaying_forks():
            import stitchfs.gcs.grpc.stubs  # noqa: F401
    except ImportError:
        _obstacle = "Install what that needs: pip install 'stitchfs[zonal]'"
        raise NoGrpc(_obstacle) from None
    import grpc

    proxy = {"grpc.http_proxy": route.proxy} if route.proxy else {"grpc.enable_http_proxy": 0}
    settings = [*_SETTINGS.items(), *proxy.items()]
    if not route.secure:
        return grpc.insecure_channel(route.target, settings)
    roots = Path(os.fsdecode(route.roots)).read_bytes() if route.roots else None
    return grpc.secure_channel(
        route.target, grpc.ssl_channel_credentials(roots, route.key, route.certificate), settings
    )
