"""The cells and tables that the sections share. A ratio is the peer's cost over ours: above 1, stitchfs leads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchmarks import clients
from benchmarks.clients import Client
from benchmarks.rows import Result, Table


def markdown(table: Table) -> str:
    heading, *lines = table
    return "\n".join(f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *lines))


def race(results: Sequence[Result]) -> Table:
    columns = entrants(results)
    table = [["workload", *(client.title for client in columns), "server CPU"]]
    for result in results:
        table.append([result.row.title, *compared(result, columns, "seconds", seconds), server_share(result)])
        if result.row.counts_bytes and result.ours and result.ours.bytes_moved:
            table.append(["the same, bytes moved", *compared(result, columns, "bytes_moved", _megabytes), ""])
    return table


def entrants(results: Sequence[Result]) -> list[type[Client]]:
    ran = {each for result in results for each in result.row.clients if each.name in (*result.medians, *result.failed)}
    return sorted(ran, key=lambda client: clients.NAMES.index(client.name))


def compared(result: Result, columns: Sequence[type[Client]], field: str, show: Callable[[float], str]) -> list[str]:
    """One field of each client's sample, where less is better."""

    def cell(client: type[Client]) -> str:
        if not (sample := result.medians.get(client.name)):
            return "**failed**" if client.name in result.failed else ""
        cost = getattr(sample, field)
        if sample is result.ours or not result.ours:
            return show(cost)
        return f"{show(cost)} ({cost / getattr(result.ours, field):.2f}x)"

    return [cell(client) for client in columns]


def remark(result: Result) -> str:
    if result.failed:
        return "**failed**"
    return result.row.remark(result) if result.row.remark and result.ours else ""


def server_share(result: Result) -> str:
    """While it served stitchfs, and the most while it served a peer."""
    if not (result.ours and result.ours.server_share):
        return ""
    busiest = max((sample.server_share for _, sample in result.peers), default=None)
    return f"{result.ours.server_share:.0%}" + ("" if busiest is None else f" / {busiest:.0%}")


def peer_wins(section: str, results: Sequence[Result]) -> str:
    lines = []
    for result in filter(lambda result: result.ours, results):
        measures = [("seconds", "time", seconds)]
        measures += [("cpu_seconds", "CPU", seconds)] if result.row.counts_cpu else []
        measures += [("bytes_moved", "bytes moved", _megabytes)] if result.row.counts_bytes else []
        for field, label, show in measures:
            ours = getattr(result.ours, field)
            costs = [(peer.title, getattr(sample, field)) for peer, sample in result.peers]
            if winners := ", ".join(f"{title} at {show(cost)}" for title, cost in costs if cost < ours):
                lines.append(f"- {section}: {result.row.title}, {label}: {winners}, against {show(ours)}.")
    return "\n".join(lines) or f"- {section}: none of the peers that ran."


def seconds(value: float) -> str:
    return f"{value:.3f} s" if value < 1 else f"{value:.2f} s"


def _megabytes(value: float) -> str:
    return f"{value / 1e6:.2f} MB"
