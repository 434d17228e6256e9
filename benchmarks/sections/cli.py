"""The copy commands, each timed as a whole process."""

from benchmarks.clients import Gcloud, Rclone, SdkCommand, StitchfsCommand
from benchmarks.content import MiB, size_text
from benchmarks.report.tables import race
from benchmarks.rows import Floor, Row, Scale, Section
from benchmarks.workloads import large, small, startup

_PROGRAMS = (StitchfsCommand, Gcloud, Rclone, SdkCommand)
_SMALL_FLOORS = (Floor(2.5, (Gcloud, Rclone)), Floor(1.5, (SdkCommand,)))
_LARGE_FLOORS = (Floor(2, (Gcloud, Rclone)),)


def _rows(scale: Scale) -> list[Row]:
    many, size = scale(1000), scale(256 * MiB)
    return [
        Row("download_many", f"download {many:,} files of 4 KiB", small.GetFolder(many), _PROGRAMS, _SMALL_FLOORS),
        Row("upload_many", f"upload {many:,} files of 4 KiB", small.PutFolder(many), _PROGRAMS, _SMALL_FLOORS),
        Row("download", f"download {size_text(size)}", large.GetFile(size), _PROGRAMS, _LARGE_FLOORS),
        Row("upload", f"upload {size_text(size)}", large.PutFile(size), _PROGRAMS, _LARGE_FLOORS),
        Row("help", "start, and print `--help`", startup.Help(), _PROGRAMS),
    ]


SECTION = Section("cli", _rows, race, suits_a_bucket=True)
