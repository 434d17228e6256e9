"""Each line runs through `gcloud storage` and through the command, from the same start. `make parity` runs this."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.parity.lines import DIFFERENT, SAME
from tests.parity.world import outcome

STITCHFS = [str(Path(sys.executable).with_name("stitchfs"))]


@pytest.fixture
def differences(gcs_emulator, tmp_path):
    assert shutil.which("gcloud"), "gcloud is not on PATH"

    def of(line):
        theirs, their_log = outcome(["gcloud", "storage"], line, gcs_emulator, tmp_path / "gcloud")
        gcs_emulator.reset()
        ours, our_log = outcome(STITCHFS, line, gcs_emulator, tmp_path / "stitchfs")
        print(f"gcloud said:\n{their_log}\nstitchfs said:\n{our_log}")
        pairs = {name: {"gcloud": theirs.get(name), "stitchfs": ours.get(name)} for name in theirs | ours}
        return {name: pair for name, pair in pairs.items() if pair["gcloud"] != pair["stitchfs"]}

    return of


@pytest.mark.parametrize("line", SAME)
def test_the_same(differences, line):
    assert differences(line) == {}


@pytest.mark.parametrize("line", DIFFERENT)
def test_different_only_as_documented(differences, line):
    assert set(differences(line)) == set(DIFFERENT[line])
