import json
from urllib.request import urlopen

import pytest

from tests.support import connect


def test_a_bucket_is_made_and_removed(stitchfs, server):
    flags = ["--project", "mine", "-l", "europe-west4", "--storage-class", "Nearline", "--hierarchical"]
    assert stitchfs("mb", *flags, "gs://new/").err.startswith("Created 1 bucket")
    assert [request.query["project"] for request in server.requests if request.op == "create_bucket"] == ["mine"]
    with urlopen(f"{server.url}/storage/v1/b/new") as reply:
        made = json.load(reply)
    assert (made["location"], made["storageClass"]) == ("EUROPE-WEST4", "NEARLINE")
    assert made["hierarchicalNamespace"] == made["iamConfiguration"]["uniformBucketLevelAccess"] == {"enabled": True}
    record = json.loads(stitchfs("rb", "--json", "gs://new").out)
    assert (record["status"], record["destination"], stitchfs("ls").lines) == ("deleted", "gs://new", ["gs://bkt/"])


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_one_failure_does_not_stop_the_others(stitchfs, server, flags):
    server.create_bucket("empty")
    server.create_bucket("old", versioning={"enabled": True})
    server.put("old/f", b"")
    connect().rm("old/f")
    server.put("bkt/.stitchfs-tmp/hidden", b"")
    assert "gs://bkt: The bucket already exists" in stitchfs("mb", *flags, "gs://bkt", "gs://new", status=1).err
    process = stitchfs("rb", *flags, "gs://bkt", "gs://old", "gs://none", "gs://empty", status=1)
    assert (process.err.count("The bucket is not empty"), process.err.count("No such bucket")) == (2, 1)
    assert process.lines == ["would delete gs://empty"] * bool(flags)
    assert stitchfs("ls").lines == ["gs://bkt/", "gs://empty/" if flags else "gs://new/", "gs://old/"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mb gs://new/folder", "only the bucket"),
        ("rb gs://bkt/folder/", "only the bucket"),
        ("rb gs://b*", "a bucket name"),
        ("mb gs://", "names no bucket"),
        ("mb new", "gs://"),
        ("mb --storage-class cold gs://new", "--storage-class must be one of"),
        ("mb --location= gs://new", "--location is empty"),
    ],
)
def test_bad_usage(stitchfs, server, line, cause):
    assert cause in stitchfs(*line.split(), status=2).err
    assert server.requests == []
