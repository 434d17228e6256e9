"""`sign` and `doctor`."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output, process
from stitchfs.cli.session import Session, usage
from stitchfs.gcs import endpoint
from stitchfs.gcs.client import signing_in
from stitchfs.ops.namespace import tree
from stitchfs.ops.read.cache.space import Space
from stitchfs.options import checks
from stitchfs.options.keys import CustomerKey
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer import resume
from stitchfs.version import __version__

_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/]*@")
_LABELS = {"agrees": "agrees", "disagrees": "DISAGREES", "not_tried": "not tried"}


def sign(
    session: Session,
    urls: args.Urls,
    duration: Annotated[
        str, Option("--duration", "-d", metavar="DURATION", help="How long it works, up to 7d.")
    ] = "1h",
    method: Annotated[str, Option("--http-verb", metavar="METHOD", help="Allow GET, HEAD, PUT or DELETE.")] = "GET",
) -> None:
    """Print signed URLs, which work for a while without credentials.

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
            path = block_on(session.connect().parse(name)).as_file()
            output.emit(endpoint.sign(client.identity, client.url, path, lifetime, method=method))


def doctor(
    session: Session,
    url: Annotated[str | None, Argument(metavar="[URL]", hidden=True)] = None,
    probe: Annotated[bool, Option("--probe", help="Test that the bucket behaves as stitchfs assumes.")] = False,
    as_json: Annotated[bool, Option("--json", help="With --probe, print a line of JSON for each probe.")] = False,
) -> None:
    """Show which credentials, endpoint and settings are in use.

    If you give a URL, it also tries to reach that. With --probe, it writes a few small objects in a new folder under
    the URL, reports whether the service behaved as stitchfs assumes, and removes them. It never prints a secret.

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
            raise ValueError("--json needs --probe")
    if probe and path:
        _probe(session, path, as_json=as_json)
        return
    store = session.store

    def credentials() -> str:
        with signing_in("credentials"):
            identity = store.client.identity.found()
        account = getattr(identity.credentials, "service_account_email", None)
        return f"{identity.source} ({account})" if account else identity.source

    def reach() -> str:
        assert path is not None
        block_on(tree.lookup(store, path))
        return f"{path} can be reached"

    def encryption() -> str:
        default = store.client.keys.default
        new = f"the key whose SHA-256 is {default.sha256}" if isinstance(default, CustomerKey) else default
        held = output.counted(len(store.client.keys.held), "customer-supplied key")
        return f"new objects get {new or 'the default of their bucket'}; {held} for reading"

    def cache() -> str:
        if not store.options.cache_dir:
            return f"none ({spelled('cache_dir')} is not set)"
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


def _probe(session: Session, under: ObjectPath, *, as_json: bool) -> None:
    from stitchfs.ops.probe.folder import ProbeFolder  # the rest of `doctor` starts faster without these
    from stitchfs.ops.probe.trial import describe

    def remove() -> None:
        try:
            block_on(folder.remove())
        except KeyboardInterrupt:  # after a second one, the process has about a second left
            remove()
            raise
        except OSError as error:
            session.failures += 1
            output.say(f"error: {folder.path} could not be removed: {describe(error)}")

    with usage():
        folder = ProbeFolder(session.store, under)
    if not session.quiet:
        output.say(f"Probing in {folder.path}")
    process.allow_slow_clean_up()
    try:
        results = block_on(folder.probe())
    except OSError as error:
        session.failures += 1
        output.say(f"error: nothing was tried: {describe(error)}")
        return
    finally:
        remove()
    for result in results:
        if as_json:
            output.emit_json(asdict(result))
            continue
        output.emit(f"{_LABELS[result.status]:<11}{result.probe:<22}{result.assumption}")
        if result.detail:
            output.emit(f"{'':<33}({result.detail})")
    counts = Counter(result.status for result in results)
    session.failures += counts["disagrees"]
    if not session.quiet:
        output.say(f"Agreed: {counts['agrees']}. Disagreed: {counts['disagrees']}. Not tried: {counts['not_tried']}.")
