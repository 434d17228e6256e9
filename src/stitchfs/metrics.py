"""Counters and latency histograms of one filesystem."""

import sys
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


class _Tally:
    """Part of the totals. One thread at a time adds to it, so that takes no lock."""

    def __init__(self) -> None:
        self.counters = dict.fromkeys(_COUNTERS, 0)
        self.latency: dict[str, list[Any]] = {}  # for each operation, a count for each bound and then the seconds


class Metrics:
    """What a filesystem has done so far. `metrics["requests"]` reads one counter."""

    def __init__(self) -> None:
        self.reset()

    def __getitem__(self, counter: str) -> int:
        return self.counters[counter]

    def __repr__(self) -> str:
        return f"<Metrics { {name: count for name, count in self.counters.items() if count} }>"

    @property
    def counters(self) -> dict[str, int]:
        return {name: sum(tally.counters[name] for tally in self._tallies[0]) for name in _COUNTERS}

    @property
    def latency(self) -> dict[str, dict[str, Any]]:
        """For each operation: `count`, total `seconds`, and `buckets` (upper bound in seconds: requests)."""
        rows: dict[str, list[list[Any]]] = {}
        for tally in self._tallies[0]:
            for operation, row in tally.latency.copy().items():
                rows.setdefault(operation, []).append(row)
        totals = {operation: [*map(sum, zip(*each, strict=True))] for operation, each in rows.items()}
        return {
            operation: {
                "count": sum(counts),
                "seconds": seconds,
                "buckets": dict(zip(_LATENCY_BOUNDS, counts, strict=True)),
            }
            for operation, (*counts, seconds) in totals.items()
        }

    def reset(self) -> None:
        self._tallies: tuple[list[_Tally], list[_Tally]] = [], []  # all of them, and those that nobody is adding to

    def _borrow(self) -> tuple[_Tally, list[_Tally]]:
        """A tally, and the list to return it to. One that an interrupt keeps from returning is still counted."""
        every, free = self._tallies
        try:
            return free.pop(), free
        except IndexError:
            every.append(tally := _Tally())
            return tally, free


def count(metrics: Metrics, counter: str) -> None:
    tally, free = metrics._borrow()
    tally.counters[counter] += 1
    free.append(tally)
    if _exporting():
        _instruments()[counter].add(1)


def record_request(metrics: Metrics, operation: str, seconds: float, sent: int, received: int) -> None:
    tally, free = metrics._borrow()
    counters = tally.counters
    counters["requests"] += 1
    counters["bytes_sent"] += sent
    counters["bytes_received"] += received
    row = tally.latency.get(operation) or tally.latency.setdefault(operation, [0] * (len(_LATENCY_BOUNDS) + 1))
    row[bisect_left(_LATENCY_BOUNDS, seconds)] += 1
    row[-1] += seconds
    free.append(tally)
    if _exporting():
        instruments, attributes = _instruments(), {"operation": operation}
        instruments["duration"].record(seconds, attributes)
        for counter, amount in (("requests", 1), ("bytes_sent", sent), ("bytes_received", received)):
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
