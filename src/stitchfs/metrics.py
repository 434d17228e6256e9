"""Counters and latency histograms of one filesystem."""

import os
import sys
import threading
from bisect import bisect_left
from functools import cache, partial
from typing import Any

_COUNTERS = {
    "requests": "{request}",
    "bytes_sent": "By",
    "bytes_received": "By",
    "retries": "{request}",
    "hedges": "{request}",
    "conflicts": "{commit}",
    "block_cache_hits": "{block}",
    "block_cache_misses": "{block}",
    "stat_cache_hits": "{lookup}",
    "stat_cache_misses": "{lookup}",
    "region_cache_hits": "{region}",
    "region_cache_misses": "{region}",
    "appends_by_compose": "{append}",
    "appends_by_native": "{append}",
    "appends_by_rewrite": "{append}",
}
_LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, float("inf"))

# One lock for every instance, so that one hook renews it in a forked child.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


class Metrics:
    """What a filesystem has done so far. `metrics["requests"]` reads one counter."""

    def __init__(self) -> None:
        self.reset()

    def __getitem__(self, counter: str) -> int:
        return self._counters[counter]

    def __repr__(self) -> str:
        return f"<Metrics { {name: count for name, count in self.counters.items() if count} }>"

    @property
    def counters(self) -> dict[str, int]:
        with _lock:
            return dict(self._counters)

    @property
    def latency(self) -> dict[str, dict[str, Any]]:
        """For each operation: `count`, total `seconds`, and `buckets` (upper bound in seconds: requests)."""
        with _lock:
            return {
                operation: {
                    "count": sum(counts),
                    "seconds": self._seconds[operation],
                    "buckets": dict(zip(_LATENCY_BOUNDS, counts, strict=True)),
                }
                for operation, counts in self._histograms.items()
            }

    def reset(self) -> None:
        with _lock:
            self._counters = dict.fromkeys(_COUNTERS, 0)
            self._histograms: dict[str, list[int]] = {}
            self._seconds: dict[str, float] = {}


def count(metrics: Metrics, counter: str) -> None:
    with _lock:
        metrics._counters[counter] += 1
    if _exporting():
        _instruments()[counter].add(1)


def record_request(metrics: Metrics, operation: str, seconds: float, sent: int, received: int) -> None:
    amounts = (("requests", 1), ("bytes_sent", sent), ("bytes_received", received))
    with _lock:
        for counter, amount in amounts:
            metrics._counters[counter] += amount
        if operation not in metrics._histograms:
            metrics._histograms[operation] = [0] * len(_LATENCY_BOUNDS)
            metrics._seconds[operation] = 0.0
        metrics._histograms[operation][bisect_left(_LATENCY_BOUNDS, seconds)] += 1
        metrics._seconds[operation] += seconds
    if _exporting():
        instruments, attributes = _instruments(), {"operation": operation}
        instruments["duration"].record(seconds, attributes)
        for counter, amount in amounts:
            instruments[counter].add(amount, attributes)


def _exporting() -> bool:
    # A program that has set a meter provider has imported this module; no other should pay for it.
    return "opentelemetry.metrics" in sys.modules


@cache
def _instruments() -> dict[str, Any]:
    from opentelemetry.metrics import get_meter

    meter = get_meter("stitchfs")
    histogram = partial(meter.create_histogram, "stitchfs.request.duration", "s")
    try:
        duration = histogram(explicit_bucket_boundaries_advisory=_LATENCY_BOUNDS[:-1])
    except TypeError:  # an older OpenTelemetry, whose version we do not choose, must not fail every request
        duration = histogram()
    counters = {name: meter.create_counter(f"stitchfs.{name}", unit) for name, unit in _COUNTERS.items()}
    return {"duration": duration, **counters}
