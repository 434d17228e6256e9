"""`run`."""

from typing import Annotated

import typer
from typer import Argument

from stitchfs.cli import output


def run(command: Annotated[list[str], Argument(metavar="-- COMMAND...", hidden=True)]) -> None:
    """Run a command in which `import gcsfs` gives stitchfs.

    This holds for every Python that the command starts. The exit status is the command's.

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
