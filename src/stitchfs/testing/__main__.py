"""`python -m stitchfs.testing`: the server as a process of its own, for benchmarks.

It keeps no logs, and its buckets have no soft delete unless they ask for it. These private routes take JSON,
and are neither counted nor delayed:

    GET  /_emulator/counters   -> {"requests", "bytes_in", "bytes_out", "faults", "cpu_seconds"}, since the start
    GET  /_emulator/grpc       -> {"address": "127.0.0.1:PORT"}, which is served from the first zonal bucket on
    POST /_emulator/settings   {"latency": 0.04, "bandwidth": 1e8}, either or both; -> the settings
    POST /_emulator/seed       {"bucket": "b", "pattern": "dir/{:07d}", "count": 1000, "size": 4096}
    POST /_emulator/reserve    {"size": 2000000000}: touch this much memory now, for uploads to reuse
    POST /_emulator/faults     {"faults": [{"kind": "status", "probability": 0.01}]}: these replace any others
    POST /_emulator/access     {"token": "t"}: only its bearer may do anything; with null, everyone may
    POST /_emulator/reset      forget every bucket

Seeding makes the bucket if need be, a zonal one with "zonal": true. The pattern is formatted with each index from
"start" (default 0), and every object of one call holds the same pseudo-random bytes. Reserve before timing uploads:
on a virtual machine the first touch of memory can cost more than the upload, and only the first client would pay it.
A fault has the fields of `Fault`, but lasts unless it names `times`. Each call restarts the same random sequence.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import gc
import importlib
import random
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from stitchfs.testing._access import Access
from stitchfs.testing._buckets import add_bucket
from stitchfs.testing._content import Content
from stitchfs.testing._drafts import draft_object
from stitchfs.testing._faults import Fault, Schedule
from stitchfs.testing._messages import ApiError, Json, Request, json_object
from stitchfs.testing._rules import check_object_name
from stitchfs.testing._server import Server, web
from stitchfs.testing._service import Service
from stitchfs.testing._store import Settings

_MIB = 2**20
_ZONAL = {"locationType": "zone"}
# Not a power of two, so that parts of a seeded object that are swapped do not hold the same bytes.
_SEED_BLOCK = 4 * _MIB - 3


class _CountingSchedule(Schedule):
    fired = 0

    def take_fault(self, request: Request, in_batch: bool = False) -> Fault | None:
        fault = super().take_fault(request, in_batch)
        _CountingSchedule.fired += fault is not None
        return fault


class _BenchmarkServer(Server):
    async def serve(self, http: web.BaseRequest) -> web.StreamResponse:
        if not http.raw_path.startswith("/_emulator/"):
            return await super().serve(http)
        routes: dict[tuple[str, str], Callable[..., Json]] = {
            ("GET", "counters"): self._counters,
            ("GET", "grpc"): lambda: {"address": self.grpc.address},
            ("POST", "settings"): self._configure,
            ("POST", "seed"): self._seed,
            ("POST", "reserve"): self._reserve,
            ("POST", "faults"): self._inject,
            ("POST", "access"): self._restrict,
            ("POST", "reset"): self._reset,
        }
        if not (action := routes.get((http.method, http.path.removeprefix("/_emulator/")))):
            return web.json_response({"error": "no such route"}, status=404)
        try:
            return web.json_response(action(**json_object(await http.read())))
        except (ApiError, LookupError, TypeError, ValueError) as error:
            return web.json_response({"error": str(error)}, status=400)

    def _counters(self) -> Json:
        return {
            "requests": self.traffic.requests,
            "bytes_in": self.traffic.bytes_in,
            "bytes_out": self.traffic.bytes_out,
            "faults": _CountingSchedule.fired,
            "cpu_seconds": time.process_time(),
        }

    def _configure(self, **changes: Any) -> Json:
        settings = dataclasses.replace(self.service.settings, **changes)
        vars(self.service.settings).update(vars(settings))
        return vars(settings)

    def _seed(self, bucket: str, pattern: str, count: int, size: int, start: int = 0, zonal: bool = False) -> Json:
        store = self.service.store
        target = store.buckets.get(bucket) or add_bucket(store, bucket, _ZONAL if zonal else {})
        block = Content([random.Random(size).randbytes(min(size, _SEED_BLOCK))])
        content = Content.join([*[block] * (size // _SEED_BLOCK), block.slice(0, size % _SEED_BLOCK)])
        md5 = content.md5_base64() if store.settings.md5 else None
        draft = draft_object(target, pattern.format(start), {"contentType": "application/octet-stream"})
        gc.disable()
        try:
            for index in range(start, start + count):
                draft.name = pattern.format(index)
                check_object_name(draft.name, target.hierarchical)
                store.insert(target, draft, content, md5)
        finally:
            gc.freeze()  # or each full collection would pause a benchmark to walk them all
            gc.enable()
        return {"count": count, "size": size, "crc32c": content.crc32c_base64()}

    def _reserve(self, size: int) -> Json:
        # Freeing one large block makes glibc take smaller ones from its heap, and the heap cannot
        # shrink below a block that is still in use.
        bytearray(16 * _MIB)
        blocks = [b"\1" * _MIB for _ in range(size // _MIB + 1)]
        self._heap_top = max(blocks, key=id)
        return {"size": size}

    def _inject(self, faults: list[Json]) -> Json:
        schedule = _CountingSchedule(random.Random(0))
        for fields in faults:
            fields.setdefault("times", None)
            schedule.inject(Fault(**fields))
        self.service.schedule = schedule
        return {}

    def _restrict(self, token: str | None) -> Json:
        store = self.service.store
        store.access = Access(store.now)
        if token is not None:
            store.access.grant(token, ["*"], prefix="", life=None)
        return {}

    def _reset(self) -> Json:
        self.service.reset()
        gc.unfreeze()
        gc.collect()
        return {}


async def _serve(service: Service, port: int) -> None:
    print(await _BenchmarkServer(service, log=None).start(port), flush=True)
    await asyncio.Event().wait()


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m stitchfs.testing", description="Serve an in-memory Cloud Storage on 127.0.0.1."
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: a free port")
    parser.add_argument("--latency", type=float, default=0.0, metavar="S", help="seconds added to a request")
    parser.add_argument("--bandwidth", type=float, metavar="BYTES", help="bytes a second for each stream")
    parser.add_argument("--no-md5", action="store_true", help="give objects no MD5, which saves CPU")
    parser.add_argument("--bucket", action="append", default=[], metavar="NAME", help="a bucket to create")
    parser.add_argument("--zonal-bucket", action="append", default=[], metavar="NAME", help="a zonal one to create")
    args = parser.parse_args()
    loop_factory = importlib.import_module("uvloop").new_event_loop if find_spec("uvloop") else None
    try:
        settings = Settings(args.latency, args.bandwidth, md5=not args.no_md5)
        service = Service(settings, seed=0, notifications=None, soft_delete=False)
        for name in args.bucket:
            add_bucket(service.store, name, {})
        for name in args.zonal_bucket:
            add_bucket(service.store, name, _ZONAL)
        with contextlib.suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(_serve(service, args.port))
    except (ApiError, OSError, OverflowError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    _main()
