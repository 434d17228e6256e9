import pytest

from tests.testing.plain_http import BUCKET, PlainHttp


@pytest.fixture
def emu(gcs_emulator):
    gcs_emulator.create_bucket(BUCKET)
    return gcs_emulator


@pytest.fixture
def api(emu):
    return PlainHttp(emu.url)


@pytest.fixture
def rebuild(emu):
    """Replace the bucket with an empty one that has the given fields."""

    def rebuild(**fields):
        emu.reset()
        emu.create_bucket(BUCKET, **fields)

    return rebuild


@pytest.fixture
def rpc(emu, rebuild):
    """A gRPC client, with the bucket made zonal."""
    from tests.testing.plain_grpc import PlainGrpc

    rebuild(locationType="zone")
    client = PlainGrpc(emu.environ["STORAGE_EMULATOR_HOST_GRPC"])
    yield client
    client.close()
