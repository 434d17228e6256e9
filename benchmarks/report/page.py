"""The generated parts of docs/performance.md."""

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks.content import GiB

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


def conditions(site: str, versions: Iterable[str], repeats: int, scale: float) -> str:
    processor = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GiB
    runs = "One run" if repeats == 1 else f"Median of {repeats} runs"
    size = "" if scale == 1 else f" at {scale:g} of full size"
    machine = f"{len(os.sched_getaffinity(0))} cores of {processor[0]}, {memory:.0f} GiB, {platform.system()}"
    return f"{runs}{size}, on {site}.\n{machine}, Python {platform.python_version()}; {', '.join(versions)}."


def replace_block(page: Path, name: str, text: str) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} lacks the markers {begin} and {end}")
    page.write_text(f"{before}{begin}\n{text}\n{end}{after}")
