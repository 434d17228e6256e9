"""Deleting so that a resend never removes an object that came after the first request."""

from collections.abc import Sequence

from stitchfs.errors import ConflictError, UnknownOutcomeError
from stitchfs.gcs.bucket import Deletion
from stitchfs.gcs.resources import Destination
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, outcome
from stitchfs.ops.write.outcome import Outcome, Write
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather

_NO_SUCH_GENERATION = 1


async def delete(store: Store, path: ObjectPath, if_generation: int | None = None) -> None:
    if error := (await delete_batch(store, [Deletion(path, if_generation)]))[0]:
        raise error


async def delete_if(store: Store, path: ObjectPath, generation: int, *, dry_run: bool = False) -> None:
    """For a user's own condition, where a conflict is an answer and must never pass for success."""
    if not generation or path.generation is not None:
        raise ValueError("To delete on a condition, give a plain name and a generation other than 0")
    if dry_run:
        if (await store.bucket(path).stat(path.as_file())).generation != generation:
            raise committing.conflict(Destination(path, if_generation=generation))
        return
    deletion, started = Deletion(path.as_file(), generation), store.client.clock.now()
    try:
        (error,) = await store.bucket(path).delete([deletion])
    finally:
        store.forget(path)
    if isinstance(error, FileNotFoundError) and deletion.attempts.maybe_committed:
        return
    if isinstance(error, ConflictError):
        if deletion.attempts.maybe_committed:
            live, sent_after = await committing.look(store, path, started)
            if not (live and sent_after and live.updated < sent_after):
                raise committing.unknown(path, "another object has the name now, and it stays", error)
        raise committing.conflict(Destination(path, if_generation=generation))
    if error:
        raise error


async def delete_batch(store: Store, deletions: Sequence[Deletion]) -> list[OSError | None]:
    """The error of each deletion, in order."""
    started = store.client.clock.now()
    errors = await store.bucket(deletions[0].path).delete(deletions)

    async def recover(index: int) -> None:
        try:
            await _recover(store, deletions[index], errors[index], started)
            errors[index] = None
        except OSError as error:
            errors[index] = error

    unclear = [index for index, error in enumerate(errors) if error and deletions[index].attempts.maybe_committed]
    await gather(recover, unclear, 16)
    return errors


async def _recover(store: Store, deletion: Deletion, error: OSError | None, started: float) -> None:
    path, live, sent_after = deletion.path, None, None
    if isinstance(error, UnknownOutcomeError):  # it names no generation, so it was not sent again
        try:
            live, sent_after = await committing.look(store, path, started)
        except TimeoutError:
            raise
        except OSError as denial:
            if not (isinstance(denial, PermissionError) and await _is_absent(store, path)):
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
        await _recover(store, again, (await store.bucket(path).delete([again]))[0], started)


async def _is_absent(store: Store, path: ObjectPath) -> bool:
    """For a role without `get`: a delete that cannot succeed still tells a missing object from another."""
    (error,) = await store.bucket(path).delete([Deletion(path, _NO_SUCH_GENERATION)])
    return isinstance(error, FileNotFoundError)
