"""The limit: each workload's requests on a bare libcurl loop, with no code of stitchfs and as few imports as can be."""
