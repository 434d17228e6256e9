"""Soft delete bills every generation that a rewrite replaces, so what counts is their total."""

import pytest

from stitchfs.ops.append import policy as append_policy
from tests.support import KiB, MiB


@pytest.mark.parametrize(
    ("size", "bucket", "options", "composes"),
    [
        (MiB, {}, {}, 8),
        (MiB, {"softDeletePolicy": {"retentionDurationSeconds": 0}}, {}, 0),
        (MiB, {}, {"keep_versions": True}, 0),
        (100 * KiB, {}, {}, 0),
    ],
)
def test_auto_composes_once_its_rewrites_have_replaced_32_mib(fs, server, size, bucket, options, composes):
    server.create_bucket("other", **bucket)
    server.put("other/f", bytes(size))
    with fs.open("other/f", "ab", append_mode="auto", **options) as file:
        for _ in range(40):
            file.write(b"!")
            file.flush()
    assert (fs.metrics["appends_by_compose"], server.get("other/f")) == (composes, bytes(size) + b"!" * 40)


def test_rewrite_hints_once_when_its_total_is_large(fs, server, caplog, monkeypatch):
    monkeypatch.setattr(append_policy, "_HINT_AFTER_REWRITING", 3 * MiB)
    server.put("bkt/f", bytes(MiB))
    hints = []
    for _ in range(5):
        fs.append("bkt/f", b"!")
        hints.append(len(caplog.messages))
    assert hints == [0, 0, 0, 1, 1]
    assert all(words in caplog.text for words in ("replaced 3 MiB", "soft delete", "append_mode='auto'"))
