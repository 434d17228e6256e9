"""How many parts send at once, on links that are modelled and so cost no time."""

import pytest

from stitchfs.http.congestion import StreamLimit

PARTS, SAMPLE = 16, 0.2


def widths(link, samples, noise=None):
    """The streams in use during each sample. `link` gives the rate for so many, and `noise` scales some samples."""
    limit, used = StreamLimit(), []
    for number in range(samples):
        used.append(limit.limit or PARTS)
        limit.observe(SAMPLE, int(link(used[-1]) * SAMPLE * (noise or {}).get(number, 1)), PARTS, 10**12)
    return used


@pytest.mark.parametrize("factor", [0, 0.3, 3])
@pytest.mark.parametrize(("useful", "settled"), [(1, 1), (4, 4), (16, 16)])
def test_no_single_noisy_sample_changes_a_decision(useful, settled, factor):
    def link(streams):
        return 10**6 * min(streams, useful)

    clean = widths(link, 130)
    assert clean[20] == clean[90] == settled
    for noisy in range(130):
        assert widths(link, 130, {noisy: factor}) == clean


def test_a_link_that_becomes_wider_gets_its_streams_back():
    seen = []

    def link(streams):
        seen.append(streams)
        return 10**6 * (streams if len(seen) > 30 else 1)

    assert (widths(link, 90)[-1], seen[30]) == (PARTS, 1)


def test_a_link_that_slows_during_a_trial_does_not_end_the_narrowing():
    assert widths(lambda _: 10**6, 30, dict.fromkeys(range(4, 30), 0.4))[-1] == 1


def test_parts_that_start_late_are_narrowed_too():
    limit = StreamLimit()
    for streams in [1] * 6 + [PARTS] * 15:
        limit.observe(SAMPLE, 10**6, streams, 10**12)
    assert limit.limit == 1


def test_parts_that_will_finish_soon_are_left_alone():
    limit = StreamLimit()
    for _ in range(20):
        limit.observe(SAMPLE, 10**6, PARTS, 5 * 10**6)
    assert limit.limit is None
