import pytest

from tests.release.scenes import Home


@pytest.fixture
def home(server, tmp_path):
    return Home(tmp_path)
