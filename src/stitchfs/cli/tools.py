"""`sign`, `doctor` and `emulator`."""

import os
import re
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

import typer
from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.interruption import Interrupted
from stitchfs.cli.session import Session, usage
from stitchfs.gcs import endpoint
from stitchfs.gcs.client import signing_in
from stitchfs.ops.namespace import tree
from stitchfs.ops.read.cache.space import Space
from stitchfs.options import checks
from stitchfs.options.keys import CustomerKey
from stitchfs.runtime.tasks import WAKE_SECONDS
from stitchfs.transfer import resume
from stitchfs.version import __version__

_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/]*@")


def sign(
    session: Session,
    urls: args.Urls,
    duration: Annotated[str, Option("--duration", "-d", metavar="DURATION", help="At most 7d.")] = "1h",
    method: Annotated[str, Option("--http-verb", metavar="METHOD", help="GET, HEAD, PUT or DELETE.")] = "GET",
) -> None:
    """Print URLs that work for a time without credentials.

    Signing needs a service account's key, or an impersonated account.

    \b
    Examples:
      stitchfs sign -d 15m gs://my-bucket/report.pdf
    """
    with usage():
        names, lifetime = [session.in_bucket(url) for url in urls], args.duration(duration)
        method = checks.choice("--http-verb", method, ("GET", "HEAD", "PUT", "DELETE"))
        if not timedelta(seconds=1) <= lifetime <= endpoint.LONGEST_V4_SIGNATURE:
            raise ValueError(f"a signed URL lasts from 1s to 7d, not {duration}")
    client = session.store.client
    for name in names:
        with session.attempting(f"gs://{name}"), signing_in(f"gs://{name}"):
            path = session.connect().parse(name).as_file()
            output.emit(endpoint.sign(client.identity, client.url, path, lifetime, method=method))


def doctor(
    session: Session,
    url: Annotated[str | None, Argument(metavar="[URL]", hidden=True)] = None,
    probe: Annotated[bool, Option("--probe", help="Try what stitchfs assumes of the service, under the URL.")] = False,
    as_json: Annotated[bool, Option("--json", help="With --probe, print a line of JSON for each probe.")] = False,
) -> None:
    """Show which credentials, endpoint and settings are in force.

    With a URL, also try to reach it. --probe instead writes a few small objects in a new folder there, which it
    removes, and prints where the service agrees with stitchfs. No secret is printed.

    \b
    Examples:
      stitchfs doctor gs://my-bucket
      stitchfs doctor --probe gs://my-bucket/scratch
    """
    with usage():
        path = None if url is None else session.store.parse(session.in_bucket(url))
        if probe and not path:
            raise ValueError("--probe needs a URL to write under, such as gs://my-bucket/scratch")
        if as_json and not probe:
            raise ValueError("--json goes only with --probe")
    if probe and path:
        from stitchfs.cli import probing

        probing.probe(session, path, as_json=as_json)
        return
    store = session.store

    def credentials() -> str:
        with signing_in("credentials"):
            identity = store.client.identity.found()
        account = getattr(identity.credentials, "service_account_email", None)
        return f"{identity.source} ({account})" if account else identity.source

    def reach() -> str:
        assert path is not None
        tree.lookup(store, path)
        return f"{path} can be reached"

    def encryption() -> str:
        default = store.client.keys.default
        new = f"the key whose SHA-256 is {default.sha256}" if isinstance(default, CustomerKey) else default
        held = output.counted(len(store.client.keys.held), "customer-supplied key")
        return f"new objects get {new or 'the default of their bucket'}; {held} for reading"

    def cache() -> str:
        if not store.options.cache_dir:
            return "none (cache_dir is not set)"
        space = Space(store.options)
        limit = f"the limit is {output.size(space.limit)}" if space.limit else "it leaves a tenth of its disk free"
        return f"{space.root} holds {output.size(space.used())}; {limit}"

    mode_is_set = os.environ.get("GCS_APPEND_MODE", "").strip()
    findings: dict[str, Callable[[], object]] = {
        "version": lambda: f"stitchfs {__version__}, Python {sys.version.split()[0]}",
        "credentials": credentials,
        "project": lambda: store.client.project or "none",
        "endpoint": lambda: _USER_AND_PASSWORD.sub("", store.client.url),
        "append mode": lambda: f"{store.options.append_mode} ({'GCS_APPEND_MODE' if mode_is_set else 'the default'})",
        "encryption": encryption,
        "gs:// in fsspec": _serves_gs,
        "cache": cache,
        "resume files": resume.default_folder,
        **({"access": reach} if path else {}),
    }
    for topic, find in findings.items():
        try:
            finding = find()
        except (OSError, ValueError, ImportError) as error:
            session.failures += 1
            finding = f"error: {output.cause_of(error)}"
        output.emit(f"{topic + ':':<17}{finding}")


def _serves_gs() -> str:
    import fsspec

    served_by = fsspec.get_filesystem_class("gs")
    return f"{served_by.__module__.partition('.')[0]} ({served_by.__name__})"


def emulator(
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", hidden=True)] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 0,
    bucket: Annotated[list[str] | None, Option(metavar="NAME", help="Make this bucket. Repeatable.")] = None,
    latency: Annotated[float, Option(min=0, metavar="SECONDS", help="Added to each request.")] = 0.0,
    bandwidth: Annotated[float | None, Option(min=1, metavar="BYTES", help="A second, for each stream.")] = None,
    zonal_bucket: Annotated[
        list[str] | None, Option(metavar="NAME", help="Make this zonal bucket. Repeatable.")
    ] = None,
) -> None:
    """Run an in-memory Cloud Storage on 127.0.0.1.

    With a command, run that against it, and exit with its status. Otherwise serve until interrupted.

    \b
    Examples:
      stitchfs emulator --port 4443 --bucket my-bucket
      stitchfs emulator --bucket my-bucket -- python train.py
    """
    from stitchfs.runtime import child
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
