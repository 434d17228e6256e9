"""Bulk copies, for the filesystem and the command alike.

A plan (`fsspec_rules`, `gcloud_rules`, `sync`) is a stream of steps between two backends (`local`, `cloud`, `foreign`,
`streams`). `run` carries the steps out (`actions`), here or on a `cluster`, and reports a result for each.
"""
