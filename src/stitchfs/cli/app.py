"""The commands, and what they all share: options, the handling of errors, and exit statuses."""

import functools
import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from stitchfs.cli import Terminated, copying, listing, output, reading, removing, tools
from stitchfs.cli.session import Session
from stitchfs.version import __version__

_HELP = """Copy, sync, list and append to files in Google Cloud Storage.

\b
Examples:
  stitchfs cp -r photos gs://my-bucket/
  stitchfs sync --delete site gs://my-bucket/site
  date | stitchfs cp --append - gs://my-bucket/runs.log
"""
_COMMANDS: list[Callable[..., None]] = [
    copying.cp, copying.mv, copying.sync, listing.ls, reading.cat, reading.tail, removing.rm,
    listing.stat, listing.du, tools.sign, removing.sweep, tools.doctor,
]  # fmt: skip


def _shared(
    anonymous: Annotated[bool, Option("--anonymous", help="Send no credentials.")] = False,
    billing_project: Annotated[
        str | None, Option(metavar="PROJECT", help="The project that pays, in a requester-pays bucket.")
    ] = None,
    endpoint_url: Annotated[str | None, Option(metavar="URL", help="Another server than Google's.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The longest time without progress. Default: 60.")
    ] = None,
    temp_prefix: Annotated[
        str | None, Option(metavar="PREFIX", help="Where temporary objects go, for a role limited to a prefix.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress and no summary.")] = False,
    stats: Annotated[bool, Option("--stats", help="Print request counts and latencies on standard error.")] = False,
    multithreaded: Annotated[bool, Option("-m", hidden=True)] = False,  # gsutil's; we always are
) -> None:
    """Only the signature is used. These options are accepted before a command's name and after it."""


_SHARED = inspect.signature(_shared).parameters
_before_the_command: dict[str, Any] = {}


def _with_shared_options(wrapper: Callable[..., None], own: list[inspect.Parameter]) -> Callable[..., None]:
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in [*own, *_SHARED.values()]]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn a function whose first argument is a `Session` into a command."""

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        after = {name: arguments.pop(name) for name in _SHARED}
        session = Session({**_before_the_command, **_given(after)})
        raise typer.Exit(_status(session, functools.partial(function, session, **arguments)))

    del command.__wrapped__
    return _with_shared_options(command, list(inspect.signature(function).parameters.values())[1:])


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value is not False}


def _status(session: Session, command: Callable[[], None]) -> int:
    logging.getLogger("stitchfs").addHandler(output.Warnings())
    try:
        command()
        sys.stdout.flush()
    except KeyboardInterrupt as interruption:
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush, and complain
        return 128 + signal.SIGPIPE
    except (OSError, ValueError, ImportError) as error:
        session.fail(error)
    finally:
        session.print_stats()
    return int(session.failures > 0)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stitchfs {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
    **shared: Any,
) -> None:
    _before_the_command.update(_given(shared))


app = typer.Typer(
    help=_HELP,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
app.callback()(_with_shared_options(_root, [inspect.signature(_root).parameters["version"]]))
for _function in _COMMANDS:
    app.command()(_command(_function))
app.command("rsync", hidden=True)(_command(copying.sync))
app.command(context_settings={"allow_interspersed_args": False})(tools.emulator)
