"""The rows of the benchmark, and the table that each section prints."""

from benchmarks.sections import busy, cache, cli, faults, growth, memory, throughput, tls, zonal

_ALL = (
    *(each.SECTION for each in (throughput, faults, tls, memory, growth, cli, zonal)),
    *busy.SECTIONS,
    *cache.SECTIONS,
)
SECTIONS = {section.name: section for section in _ALL}
