"""`tail -F` where an append keeps the generation."""

import pytest

pytest.importorskip("grpc")


def test_a_pattern_follows_an_unfinalised_object(stitchfs, server, fs):
    server.create_bucket("zonal", locationType="zone")
    fs.append("zonal/a.log", b"1\n")
    process = stitchfs.start("tail", "-qF", "-s", 0.02, "gs://zonal/*.log")
    assert process.stdout.readline() == b"1\n"
    for line in b"2\n", b"3\n":
        fs.append("zonal/a.log", line)
        assert process.stdout.readline() == line
