import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TRAIN = [sys.executable, Path(__file__).with_name("train.py"), "gs://bkt/run"]


# Lightning saves and tests for folders in another way where the filesystem is gcsfs's class.
@pytest.mark.parametrize("launcher", [[], [sys.executable, "-m", "stitchfs", "run", "--"]], ids=["by URL", "as gcsfs"])
def test_a_run_logs_checkpoints_and_resumes(server, launcher):
    subprocess.run([*launcher, *TRAIN, "2"], check=True)
    subprocess.run([*launcher, *TRAIN, "3", "gs://bkt/run/checkpoints/last.ckpt"], check=True)

    for version, steps in enumerate([range(8), range(8, 12)]):
        rows = csv.DictReader(io.StringIO(server.get(f"bkt/run/csv/version_{version}/metrics.csv").decode()))
        assert [int(row["step"]) for row in rows] == list(steps)
        assert server.get(f"bkt/run/csv/version_{version}/hparams.yaml") == b"rate: 0.1\n"
        events = EventAccumulator(f"gs://bkt/run/board/version_{version}").Reload()
        assert [event.step for event in events.Scalars("loss")] == list(steps)
    checkpoints = [name for name in server.names("bkt") if name.endswith(".ckpt")]
    assert checkpoints == ["run/checkpoints/epoch=2-step=12.ckpt", "run/checkpoints/last.ckpt"]
    assert torch.load(io.BytesIO(server.get("bkt/run/checkpoints/last.ckpt")))["global_step"] == 12
