"""stitchfs beside its peers. docs/internals/benchmarks.md gives the method."""
