import pytest


@pytest.fixture
def server(gcs_emulator):
    """The local server, with a zonal bucket `bkt` and an ordinary one, `std`."""
    gcs_emulator.create_bucket("bkt", locationType="zone")
    gcs_emulator.create_bucket("std")
    return gcs_emulator
