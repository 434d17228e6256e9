"""The generated parts of docs/internals/benchmarks.md."""

import os
import platform
import re
from pathlib import Path

from benchmarks.content import GiB
from benchmarks.report.record import Record

PAGE = Path(__file__).parents[2] / "docs" / "internals" / "benchmarks.md"
CHART = PAGE.with_name("performance.svg")


def machine() -> str:
    processor = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GiB
    hardware = f"{len(os.sched_getaffinity(0))} cores of {processor[0]}, {memory:.0f} GiB"
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}"


def conditions(site: str, record: Record, scale: float) -> str:
    entries = [entry for row in record.values() for entry in row.values()]
    if not entries:
        return ""
    repeats = " to ".join(map(str, sorted({pick(entry.repeats for entry in entries) for pick in (min, max)})))
    runs = "One run" if repeats == "1" else f"Median of {repeats} runs"
    size = "" if scale == 1 else f" at {scale:g} of full size"
    machines = " and ".join(dict.fromkeys(entry.machine for entry in entries))
    versions = ", ".join(dict.fromkeys(entry.version for entry in entries))
    mixed = [f"`{name}`" for name, row in record.items() if len({entry.started for entry in row.values()}) > 1]
    warning = f"\nThe clients were measured at different times in {', '.join(mixed)}." if mixed else ""
    return f"{runs}{size}, on {site}.\n{machines}; {versions}.{warning}"


def replace_block(page: Path, name: str, text: str) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} lacks the markers {begin} and {end}")
    page.write_text(f"{before}{begin}\n{text}\n{end}{after}")
