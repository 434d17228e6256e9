"""The places where a benchmark's objects live."""
