"""The gRPC address, which is known from the start and served from the first zonal bucket on."""

import socket
import sys
from collections.abc import Callable
from importlib.util import find_spec

from stitchfs.testing._service import Service
from stitchfs.testing._traffic import Traffic


class GrpcPort:
    """Holds a port without listening, so that a server with no zonal bucket never loads gRPC or starts its threads."""

    def __init__(self, host: str, service: Service, traffic: Traffic) -> None:
        self._service, self._traffic = service, traffic
        self._stop: Callable[[], None] | None = None
        self._socket = socket.socket()
        self._socket.bind((host, 0))
        # Lets gRPC bind it too. Set any earlier, it would let the kernel pick a port that another emulator holds.
        if sys.platform != "win32":
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.address = f"{host}:{self._socket.getsockname()[1]}"
        with service.lock:
            service.on_zonal_bucket = self._serve
            if any(bucket.zonal for bucket in service.store.buckets.values()):
                self._serve()

    def close(self) -> None:
        with self._service.lock:
            self._service.on_zonal_bucket = None
        if self._stop:
            self._stop()
        self._socket.close()

    def _serve(self) -> None:
        if self._stop or not find_spec("grpc"):
            return
        try:
            from stitchfs.testing._grpc.server import serve
        except ImportError:  # gRPC came with another package, without the rest of the `zonal` extra
            return
        if sys.platform != "linux":  # elsewhere gRPC cannot share the port
            self._socket.close()
        self._stop = serve(self.address, self._service, self._traffic)
