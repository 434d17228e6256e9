from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.link import Link


@pytest.fixture
def link(server, monkeypatch):
    """Every filesystem made from here on, in this process or a child, reaches the server through it."""
    with Link(server.url) as link:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", link.url)
        yield link


@pytest.fixture
def background():
    """Runs a call on another thread, and gives its future."""
    with ThreadPoolExecutor(64) as pool:
        yield pool.submit
