import os

import pytest

from tests.support import connect

# Google's libraries and gcsfs would otherwise contact Google's hosts and the metadata address.
os.environ |= {
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
}
for name in [name for name in os.environ if name.startswith(("GCS_", "FSSPEC_"))]:
    del os.environ[name]


@pytest.fixture
def server(gcs_emulator):
    """The local server, with an empty bucket `bkt`."""
    gcs_emulator.create_bucket("bkt")
    return gcs_emulator


@pytest.fixture
def fs(server):
    return connect()
