"""`doctor --probe`."""

from collections import Counter
from dataclasses import asdict

from stitchfs.cli import interruption, output
from stitchfs.cli.session import Session, usage
from stitchfs.ops.probe.folder import ProbeFolder
from stitchfs.ops.probe.trial import Result, describe
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on

_LABELS = {"agrees": "agrees", "disagrees": "DISAGREES", "not_tried": "not tried"}


def probe(session: Session, under: ObjectPath, *, as_json: bool) -> None:
    with usage():
        folder = ProbeFolder(session.store, under)
    if not session.quiet:
        output.say(f"Probing in {folder.path}")
    interruption.take_time()
    try:
        results = block_on(folder.probe())
    except OSError as error:
        session.failures += 1
        output.say(f"error: nothing was tried: {describe(error)}")
        return
    finally:
        _remove(session, folder)
    for result in results:
        output.emit_json(asdict(result)) if as_json else _show(result)
    counts = Counter(result.status for result in results)
    session.failures += counts["disagrees"]
    if not session.quiet:
        output.say(f"Agreed: {counts['agrees']}. Disagreed: {counts['disagrees']}. Not tried: {counts['not_tried']}.")


def _show(result: Result) -> None:
    output.emit(f"{_LABELS[result.status]:<11}{result.probe:<22}{result.assumption}")
    if result.detail:
        output.emit(f"{'':<33}({result.detail})")


def _remove(session: Session, folder: ProbeFolder) -> None:
    try:
        block_on(folder.remove())
    except KeyboardInterrupt:  # after a second one, the process has about a second left
        _remove(session, folder)
        raise
    except OSError as error:
        session.failures += 1
        output.say(f"error: {folder.path} could not be removed: {describe(error)}")
