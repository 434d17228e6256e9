import os
import signal
import tempfile

import fsspec
import pytest

from stitchfs.runtime import exiting
from tests.support import connect

# Google's libraries and gcsfs would otherwise contact Google's hosts and the metadata address.
os.environ |= {
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
}
for name in [name for name in os.environ if name.startswith(("GCS_", "FSSPEC_", "CLOUDSDK_"))]:
    del os.environ[name]
# The keys and identities that this machine has configured stay out of the tests.
_nowhere = os.path.join(tempfile.gettempdir(), f"stitchfs-tests-{os.urandom(8).hex()}")
os.environ |= dict.fromkeys(["CLOUDSDK_CONFIG", "FSSPEC_CONFIG_DIR"], _nowhere)
fsspec.config.conf.clear()
# A script's `pytest &` ignores SIGINT. The processes that tests interrupt would inherit that, and run on.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):  # likewise under nohup
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_sessionfinish():
    exiting._losses.clear()  # some tests lose a file on purpose, which would make pytest's own status 120


@pytest.fixture
def server(gcs_emulator):
    """The local server, with an empty bucket `bkt`."""
    gcs_emulator.create_bucket("bkt")
    return gcs_emulator


@pytest.fixture
def fs(server):
    return connect()
