"""The rows of the benchmark, and the table that each section prints."""

from benchmarks.sections import cli, faults, growth, memory, throughput, tls, zonal

SECTIONS = {module.SECTION.name: module.SECTION for module in (throughput, faults, tls, memory, growth, cli, zonal)}
