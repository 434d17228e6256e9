"""The commands, and what they all share: options, the handling of errors, and exit statuses."""

import functools
import gc
import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer
from typer import Option
from typer.core import TyperArgument, TyperCommand, TyperGroup

from stitchfs.cli import output
from stitchfs.cli.process import Interrupted, OutputFailed
from stitchfs.runtime import system
from stitchfs.version import __version__

if TYPE_CHECKING:
    from stitchfs.cli.session import Session

_HELP = """Copy, sync, check, list and append to files in Google Cloud Storage.

Run stitchfs COMMAND --help for the options and examples of a command.

\b
Examples:
  stitchfs cp -r photos gs://my-bucket/
  stitchfs sync --delete site gs://my-bucket/site
  stitchfs check site gs://my-bucket/site
  ./job | stitchfs tee -a gs://my-bucket/runs.log
"""
# Each command's function, and its line in the help.
_COMMANDS = {
    "cp": ("copying.cp", "Copy files, folders or streams."),
    "mv": ("copying.mv", "Move files or folders."),
    "sync": ("copying.sync", "Make a folder match another, by copying only what differs."),
    "check": ("checking.check", "Compare two folders or files by size and CRC32C."),
    "rsync": ("copying.sync", None),
    "ls": ("listing.ls", "List files, folders or buckets."),
    "cat": ("reading.cat", "Write objects to standard output."),
    "tail": ("tailing.tail", "Print the end of objects, and follow what is appended."),
    "tee": ("tee.tee", "Copy standard input to standard output, and to an object as the lines arrive."),
    "rm": ("removing.rm", "Delete objects or folders."),
    "restore": ("restoring.restore", "Bring back deleted objects or whole folders."),
    "set": ("setting.set_fields", "Change the fields and custom metadata of objects."),
    "stat": ("listing.stat", "Print the fields and metadata of objects."),
    "du": ("listing.du", "Print the sizes of files and folders."),
    "hash": ("checking.hash_files", "Print the CRC32C and MD5 of files and objects."),
    "mb": ("buckets.mb", "Create buckets."),
    "rb": ("buckets.rb", "Delete empty buckets."),
    "sign": ("tools.sign", "Print signed URLs, which work for a while without credentials."),
    "sweep": ("removing.sweep", "Delete temporary objects that were left by interrupted writes."),
    "doctor": ("tools.doctor", "Show which credentials, endpoint and settings are in use."),
    "run": ("launchers.run", "Run a program that uses gcsfs, with stitchfs in its place."),
    "emulator": ("launchers.emulator", "Run a local, in-memory Cloud Storage server."),
}
_LAUNCHERS = ("run", "emulator")  # the words after these belong to another program
_TEXT = (str, str | None, list[str], list[str] | None)
_HEADER = re.compile(r"[\w-]+:(?!/)")


def _shared(
    anonymous: Annotated[bool, Option("--anonymous", help="Send no credentials.")] = False,
    impersonate_service_account: Annotated[
        str | None, Option(metavar="ACCOUNT", help="Act as this service account, or the last of a list of them.")
    ] = None,
    encryption_key: Annotated[
        str | None, Option(metavar="KEY", help="Encrypt with this key (256 bits in base64) or Cloud KMS key.")
    ] = None,
    decryption_keys: Annotated[
        str | None, Option(metavar="KEY,...", help="Also read objects that are encrypted with these keys.")
    ] = None,
    project: Annotated[
        str | None, Option("--project", metavar="PROJECT", help="List or create buckets in this project.")
    ] = None,
    billing_project: Annotated[
        str | None, Option(metavar="PROJECT", help="Bill this project for a requester-pays bucket.")
    ] = None,
    endpoint_url: Annotated[str | None, Option(metavar="URL", help="Use this server instead of Google's.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="Give up after this long without progress. The default is 60.")
    ] = None,
    bwlimit: Annotated[
        str | None, Option(metavar="RATE", help="Limit the bytes per second, as in 4M, or 10M:off for UP:DOWN.")
    ] = None,
    temp_prefix: Annotated[
        str | None, Option(metavar="PREFIX", help="Put temporary objects under this prefix of the bucket.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no progress and no summary.")] = False,
    progress_interval: Annotated[
        float | None,
        Option(
            min=0.01,
            max=86400,
            metavar="SECONDS",
            help="With no terminal, print progress this often. The default is 60.",
        ),
    ] = None,
    stats: Annotated[bool, Option("--stats", help="Finish by printing request counts and latencies.")] = False,
    multithreaded: Annotated[bool, Option("-m", hidden=True)] = False,  # gsutil's; it is always on
) -> None:
    """Only the signature is used. These options are accepted before a command's name and after it."""


_SHARED = inspect.signature(_shared).parameters
_before_the_command: dict[str, Any] = {}


def _with_shared_options(wrapper: Callable[..., None], own: list[inspect.Parameter]) -> Callable[..., None]:
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in [*own, *_SHARED.values()]]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _command(function: Callable[..., Any]) -> Callable[..., None]:
    """Turn a function whose first argument is a `Session` into a command. It may be a coroutine."""
    from stitchfs.cli.session import Session
    from stitchfs.runtime.tasks import block_on

    def run(session: Session, arguments: dict[str, Any]) -> None:
        if coroutine := function(session, **arguments):
            block_on(coroutine)

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        after = {name: arguments.pop(name) for name in _SHARED}
        session = Session({**_before_the_command, **_given(after)}, flags={*_SHARED, *arguments})
        raise typer.Exit(_status(session, functools.partial(run, session, arguments)))

    del command.__wrapped__
    return _with_shared_options(command, list(inspect.signature(function).parameters.values())[1:])


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value is not False}


