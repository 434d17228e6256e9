import google_crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from stitchfs import crc32c
from tests.support import MiB


def test_the_standard_check_value():
    assert crc32c.extend(0, b"123456789") == 0xE3069283
    assert (crc32c.encode(0xE3069283), crc32c.decode("4waSgw==")) == ("4waSgw==", 0xE3069283)


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(), st.binary(), st.sampled_from([0, 1, 255, MiB + 3]))
def test_extending_and_combining_agree_with_googles_library(first, second, zeros):
    second += bytes(zeros)
    whole, start = google_crc32c.value(first + second), crc32c.extend(0, first)
    assert crc32c.extend(start, memoryview(second)) == whole
    assert crc32c.combine(start, crc32c.extend(0, second), len(second)) == whole
