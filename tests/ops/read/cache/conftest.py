import pytest

from tests.ops.read.cache.helpers import DATA
from tests.support import connect


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fs(server, cache):
    """With a cache, and `DATA` in `bkt/f`."""
    server.md5 = False
    server.put("bkt/f", DATA)
    return connect(cache_dir=cache)
