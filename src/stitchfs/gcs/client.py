"""What all the requests of one filesystem share."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stitchfs import metrics
from stitchfs.errors import failure
from stitchfs.gcs import endpoint
from stitchfs.gcs.auth import CredentialsError, Identity
from stitchfs.gcs.endpoint import Endpoint
from stitchfs.gcs.keyring import Keyring
from stitchfs.http.congestion import Window
from stitchfs.http.retry import Clock, RetryState
from stitchfs.http.throttle import Throttle
from stitchfs.options import Options
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Future, Task, shield
from stitchfs.runtime.threads import in_thread

_Result = TypeVar("_Result")


@dataclass(slots=True)
class BucketState:
    """What the replies so far have shown about one bucket."""

    window: Window = field(default_factory=Window)
    edge_cached: bool = False  # whether the last object that was read may have come from the edge cache
    rapid: bool = False  # it holds objects of the class RAPID, whose generation may grow
    zonal: bool = False  # it takes writes only over gRPC


class Client:
    """Credentials, keys, endpoint, timeout and metrics, whichever protocol a bucket speaks. Making one is local."""

    def __init__(self, options: Options) -> None:
        self.endpoint_url = options.endpoint_url  # as it was given. `url` may have to sign in first
        self.timeout = options.timeout
        self.requester_pays = bool(options.requester_pays)
        self.temp_prefix = options.temp_prefix
        self.identity = Identity(options)
        self.keys = Keyring(options)
        self.metrics = metrics.Metrics()
        self.clock = Clock()
        self._shared = _Shared(options, self.identity)

    def with_timeout(self, timeout: float) -> Client:
        """The same credentials and state, with another bound on time without progress."""
        twin = copy.copy(self)
        twin.timeout = timeout
        return twin

    @property
    def endpoint(self) -> Endpoint:
        """Known after `prepare` or any request. Before that, finding it blocks."""
        if found := self._shared.endpoint:
            return found
        with signing_in("gs://"):
            return self._shared.resolve()

    @property
    def url(self) -> str:
        return self.endpoint.url

    @property
    def project(self) -> str | None:
        with signing_in("gs://"):
            return self.identity.found().project

    def state_of(self, bucket: str) -> BucketState:
        states = self._shared.buckets
        return states.get(bucket) or states.setdefault(bucket, BucketState())

    def throttle(self, *, up: bool) -> Throttle | None:
        return self._shared.throttles[not up]

    def retries(self, subject: object) -> RetryState:
        return RetryState(subject, self.timeout, self.clock, self.metrics)

    async def prepare(self) -> None:
        """For code that needs `endpoint`, `url`, `project` or the identity before its first request."""
        with signing_in("gs://"):
            if not self.identity.is_found:
                await self._shared.in_thread(self.identity.find)
            if not self._shared.endpoint:
                await self._shared.in_thread(self._shared.resolve)

    async def credentials(self, timeout: float) -> tuple[str, ...]:
        """As headers. Finding or refreshing them blocks and takes locks, so a pool thread does that."""
        if (known := self._shared.endpoint) and known.claim_reload():
            await in_thread(known.reload_certificate)
        headers = self.identity.headers_at_hand()
        if headers is None or not known:
            return await self._shared.in_thread(self._shared.sign_in, timeout)
        return headers


class _Shared(ForkAware):
    def __init__(self, options: Options, identity: Identity) -> None:
        self._options = options
        self._identity = identity
        self.endpoint: Endpoint | None = None
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self._calls: dict[object, Task[Any]] = {}
        self.buckets: dict[str, BucketState] = {}
        self.throttles = [Throttle(rate) if rate else None for rate in self._options.max_bandwidth]

    def in_thread(self, work: Callable[..., _Result], *arguments: object) -> Future[_Result]:
        """Callers that ask for the same thing at the same time share one call, and so one thread."""
        if (call := self._calls.get(key := (work, arguments))) is None or call.done:
            call = self._calls[key] = in_thread(work, *arguments)
            call.add_done_callback(lambda _: self._calls.pop(key, None))
        return shield(call)

    def sign_in(self, timeout: float) -> tuple[str, ...]:
        headers = self._identity.headers(timeout)
        self.resolve()
        return headers

    def resolve(self) -> Endpoint:
        with self._lock:
            self.endpoint = self.endpoint or endpoint.resolve(self._options, self._identity)
            return self.endpoint


@contextmanager
def signing_in(subject: object) -> Iterator[None]:
    try:
        yield
    except CredentialsError as error:
        raise failure(PermissionError, subject, str(error)) from None
