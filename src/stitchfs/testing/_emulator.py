"""The public handle on a server that runs in a thread of this process."""

import asyncio
import copy
import errno
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from stitchfs.testing import _buckets as buckets
from stitchfs.testing._appendable import Appendable
from stitchfs.testing._content import Content
from stitchfs.testing._drafts import draft_object
from stitchfs.testing._faults import Fault
from stitchfs.testing._messages import ANYONE, ApiError
from stitchfs.testing._model import Object
from stitchfs.testing._record import Notification, Record
from stitchfs.testing._resources import render
from stitchfs.testing._rules import SETTABLE_FIELDS
from stitchfs.testing._service import Service
from stitchfs.testing._store import Settings, Store

if TYPE_CHECKING:
    from stitchfs.testing._server import Server


class Emulator(Settings):
    """A strict in-memory Google Cloud Storage server on 127.0.0.1.

    Use it as a context manager, or call `start` and `stop`. `latency`, `bandwidth`, `write_interval` and
    `page_size` are also attributes, which can be set while it runs.

    Args:
        port: The port to listen on. 0 picks a free one.
        latency: Seconds added to each request.
        bandwidth: Bytes a second for each stream, in both directions. None is unlimited.
        write_interval: The least seconds between writes to one name. A faster write gets 429.
        page_size: The most entries in one page of a listing.
        md5: Whether objects get an MD5. One that a client supplies is checked either way.
        ssl_context: Serve HTTPS with this context.
        seed: Seeds the faults that have a probability, and the order in which a batch runs.

    Attributes:
        requests: A record of each request, in order of arrival, with `op`, `method`, `bucket`, `name`,
            `query`, `headers`, `status` (0 if it was not handled), `bytes_in`, `bytes_out`, `fault` and
            `client_port`.
        notifications: The changes that requests have made, as a bucket would announce them: each with `event`
            (such as "OBJECT_FINALIZE"), `bucket`, `name` and `generation`.
    """

    def __init__(
        self,
        port: int = 0,
        latency: float = 0.0,
        bandwidth: float | None = None,
        write_interval: float = 0.0,
        page_size: int = 1000,
        md5: bool = True,
        ssl_context: ssl.SSLContext | None = None,
        seed: int = 0,
    ) -> None:
        if not 0 <= port <= 65535:
            raise ValueError(f"port must be from 0 to 65535, not {port}")
        super().__init__(latency, bandwidth, write_interval, page_size, md5)
        self.requests: list[Record] = []
        self.notifications: list[Notification] = []
        self._initial = Settings(latency, bandwidth, write_interval, page_size, md5)
        self._port, self._ssl_context = port, ssl_context
        self._service = Service(self, seed, self.notifications, soft_delete=True)
        self._running: tuple[Server, asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._url = self._grpc_address = ""

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Begin to serve. Raises `OSError` if the port is taken."""
        from stitchfs.testing._server import Server  # aiohttp is optional, and slow to import

        if self._running:
            raise RuntimeError("the emulator is already running")
        server, loop = Server(self._service, self.requests), asyncio.SelectorEventLoop()
        thread = threading.Thread(target=loop.run_forever, name="stitchfs-emulator", daemon=True)
        thread.start()
        try:
            starting = server.start(self._port, self._ssl_context)
            self._url = asyncio.run_coroutine_threadsafe(starting, loop).result()
        except BaseException:
            _end_loop(loop, thread)
            raise
        self._running, self._grpc_address = (server, loop, thread), server.grpc.address
        return self

    def stop(self) -> None:
        """Drop every connection and stop. Raises what a `before` callback raised, if one did."""
        if not self._running:
            return
        (server, loop, thread), self._running = self._running, None
        if not thread.is_alive():  # in a forked child, the server is the parent's
            return
        asyncio.run_coroutine_threadsafe(server.stop(), loop).result()
        _end_loop(loop, thread)
        if server.traffic.callback_errors:
            raise server.traffic.callback_errors[0]

    @property
    def url(self) -> str:
        """The endpoint, such as `http://127.0.0.1:4443`."""
        if not self._url:
            raise RuntimeError("the emulator has not been started")
        return self._url

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point clients here, and keep them from contacting Google."""
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "STORAGE_EMULATOR_HOST_GRPC": self._grpc_address,
            "NO_GCE_CHECK": "true",
            "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }

    def create_bucket(self, name: str, **fields: Any) -> dict[str, Any]:
        """Make a bucket with fields of the JSON resource, such as `versioning={"enabled": True}`."""
        _check_fields(fields, buckets.SETTABLE_FIELDS)
        with self._store(name) as store:
            bucket = buckets.add_bucket(store, name, copy.deepcopy(fields))
            return copy.deepcopy(buckets.bucket_resource(bucket, self._url))

    def put(
        self, path: str, data: bytes | bytearray | memoryview, *, finalized: bool = True, **fields: Any
    ) -> dict[str, Any]:
        """Store `bucket/key` with fields of the JSON resource, past any hold. Returns the resource.

        In a zonal bucket, `finalized=False` leaves the object open to appends.
        """
        _check_fields(fields, [*SETTABLE_FIELDS, "storageClass", "kmsKeyName"])
        content = Content([data if isinstance(data, bytes) else memoryview(data).tobytes()])
        md5 = content.md5_base64() if self.md5 else None
        resource = {"contentType": "application/octet-stream", **copy.deepcopy(fields)}
        bucket_name, name = _split(path)
        with self._store(path) as store:
            bucket = store.bucket(bucket_name)
            draft = draft_object(bucket, name, resource, kms_key=fields.get("kmsKeyName"))
            if fields.get("storageClass"):  # under Autoclass too, to stand for an object that has cooled
                draft.storage_class = fields["storageClass"].upper()
            if not finalized:
                if not bucket.zonal:
                    raise ValueError(f"only a zonal bucket has unfinalized objects, and {bucket_name} is not one")
                draft.appendable = Appendable(store.now)
            return self._describe(store.insert(bucket, draft, content, md5))

    def get(self, path: str) -> bytes:
        """The stored bytes of `bucket/key`. Raises `FileNotFoundError`, as `stat` and `delete` do."""
        with self._store(path) as store:
            content = _find(store, path).content
        return content.read()

    def stat(self, path: str) -> dict[str, Any]:
        """The JSON resource of `bucket/key`."""
        with self._store(path) as store:
            return self._describe(_find(store, path))

    def delete(self, path: str) -> None:
        """Delete `bucket/key`, past any hold."""
        with self._store(path) as store:
            obj = _find(store, path)
            obj.bucket.remove(obj, store.now())

    def names(self, bucket: str) -> list[str]:
        """Every live key in a bucket, sorted."""
        with self._store(bucket) as store:
            return list(store.bucket(bucket).live_names.starting_at(""))

    def inject(self, fault: Fault) -> None:
        """Add a fault. A request is hit by the first one that matches it."""
        if not isinstance(fault, Fault):
            raise TypeError(f"inject takes a Fault, not {fault!r}")
        with self._service.lock:
            self._service.schedule.inject(fault)

    def clear_faults(self) -> None:
        with self._service.lock:
            self._service.schedule.clear_faults()

    def before(self, op: str | None, callback: Callable[[], object], skip: int = 0) -> None:
        """Call `callback()` once, just before the next `op` is handled, after letting `skip` of them pass.

        The request waits for it, while others are served: it may call `put`, or use a client.
        """
        with self._service.lock:
            self._service.schedule.before(op, callback, skip)

    def grant(
        self,
        token: str | None,
        permissions: str | Iterable[str],
        prefix: str = "",
        expires_in: float | None = None,
    ) -> None:
        """Give a bearer token permissions, such as "storage.objects.get" or "*", on keys under `prefix`.

        A role, such as "roles/storage.objectUser", stands for its permissions.
        From the first grant on, every request needs one. None is the anonymous caller, and a service account's
        address stands for the URLs that it signs. Grants add up.
        """
        with self._service.lock:
            listed = [permissions] if isinstance(permissions, str) else permissions
            self._service.store.access.grant(token, listed, prefix, expires_in)

    def revoke(self, token: str | None) -> None:
        """Make a token unknown, so that it gets 401."""
        with self._service.lock:
            self._service.store.access.revoke(token)

    def advance(self, seconds: float) -> None:
        """Move the server's clock, which governs timestamps, expiry, retention and `write_interval`."""
        with self._service.lock:
            self._service.store.clock_offset += seconds

    def reset(self) -> None:
        """Forget all buckets, faults, grants and logs, and restore the constructor's settings."""
        vars(self).update(vars(self._initial))
        self._service.reset()
        self.requests.clear()
        self.notifications.clear()

    @contextmanager
    def _store(self, path: str) -> Iterator[Store]:
        """Lock the store, and turn its refusals into Python's own errors."""
        try:
            with self._service.lock:
                yield self._service.store
        except ApiError as error:
            if code := {404: errno.ENOENT, 409: errno.EEXIST}.get(error.status):
                raise OSError(code, error.message, path) from None
            raise ValueError(error.message) from None

    def _describe(self, obj: Object) -> dict[str, Any]:
        current = {"size": str(obj.content.size), "crc32c": obj.content.crc32c_base64()}  # these never lag
        return copy.deepcopy(render([obj], self._url, None, ANYONE)[0]) | current


def _split(path: str) -> tuple[str, str]:
    """A test often has the URL that it gave to the code under test, so a scheme is allowed."""
    bucket, _, name = path.removeprefix("gs://").removeprefix("gcs://").partition("/")
    return bucket, name


def _find(store: Store, path: str) -> Object:
    bucket, name = _split(path)
    return store.bucket(bucket).find(name)


def _check_fields(fields: dict[str, Any], known: Iterable[str]) -> None:
    if unknown := fields.keys() - set(known):
        raise TypeError(f"unknown field {min(unknown)!r}: choose from {', '.join(sorted(known))}")


def _end_loop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
