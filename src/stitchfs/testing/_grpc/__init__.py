"""The gRPC API of zonal buckets. Only `port` may be imported before there is such a bucket."""
