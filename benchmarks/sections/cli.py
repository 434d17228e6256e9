"""The commands, each timed as a whole process."""

from benchmarks.clients import Gcloud, LibcurlCommand, Rclone, SdkCommand, StitchfsCommand
from benchmarks.content import GiB, MiB, size_text
from benchmarks.report.tables import race
from benchmarks.rows import Row, Scale, Section
from benchmarks.workloads import checking, large, small, startup, trees

_PROGRAMS = (StitchfsCommand, LibcurlCommand, Gcloud, Rclone, SdkCommand)
_SIGNED_IN = (StitchfsCommand, LibcurlCommand, Gcloud, Rclone)


def _rows(scale: Scale) -> list[Row]:
    many, size = scale(1000), scale(256 * MiB)
    copies = [
        Row("download_many", f"download {many:,} files of 4 KiB", small.GetFolder(many), _PROGRAMS),
        Row("upload_many", f"upload {many:,} files of 4 KiB", small.PutFolder(many), _PROGRAMS),
        Row("download", f"download {size_text(size)}", large.GetFile(size), _PROGRAMS),
        Row("upload", f"upload {size_text(size)}", large.PutFile(size), _PROGRAMS),
    ]
    each = scale(10_000 // trees.FOLDERS)
    files, whole, checkers = scale(10_000), scale(GiB), (StitchfsCommand, Rclone)
    return [
        *copies,
        *map(_signed_in, copies),
        Row("check_many", f"check {files:,} files of 4 KiB", checking.CheckSmall(files), checkers),
        Row("check", f"check {size_text(whole)}", checking.CheckLarge(whole), checkers),
        Row("set", f"set a field of {each * trees.FOLDERS:,} objects", trees.Set(each), (StitchfsCommand, Gcloud)),
        Row("help", "start, and print `--help`", startup.Help(), _PROGRAMS),
    ]


def _signed_in(row: Row) -> Row:
    return Row(f"{row.name}_signed_in", f"signed in, {row.title}", row.workload, _SIGNED_IN, signed_in=True)


SECTION = Section("cli", _rows, race, suits_a_bucket=True)