def _status(session: "Session", command: Callable[[], None]) -> int:
    logging.getLogger("stitchfs").addHandler(output.Warnings())
    try:
        try:
            command()
        finally:
            sys.stdout.flush()
    except Interrupted as interrupted:
        return interrupted.status
    except (typer.BadParameter, typer.Exit):
        raise
    except Exception as error:  # other filesystems and Dask have errors of their own
        if isinstance(error, OutputFailed) and system.is_closed_pipe(error):
            return 141  # as if killed by SIGPIPE
        session.fail(error)
    finally:
        session.close()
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
    gc.set_threshold(10_000)  # hundreds of copies under way would otherwise be scanned again and again
    gc.enable()


_VERSION = inspect.signature(_root).parameters["version"]


def _has_stray_key(args: list[str]) -> bool:
    """A key after the value of --decryption-keys would be taken for a path, and be printed or name a file."""
    strays = [
        word
        for at, flag in enumerate(args)
        if flag.partition("=")[0] == "--decryption-keys"
        for word in args[at + (1 if "=" in flag else 2) :][:1]
    ]
    if not strays:
        return False
    from stitchfs.options.keys import holds_a_key

    return any(map(holds_a_key, strays))


def _without_pydantic(parameters: list[Any], function: Any) -> list[Any]:
    """Typer 0.29 passes every value through Pydantic, whose import is a third of the time before the first request.

    So text and options that were left out skip it. Numbers, and whatever is missing, are still Typer's to check.
    """
    types = get_type_hints(function)
    for parameter in parameters:
        parameter.process_value = functools.partial(_value, parameter, types.get(parameter.name) in _TEXT)
    return parameters


def _value(parameter: Any, is_text: bool, context: Any, value: Any) -> Any:
    if (is_text and value) or (value is None and not parameter.required):
        return value
    return type(parameter).process_value(parameter, context, value)


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_pydantic(super().get_params(ctx), self.callback)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # If gsutil's -h printed our help, it would let a script succeed without copying anything.
        launching = next((word for word in args if word in _COMMANDS), None) in _LAUNCHERS
        if not launching and any(flag == "-h" and _HEADER.match(value) for flag, value in pairwise(args)):
            ctx.fail("Instead of gsutil's -h, use --content-type, --content-encoding, --cache-control or --metadata.")
        if not launching and _has_stray_key(args):
            ctx.fail("Separate the keys of --decryption-keys with commas, and no spaces.")
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items() if summary])


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_pydantic(super().get_params(ctx), self.callback)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # If a key or an identity were ignored, the program would write unencrypted, or as somebody else.
        if self.name == "run" and (lost := _before_the_command.keys() - {"quiet", "multithreaded"}):
            flag = f"--{min(lost).replace('_', '-')}"
            ctx.fail(f"{flag} is not passed on to the program. Use a variable, such as FSSPEC_GS_TIMEOUT.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """The arguments as we spell them, without Typer's braces."""
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if isinstance(each, TyperArgument))]


class _Commands(Mapping[str, Any]):
    """Each is imported and built only when it is asked for, since that is most of the start-up time."""

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)

    def __getitem__(self, name: str) -> Any:
        home, summary = _COMMANDS[name]
        module, attribute = home.split(".")
        function = getattr(import_module(f"stitchfs.cli.{module}"), attribute)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        if name in _LAUNCHERS:
            app.command(name, cls=_Command, context_settings={"allow_interspersed_args": False})(function)
        else:
            app.command(name, cls=_Command, hidden=summary is None)(_command(function))
        return typer.main.get_command(app)


def build() -> Any:
    app = typer.Typer(
        cls=_Group,
        help=_HELP,
        rich_markup_mode=None,
        no_args_is_help=True,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    app.callback()(_with_shared_options(_root, [_VERSION]))
    program: Any = typer.main.get_command(app)
    program.commands = _Commands()
    return program
