"""A dry run reports the failures that the real run meets."""

import ctypes
import os
import sys

import pytest

from tests.keys import NEW
from tests.platforms import posix_only
from tests.transfer.trees import contents, read_tree, write_tree


def obey_permissions():
    """For a child's `preexec_fn`: Linux's root gives up CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH."""
    if os.geteuid() == 0:
        for capability in (1, 2):
            assert ctypes.CDLL(None).prctl(24, capability, 0, 0, 0) == 0  # PR_CAPBSET_DROP


@posix_only("permission bits")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sync secret gs://bkt/new", "secret/x: Permission denied"),
        ("cp secret/x gs://bkt/new", "secret/x: Permission denied"),
        ("sync gs://bkt/d fixed/new", "Permission denied"),
        ("mv fixed/x gs://bkt/new", "Permission denied"),
        ("sync gs://bkt/d taken", "A folder of this name is in the way"),
        ("cp -r gs://bkt/d fixed/x/", "A file of this name is in the way"),
        ("sync fixed gs://missing", "bucket"),
        ("cp -Z gs://bkt/d/x gs://bkt/new", "Only uploads"),
        ("cp --if-generation-match 5 fixed/x gs://bkt/d/x", "generation"),
    ],
)
def test_both_runs_fail_alike(stitchfs, server, here, line, cause):
    if os.geteuid() == 0 and sys.platform != "linux":
        pytest.skip("root may read everything")
    write_tree(here, {"secret/x": b"s", "fixed/x": b"f", "taken/x/": b""})
    server.put("bkt/d/x", b"x")
    before = read_tree(here), contents(server)
    (here / "secret/x").chmod(0)
    (here / "fixed").chmod(0o555)
    foreseen = stitchfs(*line.split(), "--dry-run", status=1, preexec_fn=obey_permissions)
    assert contents(server) == before[1]
    assert cause in foreseen.err
    assert cause in stitchfs(*line.split(), status=1, preexec_fn=obey_permissions).err
    (here / "secret/x").chmod(0o600)
    assert read_tree(here) == before[0]


def test_a_missing_key_is_foreseen(stitchfs, here):
    stitchfs("cp", "--encryption-key", NEW, "-", "gs://bkt/d/x", stdin=b"x")
    assert "no key was given" in stitchfs("sync", "--dry-run", "gs://bkt/d", "d", status=1).err
