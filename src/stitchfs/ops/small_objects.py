"""Whole small objects, by a cheap first attempt where there can be one."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache

from stitchfs.gcs.json import first_attempts, media, uploads
from stitchfs.gcs.json.api import parse_json
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.transport import Response
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import FILES

WIDTH = 256  # requests at once in a volley, unless the user sets `batch_size`
LARGEST_WRITE = 128 * 1024

_FEWEST = 32  # threads serve fewer as well, and lose no round trip if the objects prove large


def read_many(
    store: Store, paths: Sequence[ObjectPath], width: int
) -> Generator[tuple[int, bytes | Exception], None, None]:
    """An index with verified bytes, or with the error for a missing object. The caller reads the others itself."""
    if len(paths) < _FEWEST or store.blocks.enabled or not all(path.could_be_file for path in paths):
        return

    def accepts(index: int, response: Response) -> bool:
        return _settles_read(response, paths[index])

    with closing(first_attempts.volley(store.api, map(media.whole, paths), width, accepts)) as replies:
        for index, response in replies:
            yield index, store.api.refusal(response, paths[index]) if response.status == 404 else response.body


async def read_on_loop(store: Store, path: ObjectPath) -> bytes | None:
    """`None` leaves it to the caller."""
    if not store.reads_on_loop or store.blocks.enabled:
        return None
    if (response := await first_attempts.on_loop(store.api, media.whole(path))) is None:
        return None
    if not _settles_read(response, path):
        store.reads_on_loop.note(success=False)
        return None
    if response.status == 404:
        raise store.api.refusal(response, path)
    return response.body


def note_read(store: Store, size: int) -> None:
    store.reads_on_loop.note(success=size <= first_attempts.LARGEST_REPLY)


def _settles_read(response: Response, path: ObjectPath) -> bool:
    return response.status == 404 or media.is_intact(response, path)


def write_many(
    store: Store, writes: Sequence[tuple[ObjectPath, Payload]], options: WriteOptions, *, jobs: int, width: int
) -> None:
    """The first failure stops the rest."""
    left = dict(enumerate(writes))
    small = [index for index, (_, payload) in left.items() if payload.size <= LARGEST_WRITE]

    @cache
    def planned(index: int) -> SmallWrite:
        return SmallWrite(store, *writes[index], options)

    def write(index: int) -> None:
        path, payload = writes[index]
        if payload.size > LARGEST_WRITE:
            upload.from_payload(store, path, options, payload)
        else:
            planned(index).send()

    def accepts(position: int, response: Response) -> bool:
        return planned(small[position]).settled_by(response)

    if len(small) >= _FEWEST:
        calls = (planned(index).call for index in small)
        try:
            with closing(first_attempts.volley(store.api, calls, width, accepts)) as replies:
                for position, _ in replies:
                    del left[small[position]]
        finally:
            for path, _ in left.values():  # those that were cut short may have landed
                store.forget(path)
    FILES.gather(write, list(left), jobs)


class SmallWrite:
    """One call for every attempt, so that a resend keeps its token, and any doubt about the first."""

    def __init__(self, store: Store, path: ObjectPath, payload: Payload, options: WriteOptions) -> None:
        self._store = store
        self._to = destinations.plan(path, options)
        self.call = uploads.insertion(self._to, payload)
        self.size = payload.size
        self.settled = False

    @property
    def may_have_landed(self) -> bool:
        return self._to.attempts.maybe_committed

    async def try_on_loop(self) -> bool:
        response = None
        try:
            response = await first_attempts.on_loop(self._store.api, self.call)
        finally:
            self.settled_by(response)
        return self.settled

    def settled_by(self, response: Response | None) -> bool:
        self._store.forget(self._to.path)
        self.settled = response is not None and response.status == 200 and bool(parse_json(response, self._to.path))
        return self.settled

    def send(self) -> None:
        api, path = self._store.api, self._to.path
        committing.commit(self._store, self._to, lambda: ObjectInfo(path.bucket, api.json(self.call)))
