"""The `stitchfs` command: arguments and reporting."""

import gc
import sys

from stitchfs.cli import process

_DESCRIPTORS = 8192


def main() -> None:
    process.prepare_streams()
    try:
        process.handle_signals()
        gc.disable()  # until the command starts: importing makes many objects and no garbage
        from stitchfs.cli.app import build
        from stitchfs.runtime import system

        system.raise_descriptor_limit(_DESCRIPTORS)  # connections and open files are a share of it
        # On Windows the parser would expand `*`, `$` and `%` in every argument, even an object's name.
        build()(prog_name="stitchfs", windows_expand_args=False)
    except process.Interrupted as interrupted:
        sys.exit(interrupted.status)
    except process.OutputFailed as error:  # while printing help
        sys.exit(f"error: {error.filename}: {error.strerror}")
