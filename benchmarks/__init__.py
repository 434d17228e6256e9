"""stitchfs beside its peers. docs/performance.md gives the method; `python -m benchmarks --help` the options."""
