"""Deleting so that a resend never removes an object that came after the first request."""

from collections.abc import Sequence

from stitchfs.errors import ConflictError, UnknownOutcomeError
from stitchfs.gcs.json import batch
from stitchfs.gcs.json.api import Api
from stitchfs.gcs.json.batch import Deletion
from stitchfs.ops.write import committing, outcome
from stitchfs.ops.write.outcome import Outcome, Write
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import RANGES

_NO_SUCH_GENERATION = 1


def delete(api: Api, path: ObjectPath, if_generation: int | None = None) -> None:
    if error := delete_batch(api, [Deletion(path, if_generation)])[0]:
        raise error


def delete_batch(api: Api, deletions: Sequence[Deletion]) -> list[OSError | None]:
    """The error of each deletion, in order."""
    started = api.clock.now()
    errors = batch.delete(api, deletions)

    def recover(index: int) -> None:
        try:
            _recover(api, deletions[index], errors[index], started)
            errors[index] = None
        except OSError as error:
            errors[index] = error

    unclear = [index for index, error in enumerate(errors) if error and deletions[index].attempts.maybe_committed]
    RANGES.gather(recover, unclear, 16)
    return errors


def _recover(api: Api, deletion: Deletion, error: OSError | None, started: float) -> None:
    path, live, sent_after = deletion.path, None, None
    if isinstance(error, UnknownOutcomeError):  # it names no generation, so it was not sent again
        try:
            live, sent_after = committing.look(api, path, started)
        except OSError as denial:
            if not (isinstance(denial, PermissionError) and _is_absent(api, path)):
                raise committing.unknown(path, "the object cannot be read", denial) from denial
    elif error and not isinstance(error, FileNotFoundError | ConflictError):  # else the generation is gone
        raise error
    decided = outcome.decide(
        Write(path.generation or deletion.if_generation, deletes=True, sent_after=sent_after), live
    )
    if decided is Outcome.UNKNOWN:
        raise committing.unknown(path, "the object that has the name now may be a newer one, so it stays", error)
    if decided is Outcome.NOT_YET and live:
        again = Deletion(path, live.generation, deletion.attempts)
        _recover(api, again, batch.delete(api, [again])[0], started)


def _is_absent(api: Api, path: ObjectPath) -> bool:
    """For a role without `get`: a delete that cannot succeed still tells a missing object from another."""
    return isinstance(batch.delete(api, [Deletion(path, _NO_SUCH_GENERATION)])[0], FileNotFoundError)
