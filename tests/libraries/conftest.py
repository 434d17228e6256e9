"""Real work by libraries that are too large for `make test`. `make consumers` installs and runs them."""

import os

import pytest

os.environ |= {
    "DVC_NO_ANALYTICS": "1",
    "HF_DATASETS_OFFLINE": "0",  # or it refuses gs:// too. The hub's own client stays offline
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "KEDRO_DISABLE_TELEMETRY": "1",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
