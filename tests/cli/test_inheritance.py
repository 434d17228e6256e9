"""The command keeps an object's ACL, key and class wherever the library does."""

import json

import pytest

from tests.keys import KMS, key_of

ACL = [{"entity": "user-owner", "role": "OWNER"}, {"entity": "user-alice@example.com", "role": "READER"}]


@pytest.mark.parametrize(
    "line",
    [
        "mv --content-type text/csv gs://bkt/k gs://bkt/moved",
        "mv gs://bkt/k#{generation} gs://bkt/moved",
        "cp --content-type text/csv gs://bkt/k gs://bkt/k",
        "cp --append - gs://bkt/k",
    ],
)
def test_a_change_keeps_all_three(stitchfs, server, line):
    generation = server.put("bkt/k", b"old", acl=ACL, kmsKeyName=KMS, storageClass="NEARLINE")["generation"]
    stitchfs(*line.format(generation=generation).split(), stdin=b"more")
    (name,) = server.names("bkt")
    stored = server.stat(f"bkt/{name}")
    assert stored["generation"] != generation
    assert (stored["acl"], key_of(server, f"bkt/{name}"), stored["storageClass"]) == (ACL, KMS, "NEARLINE")


def test_stat_shows_no_acl(stitchfs, server):
    server.put("bkt/k", b"", acl=ACL)
    assert not {"acl", "owner"} & json.loads(stitchfs("stat", "--json", "gs://bkt/k").out).keys()
