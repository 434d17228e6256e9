"""How far to read ahead, judged from the reads so far. No I/O."""

from dataclasses import dataclass

KiB, MiB = 2**10, 2**20

SAMPLE = 4 * KiB
SMALLEST_FETCH = 64 * KiB
LARGEST_BLOCK = 8 * MiB
_LARGEST_WINDOW = 128 * MiB
_GROWTH = 16


@dataclass(slots=True)
class Run:
    """A stretch of reading without a seek."""

    start: int
    end: int
    reads: int = 0

    def window(self) -> int:
        """How much to fetch beyond what is asked for: a multiple of what the run has consumed.

        Two neighbouring reads prove little (two columns of a table, a header and its record),
        unless they begin at the start of the file.
        """
        if self.reads < (1 if self.start == 0 else 2):
            return 0
        return min((self.end - self.start) * _GROWTH, _LARGEST_WINDOW)


def block_size(in_flight: int, streams: int) -> int:
    return max(256 * KiB, min(-(-in_flight // streams), LARGEST_BLOCK))
