"""Zonal buckets, which take writes only over gRPC. Google's stubs are loaded when the first stream opens."""
