"""`run` and `emulator`, which start a command of the user's."""

import time
from typing import Annotated

import typer
from typer import Argument, Option

from stitchfs.cli import output
from stitchfs.cli.process import Interrupted


def run(command: Annotated[list[str], Argument(metavar="-- COMMAND...", hidden=True)]) -> None:
    """Run a program that uses gcsfs, with stitchfs in its place.

    In every Python that the program starts, `import gcsfs` gives stitchfs. The exit status is the program's.

    \b
    Examples:
      stitchfs run -- dvc push
      stitchfs run -- python train.py
    """
    from stitchfs import alias  # the other commands start faster without these
    from stitchfs.runtime import child

    if not command[0]:
        raise typer.BadParameter("the command's name is empty")
    try:
        raise typer.Exit(child.become(command, alias.child_environ()))
    except OSError as error:
        output.say(f"error: {output.explain(error)}")
        raise typer.Exit(1) from None


def emulator(
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", hidden=True)] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Listen on this port. 0 picks a free one.")] = 0,
    bucket: Annotated[list[str] | None, Option(metavar="NAME", help="Create this bucket. Can be repeated.")] = None,
    latency: Annotated[float, Option(min=0, metavar="SECONDS", help="Delay each request by this long.")] = 0.0,
    bandwidth: Annotated[
        float | None, Option(min=1, metavar="BYTES", help="Limit each connection to this many bytes per second.")
    ] = None,
    zonal_bucket: Annotated[
        list[str] | None, Option(metavar="NAME", help="Create this zonal bucket. Can be repeated.")
    ] = None,
) -> None:
    """Run a local, in-memory Cloud Storage server.

    It listens on 127.0.0.1 until you stop it. If you give a command, it runs that command against the server instead,
    and exits with the same status.

    \b
    Examples:
      stitchfs emulator --port 4443 --bucket my-bucket
      stitchfs emulator --bucket my-bucket -- python train.py
    """
    from stitchfs.cli.session import usage
    from stitchfs.runtime import child
    from stitchfs.runtime.tasks import WAKE_SECONDS
    from stitchfs.testing import Emulator

    try:
        with usage():
            server = Emulator(port, latency, bandwidth)
            for name in dict.fromkeys(bucket or ()):
                server.create_bucket(name)
            for name in dict.fromkeys(zonal_bucket or ()):
                server.create_bucket(name, locationType="zone")
        server.requests = _Unlogged()
        with server:
            if command:
                raise typer.Exit(child.run(command, server.environ))
            for name, value in server.environ.items():
                print(f"export {name}={value}", flush=True)
            output.say(f"Serving on {server.url}. Ctrl-C stops it, and its contents are lost.")
            while True:
                time.sleep(WAKE_SECONDS)  # not signal.pause(), which misses a signal that the server's thread was given
    except (OSError, ImportError) as error:
        output.say(f"error: {output.explain(error)}")
        raise typer.Exit(1) from None
    except Interrupted as interrupted:
        raise typer.Exit(interrupted.status) from None


class _Unlogged(list):  # type: ignore[type-arg]
    """Nobody can read this server's log of requests, which would grow for as long as it runs."""

    def append(self, record: object) -> None:
        pass
