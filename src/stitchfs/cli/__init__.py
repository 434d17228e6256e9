"""The `stitchfs` command: arguments and reporting."""

import gc
import sys

from stitchfs.cli import interruption, standard_streams

_DESCRIPTORS = 8192


def main() -> None:
    standard_streams.prepare()
    try:
        interruption.listen()
        gc.disable()  # until the command starts: importing makes many objects and no garbage
        from stitchfs.cli.app import build
        from stitchfs.runtime import system

        system.raise_descriptor_limit(_DESCRIPTORS)  # connections and open files are a share of it
        # On Windows the parser would expand `*`, `$` and `%` in every argument, even an object's name.
        build()(prog_name="stitchfs", windows_expand_args=False)
    except interruption.Interrupted as interrupted:
        sys.exit(interrupted.status)
    except standard_streams.OutputFailed as error:  # while printing help
        sys.exit(f"error: {error.filename}: {error.strerror}")
