"""The `stitchfs` command: arguments and reporting."""

import gc
import resource
import sys
from contextlib import suppress

from stitchfs.cli import interruption, standard_streams

_DESCRIPTORS = 8192


def main() -> None:
    # Connections and open files are a share of this limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS), hard))
    standard_streams.prepare()
    try:
        interruption.listen()
        gc.disable()  # until the command starts: importing makes many objects and no garbage
        from stitchfs.cli.app import build

        build(sys.argv[1:])(prog_name="stitchfs")
    except interruption.Interrupted as interrupted:
        sys.exit(interrupted.status)
    except standard_streams.OutputFailed as error:  # while printing help
        sys.exit(f"error: {error.filename}: {error.strerror}")
