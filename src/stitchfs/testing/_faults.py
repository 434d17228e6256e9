"""Faults to inject, and the choice of one for a request."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stitchfs.testing._messages import Request
from stitchfs.testing._routes import OPS

UPLOAD_OPS = frozenset({"upload", "upload_chunk", "xml_upload", "xml_upload_part"})
DOWNLOAD_OPS = frozenset({"download", "xml_download"})
WRITE_OPS = frozenset({"open_write", "write", "finish_write"})
READ_OPS = frozenset({"open_read", "read"})
_OPS = OPS | WRITE_OPS | READ_OPS | {"close_write"}
_KINDS = ("status", "reset", "drop_reply", "cut", "flip", "partial", "expire", "stall", "redirect")


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong with a request. Pass it to `Emulator.inject`.

    Attributes:
        kind: One of
            "status": answer with `status`, before any effect.
            "reset": reset the connection, before any effect.
            "drop_reply": take effect, then reset the connection.
            "cut": take effect, then end the reply's body after `after` bytes (default: half).
            "flip": flip one bit of an upload's or download's payload, at byte `after` (default: the middle).
            "partial": keep only `after` bytes (default: half) of a resumable chunk, rounded down to 256 KiB.
            On a gRPC stream, persist that much of the message, and break the stream.
            "expire": lose the resumable session, which answers 410 from then on.
            "stall": do nothing until the client leaves, or carry on after `seconds`. With `after`, a
            download stalls after that many bytes of its body.
            "redirect": end a gRPC stream with a routing token and a handle, before the message's data or ranges.
        op: The operation to match, such as "download" or "compose". None matches any.
        name: An `fnmatch` pattern for the object's key. None matches any request.
        skip: How many matching requests to let pass first.
        times: How many requests to hit. None is for ever.
        probability: The chance that a matching request is hit.
        reason: The error's `reason`, for "status" and "expire". The default is the usual one for that status.
        message: The error's text. By default a 409 is a lost race, a 412 a failed precondition, and a 429 the
            limit on writes to one name, each in the service's words.

    A request that a kind cannot affect, such as a listing for "flip", does not match.
    """

    kind: str
    op: str | None = None
    name: str | None = None
    skip: int = 0
    times: int | None = 1
    probability: float = 1.0
    status: int = 503
    seconds: float | None = None
    after: int | None = None
    reason: str | None = None
    message: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"unknown fault kind {self.kind!r}: choose from {', '.join(_KINDS)}")
        _check_op(self.op)
        if not 0 <= self.probability <= 1:
            raise ValueError(f"probability must be from 0 to 1, not {self.probability}")
        if not 200 <= self.status <= 599:
            raise ValueError(f"status must be from 200 to 599, not {self.status}")
        for attribute in ("skip", "times", "seconds", "after"):
            if (getattr(self, attribute) or 0) < 0:
                raise ValueError(f"{attribute} must not be negative")


@dataclass
class _Armed:
    fault: Fault
    skip: int
    times: int | None


@dataclass(eq=False)
class _Hook:
    op: str | None
    callback: Callable[[], object]
    skip: int


class Schedule:
    """The faults and callbacks that wait for a request."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._faults: list[_Armed] = []
        self._hooks: list[_Hook] = []

    def inject(self, fault: Fault) -> None:
        self._faults.append(_Armed(fault, fault.skip, fault.times))

    def clear_faults(self) -> None:
        self._faults.clear()

    def before(self, op: str | None, callback: Callable[[], object], skip: int) -> None:
        _check_op(op)
        self._hooks.append(_Hook(op, callback, skip))

    def take_fault(self, request: Request, in_batch: bool = False) -> Fault | None:
        for armed in self._faults:
            fault = armed.fault
            if armed.times == 0 or not _matches(fault, request):
                continue
            if in_batch and (fault.kind != "status" or fault.op is None):
                continue
            if armed.skip:
                armed.skip -= 1
            elif self._rng.random() < fault.probability:
                armed.times = None if armed.times is None else armed.times - 1
                return fault
        return None

    def take_callbacks(self, request: Request) -> list[Callable[[], object]]:
        due = []
        for hook in [hook for hook in self._hooks if hook.op in (None, request.op)]:
            if hook.skip > 0:
                hook.skip -= 1
            else:
                self._hooks.remove(hook)
                due.append(hook.callback)
        return due


def _check_op(op: str | None) -> None:
    if op is not None and op not in _OPS:
        raise ValueError(f"unknown op {op!r}: choose from {', '.join(sorted(_OPS))}")


def _matches(fault: Fault, request: Request) -> bool:
    if fault.op not in (None, request.op):
        return False
    names = (name for name in (request.name, request.source_name) if name)
    if fault.name is not None and not any(fnmatchcase(name, fault.name) for name in names):
        return False
    is_download = (request.op in DOWNLOAD_OPS and request.method == "GET") or (
        request.op in READ_OPS and "ranges" in request.query
    )
    match fault.kind:
        case "flip":
            return is_download or (request.op in UPLOAD_OPS | WRITE_OPS and request.body.size > 0)
        case "partial":
            return request.op in {"upload_chunk", *WRITE_OPS} and request.body.size > 0
        case "expire":
            return request.op == "upload_chunk"
        case "redirect":
            return request.op in WRITE_OPS | READ_OPS
        case "stall":
            return is_download or fault.after is None
    return True
