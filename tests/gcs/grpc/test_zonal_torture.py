"""A short torture run, and proof that its check can fail."""

import pytest

from tests import torture_zonal

NOTES = {"<a 0 >": "acknowledged", "<a 1 >": "refused", "<a 2 >": "unknown", "<a 3 >": "acknowledged"}


def test_a_short_run():
    violations, counts = torture_zonal.run(records=200, seed=1, seconds=100)
    assert violations == []
    assert counts["faults"]


@pytest.mark.parametrize(
    ("log", "violation"),
    [
        ("<a 0 ><a 2<a 3 >", None),
        ("<a 0 >", "lost"),
        ("<a 0 ><a 0 ><a 3 >", "duplicated"),
        ("<a 0 ><a 1 ><a 3 >", "refused, yet there"),
        ("<a 0 ><a 1<a 3 >", "torn"),
        ("<a 3 ><a 0 >", "out of order"),
    ],
)
def test_the_check(log, violation):
    assert [found.partition(":")[0] for found in torture_zonal.check(log, NOTES)] == ([violation] if violation else [])
