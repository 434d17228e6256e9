"""The commands, and what they all share: options, the handling of errors, and exit statuses."""

import functools
import gc
import inspect
import logging
import re
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperArgument, TyperCommand, TyperGroup

from stitchfs.cli import (
    conversion,
    copying,
    listing,
    output,
    reading,
    removing,
    restoring,
    running,
    tailing,
    tee,
    tools,
)
from stitchfs.cli.interruption import Interrupted
from stitchfs.cli.session import Session
from stitchfs.cli.standard_streams import OutputFailed
from stitchfs.options import keys
from stitchfs.runtime import system
from stitchfs.version import __version__

_HELP = """Copy, sync, list and append to files in Google Cloud Storage.

\b
Examples:
  stitchfs cp -r photos gs://my-bucket/
  stitchfs sync --delete site gs://my-bucket/site
  ./job | stitchfs tee -a gs://my-bucket/runs.log
"""
_COMMANDS: list[Callable[..., None]] = [
    copying.cp, copying.mv, copying.sync, listing.ls, reading.cat, tailing.tail, tee.tee, removing.rm,
    restoring.restore, listing.stat, listing.du, tools.sign, removing.sweep, tools.doctor,
]  # fmt: skip
# The words after these belong to another program.
_LAUNCHERS: dict[str, Callable[..., None]] = {"run": running.run, "emulator": tools.emulator}
_HEADER = re.compile(r"[\w-]+:(?!/)")


def _shared(
    anonymous: Annotated[bool, Option("--anonymous", help="Send no credentials.")] = False,
    impersonate_service_account: Annotated[
        str | None, Option(metavar="ACCOUNT", help="Act as this service account. A list is a delegation chain.")
    ] = None,
    encryption_key: Annotated[
        str | None, Option(metavar="KEY", help="Encrypt with this key: 256 bits in base64, or a Cloud KMS key's name.")
    ] = None,
    decryption_keys: Annotated[
        str | None, Option(metavar="KEY,...", help="Other customer-supplied keys that objects may have.")
    ] = None,
    billing_project: Annotated[
        str | None, Option(metavar="PROJECT", help="The project that pays, in a requester-pays bucket.")
    ] = None,
    endpoint_url: Annotated[str | None, Option(metavar="URL", help="Another server than Google's.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The longest time without progress. Default: 60.")
    ] = None,
    bwlimit: Annotated[
        str | None, Option(metavar="RATE", help="Bytes a second over all streams: 4M, or 10M:off for up and down.")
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
        try:
            command()
        finally:
            sys.stdout.flush()
    except Interrupted as interrupted:
        return interrupted.status
    except typer.BadParameter:
        raise
    except Exception as error:  # other filesystems and Dask have errors of their own
        if isinstance(error, OutputFailed) and system.is_closed_pipe(error):
            return 141  # as if killed by SIGPIPE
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
    gc.freeze()
    gc.enable()


_VERSION = inspect.signature(_root).parameters["version"]


def _has_stray_key(args: list[str]) -> bool:
    """One after the value of --decryption-keys would be taken for a path, and be printed or become a file's name."""
    strays = [
        word
        for at, flag in enumerate(args)
        if flag.partition("=")[0] == "--decryption-keys"
        for word in args[at + (1 if "=" in flag else 2) :][:1]
    ]
    return any(map(keys.holds_a_key, strays))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return conversion.only_where_needed(super().get_params(ctx), self.callback)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Taken for a request for help, it would let a script succeed without copying anything.
        launching = next((word for word in args if word in self.commands), None) in _LAUNCHERS
        if not launching and any(flag == "-h" and _HEADER.match(value) for flag, value in pairwise(args)):
            ctx.fail("For gsutil's -h, write --content-type, --content-encoding, --cache-control or --metadata.")
        if not launching and _has_stray_key(args):
            ctx.fail("Separate the keys of --decryption-keys with commas, and no spaces.")
        return super().parse_args(ctx, args)


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return conversion.only_where_needed(super().get_params(ctx), self.callback)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Ignored, a key or an identity would let the program write in the clear, or as somebody else.
        if self.name == "run" and (lost := _before_the_command.keys() - {"quiet", "multithreaded"}):
            flag = f"--{min(lost).replace('_', '-')}"
            ctx.fail(f"{flag} does not reach the command. Give it options in variables, such as FSSPEC_GS_TIMEOUT.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """The arguments as we spell them, without Typer's braces."""
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if isinstance(each, TyperArgument))]


def build(arguments: Sequence[str] = ()) -> Any:
    """The whole program, or where `arguments` start with a command, only that: each option costs start-up time."""
    app = typer.Typer(
        cls=_Group,
        help=_HELP,
        rich_markup_mode=None,
        no_args_is_help=True,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    app.callback()(_with_shared_options(_root, [_VERSION]))
    commands = {function.__name__: function for function in _COMMANDS} | {"rsync": copying.sync}
    for name in [name for name in arguments[:1] if name in commands] or commands:
        app.command(name, cls=_Command, hidden=name == "rsync")(_command(commands[name]))
    for name, launcher in _LAUNCHERS.items():
        app.command(name, cls=_Command, context_settings={"allow_interspersed_args": False})(launcher)
    return typer.main.get_command(app)
