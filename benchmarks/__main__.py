"""`python -m benchmarks`: chooses the sections, rows and clients, runs them, and prints the tables."""

from __future__ import annotations

import argparse
import math
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from benchmarks import clients, environment
from benchmarks.clients import Client
from benchmarks.report import chart, page, record, tables
from benchmarks.rows import Result, Row, Section
from benchmarks.runner import run_row
from benchmarks.sections import SECTIONS
from benchmarks.sites import bucket, model, nginx
from benchmarks.sites.base import Site
from benchmarks.sites.zone import Zone


def main() -> int:
    args = _parse()
    failed = False
    for section in args.sections:
        with tempfile.TemporaryDirectory(prefix="stitchfs-bench-") as scratch:
            failed |= any(result.failed for result in _run_section(section, args, Path(scratch)))
    return int(failed)


def _parse() -> argparse.Namespace:
    rows = {name: [row.name for row in section.rows(int)] for name, section in SECTIONS.items()}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure stitchfs beside its peers. Tables go to stdout, and each trial to stderr.",
        epilog="rows:\n" + "\n".join(f"  {name}: {' '.join(names)}" for name, names in rows.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", type=str.lower, metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rows", type=_names, metavar="A,B", help="only these rows")
    parser.add_argument("--clients", type=_names, metavar="A,B", help=f"only these of {', '.join(clients.NAMES)}")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of each timed trial (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, metavar="X", help="multiply every size and count")
    parser.add_argument("--bucket", metavar="gs://BUCKET/PREFIX", help="run in a new prefix there, then remove it")
    parser.add_argument("--write", action="store_true", help="put the results into docs/internals/benchmarks.md")
    args = parser.parse_args()

    def check(kind: str, given: Sequence[str] | None, known: Sequence[str]) -> None:
        if unknown := [name for name in given or () if name not in known]:
            parser.error(f"no {kind} {unknown[0]!r}; choose from {', '.join(dict.fromkeys(known))}")

    usable = [name for name, section in SECTIONS.items() if section.suits_a_bucket or args.bucket is None]
    check("section" if args.bucket is None else "section for a bucket", args.sections, usable)
    check("row", args.rows, [row for name in args.sections or usable for row in rows[name]])
    check("client", args.clients, clients.NAMES)
    if args.repeats < 1 or not 0 < args.scale < math.inf:
        parser.error("--repeats and --scale must be above zero")
    if args.bucket is not None and not re.fullmatch(r"gs://[\w.-]+(/[^*?\[#]*)?", args.bucket, re.IGNORECASE):
        parser.error("--bucket takes gs://BUCKET or gs://BUCKET/PREFIX, with no wildcard")
    if args.write and (args.bucket or args.scale != 1):
        parser.error("--write records full sizes on the local servers: leave out --scale and --bucket")
    args.sections = [SECTIONS[name] for name in args.sections or usable]
    return args


def _names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _run_section(section: Section, args: argparse.Namespace, scratch: Path) -> list[Result]:
    rows = section.rows(lambda full: math.ceil(full * args.scale))
    rows = [row for row in rows if (not args.rows or row.name in args.rows) and _has_modules(row)]
    versions = _installed(rows, args.clients, scratch)
    if args.bucket:  # the limits and the generated key are only for the local servers
        rows = [row for row in rows if not row.signed_in]
        versions = {client: version for client, version in versions.items() if not client.is_limit}
    heats = [(row, chosen) for row in rows if (chosen := [client for client in row.clients if client in versions])]
    if not heats:
        return []
    if section.over_tls and not (nginx.PROGRAM and find_spec("trustme")):
        _skip(section.name, f"it needs nginx (`apt install nginx`) and trustme ({Client.how_to_get})")
        return []

    repeats = args.repeats if section.timed else 1
    started = datetime.now(UTC).isoformat(timespec="seconds")
    run = record.Run(started, repeats, page.machine(), {client.name: version for client, version in versions.items()})
    with _open_site(section, args.bucket, scratch) as site:
        results = [run_row(site, row, chosen, repeats, section.timed) for row, chosen in heats]
    measured = record.of(results, run)
    blocks = _blocks(section, results, page.conditions(site.description, measured, args.scale))
    print(f"## {section.name}", "\n\nWhere a peer wins:\n".join(blocks.values()), "", sep="\n\n", end="", flush=True)
    if args.write:
        for result in filter(lambda result: result.failed, results):
            _skip(f"--write for {result.row.name}", "a trial failed")
            del measured[result.row.name]
        if measured:
            _write(section, site.description, measured)
    return results


def _open_site(section: Section, url: str | None, scratch: Path) -> AbstractContextManager[Site]:
    if url:
        return bucket.borrow(scratch, url)
    if section.in_a_zone:
        return model.start(scratch, Zone)
    if section.with_no_delay:
        return model.start(scratch, model.Undelayed)
    return nginx.start(scratch) if section.over_tls else model.start(scratch)


def _has_modules(row: Row) -> bool:
    if missing := [module for module in row.needs if not find_spec(module)]:
        _skip(row.name, f"{missing[0]} is not installed: {Client.how_to_get}")
    return not missing


def _installed(rows: Sequence[Row], wanted: list[str] | None, scratch: Path) -> dict[type[Client], str]:
    """The version of each client that is wanted and present."""
    offline = environment.for_endpoint("http://127.0.0.1:0", str(scratch))
    versions = {}
    for client in dict.fromkeys(each for row in rows for each in row.clients if not wanted or each.name in wanted):
        if version := client.version(offline):
            versions[client] = version
        else:
            _skip(client.name, f"it is not installed: {client.how_to_get}")
    return versions


def _skip(name: str, reason: str) -> None:
    print(f"Skipping {name}: {reason}", file=sys.stderr)


def _blocks(section: Section, results: list[Result], conditions: str) -> dict[str, str]:
    blocks = {section.name: f"{tables.markdown(section.table(results))}\n\n{conditions}"}
    if any(not client.is_limit for result in results for client in result.row.clients[1:]):
        blocks[f"{section.name} wins"] = tables.peer_wins(section.name, results)
    return blocks


def _write(section: Section, site: str, measured: record.Record) -> None:
    rows = section.rows(int)
    everything = record.update(record.FOLDER / f"{section.name}.jsonl", rows, measured)
    results = record.results(everything, rows)
    for name, text in _blocks(section, results, page.conditions(site, everything, scale=1)).items():
        page.replace_block(page.PAGE, name, text)
    if section.name == "throughput":
        chart.draw(results, page.CHART)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
