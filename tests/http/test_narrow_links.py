"""Large transfers over one slow link that fails. `timeout` is shorter than each transfer, as it is on a real one."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support import MiB, connect, noise

UPLOADS = {"one request": (8 * MiB, True), "parts": (32 * MiB, True), "session": (17 * MiB, False)}


@contextmanager
def command(folder, *args):
    environment = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}
    line = [sys.executable, "-m", "stitchfs", *args]
    with subprocess.Popen(line, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def succeeds(process):
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 0, errors


@pytest.mark.parametrize("way", UPLOADS)
def test_bytes_that_flow_between_two_resets_are_progress(server, link, background, way):
    size, parallel = UPLOADS[way]
    data = noise(size)
    link.bandwidth = size / (5 if way == "session" else 2.5)
    upload = background(connect(timeout=1).pipe_file, "bkt/big", data, parallel_uploads=parallel)
    # In a session, both resets fall in the first chunk.
    for share in (0.05, 0.4 if way == "session" else 0.7):
        link.wait_for(share * size)
        assert not upload.done()
        assert link.reset() > 0
    link.bandwidth = None
    upload.result()
    assert server.names("bkt") == ["big"]
    assert server.get("bkt/big") == data


def test_a_killed_upload_sends_at_most_a_quarter_again(server, link, tmp_path):
    (tmp_path / "big").write_bytes(data := noise(96 * MiB))
    link.bandwidth = 20 * MiB
    with command(tmp_path, "cp", "big", "gs://bkt/big") as process:
        link.wait_for(80 * MiB)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    link.reset()  # or what the kernel still holds of it would go on arriving
    assert "big" not in server.names("bkt")

    link.bandwidth = None
    with command(tmp_path, "cp", "big", "gs://bkt/big") as process:
        succeeds(process)
    assert server.names("bkt") == ["big"]
    assert (server.get("bkt/big") == data) is True
    sent_again = link.sent - len(data)
    assert sent_again / MiB <= 96 / 4


@pytest.mark.parametrize("direction", ["up", "down"])
def test_time_for_which_the_process_was_stopped_is_not_silence(server, link, tmp_path, direction):
    data = noise(12 * MiB)
    if direction == "up":
        (tmp_path / "big").write_bytes(data)
    else:
        server.put("bkt/big", data)
    ends = ("big", "gs://bkt/big") if direction == "up" else ("gs://bkt/big", "big")
    link.bandwidth = 4 * MiB
    with command(tmp_path, "cp", "--timeout", "1", *ends) as process:
        link.wait_for(MiB)
        process.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        assert link.reset() > 0
        assert link.sent + link.received < len(data)
        time.sleep(1.5)
        link.bandwidth = None
        process.send_signal(signal.SIGCONT)
        succeeds(process)
    assert (server.get("bkt/big") == (tmp_path / "big").read_bytes() == data) is True
