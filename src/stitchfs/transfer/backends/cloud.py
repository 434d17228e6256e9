"""The backend for Cloud Storage. Names are `bucket/key`."""

from __future__ import annotations

import pickle
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from stitchfs import paths
from stitchfs.errors import ConflictError, failure
from stitchfs.gcs.bucket import changed
from stitchfs.gcs.refusals import NO_BUCKET
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops import local_files
from stitchfs.ops.namespace import delete, directories, globbing, remnants, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.progress import Progress
from stitchfs.ops.store import Store
from stitchfs.ops.write import deleting
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.attributes import NO_ATTRIBUTES, Attributes
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.futures import Task, shield, shielded
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.threads import in_background
from stitchfs.transfer import preserving
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.items import Item, as_folder
from stitchfs.transfer.job import Job

# The last two bring the true size of an object that grows.
FIELDS = "name,size,generation,crc32c,contentEncoding,timeCreated,metadata,storageClass,timeFinalized"


@dataclass(frozen=True)
class Cloud(Backend):
    """Buckets, reached through one store. A folder is a prefix, with or without a marker."""

    store: Store
    raw: bool = False
    generation: int | None = None  # of the source
    parses_generations: bool = False  # in `name#1700000000000000`, unless an object has that very name
    removing: bool = field(default=False, compare=False)
    fields: str = field(default=FIELDS, compare=False)  # what listings ask of each object

    has_real_folders = False

    def __reduce__(self) -> tuple[Any, ...]:
        options = replace(self.store.options, timeout=self.store.client.timeout)
        return _unpickle, (pickle.dumps(options), self.raw)

    def show(self, name: str) -> str:
        return f"gs://{name}"

    def name_error(self, name: str) -> str | None:
        try:
            paths.checked(*_split(name))
        except ValueError as error:
            cause = str(error).rpartition(": ")[2]
            return cause[0].upper() + cause[1:]
        return None

    async def parse(self, name: str) -> ObjectPath:
        """A name as the user gave it. One that was listed or derived goes through `path_of` instead."""
        key, generation = paths.split_generation(name)
        if self.parses_generations and (generation or 0) >= paths.SMALLEST_GENERATION:
            if not await tree.file_at(self.store, self.store.parse(name)):
                return self.store.parse(key, generation)
        return self.store.parse(name, self.generation)

    async def look(self, name: str) -> Item:
        path = await self.parse(name)
        return item_of(await tree.lookup(self.store, path), path.generation)

    async def assume(self, name: str) -> Item:
        path = await self.parse(name)
        return Item(path.name, generation=path.generation) if path.could_be_file else await self.look(name)

    async def pinned(self, item: Item) -> Item:
        """With all that a listing would have said."""
        return item if item.info else item_of(await self._stat(path_of(item)), item.generation)

    async def with_checksum(self, item: Item) -> Item:
        """As `pinned`, and with the CRC32C, which a listing leaves out for an object with a KMS key."""
        if item.info is None or item.info.crc is not None:
            return await self.pinned(item)
        try:
            return replace(item, info=await self._stat(item.info.pinned))
        except FileNotFoundError:
            raise changed(item.info.path) from None

    async def is_folder(self, name: str) -> bool:
        path, found = self.store.parse(name), False
        with suppress(PermissionError):  # a role that can only get or create still copies
            found = not path.key or await tree.is_directory(self.store, path)
            return found and not await tree.file_at(self.store, path)
        return found

    async def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Items[Item]:
        path, found = await self.parse(name), False
        if self.removing and maxdepth is None:
            entries = remnants.find(self.store, path, fields=self.fields)
        else:
            entries = tree.find(self.store, path, maxdepth=maxdepth, fields=self.fields, folders=True)
        async for entry in entries:
            found = True
            yield item_of(entry, path.generation) if entry.key == path.key else _listed(entry)
        if not found:
            raise tree.not_found(path)

    def for_removal(self) -> Cloud:
        return replace(self, removing=True)

    async def is_pattern(self, name: str) -> bool:
        return await globbing.is_pattern(self.store, name)

    async def literal_folder(self, pattern: str) -> str:
        bucket, key = _split(pattern)
        return (
            "/"
            if globbing.has_wildcards(bucket)
            else f"{bucket}/{await globbing.literal_folder(self.store, bucket, key)}"
        )

    def match(self, pattern: str, maxdepth: int | None = None) -> Items[Item]:
        entries = globbing.matches(self.store, pattern, maxdepth=maxdepth, fields=self.fields)
        return (_listed(entry) async for entry in entries)

    def read(self, item: Item, progress: Progress | None = None) -> Items[bytes]:
        path = item.info.pinned if item.info else path_of(item)
        return local_files.read_chunks(self.store, path, raw=self.raw, progress=progress)

    async def version(self, item: Item) -> object:
        return item.info and item.info.generation

    async def check_source(self, item: Item, job: Job) -> None:
        if not job.move and (info := (await self.with_checksum(item)).info):  # an atomic move needs no key
            self.store.client.keys.require(info)

    async def check_destination(self, name: str, named: int) -> None:
        await shield(_check_bucket(self.store, _split(name)[0]))

    def decodes(self, item: Item) -> bool:
        return bool(item.info and item.info.gzip and not self.raw)

    async def write(self, name: str, chunks: AsyncIterable[bytes], job: Job, attributes: Attributes) -> None:
        if job.gather:
            async for data in chunks:
                job.gather(data)
            return
        path, options = path_of(name), with_attributes(job.write, attributes)
        with delaying_forks():
            from stitchfs.ops.append.writer import Writer  # other copies start faster without it

        writer = await Writer.open(self.store, path, options, appending=job.append)
        try:
            async for data in chunks:
                if not writer.offer(data):
                    await writer.write(data)
            await writer.close()
        except BaseException:
            with shielded():
                await writer.discard()
            raise

    async def make_folder(self, name: str) -> None:
        if (path := path_of(name)).key:
            await directories.mark(self.store, path)

    async def remove(self, item: Item) -> None:
        assert item.info
        path = path_of(item)
        await self.store.bucket(path).freeze(item.info)
        try:
            with suppress(FileNotFoundError):
                await deleting.delete(self.store, path, None if item.generation else item.info.generation)
        except ConflictError:
            raise delete.replaced(path) from None
        finally:
            self.store.forget(path)

    async def prune(self, folder: Item) -> None:
        """A managed folder stays, as with gcloud: its IAM policy is not copied, and could not be restored."""
        directory = folder.directory or Directory(path_of(folder), folder.info)
        await directories.prune(self.store, replace(directory, managed=False))

    async def _stat(self, path: ObjectPath) -> ObjectInfo:
        return await self.store.bucket(path).stat(path)


def path_of(thing: Item | str) -> ObjectPath:
    if isinstance(thing, str):
        return ObjectPath(*_split(thing))
    return ObjectPath(*_split(thing.name), thing.generation)


def with_attributes(options: WriteOptions, attributes: Attributes) -> WriteOptions:
    if attributes is NO_ATTRIBUTES:
        return options
    metadata = {**preserving.as_metadata(attributes), **options.fields.get("metadata", {})}
    return replace(options, fields={**options.fields, "metadata": metadata})


def _split(name: str) -> tuple[str, str]:
    bucket, _, key = name.partition("/")
    return bucket, key


def item_of(entry: Entry, generation: int | None = None) -> Item:
    if isinstance(entry, Directory):
        return Item(entry.path.name if entry.key else as_folder(entry.name), info=entry.marker, directory=entry)
    return Item(entry.name, entry.size, entry, generation=generation)


def _listed(entry: Entry) -> Item:
    """What the user did not name exactly, and so may be Hadoop's marker of a folder."""
    item = item_of(entry)
    if not isinstance(entry, Directory):
        item.directory = remnants.marked_by(entry)
    return item


@lru_cache(maxsize=8)
def _check_bucket(store: Store, bucket: str) -> Task[None]:
    """One request for all the files of a dry run."""

    async def check() -> None:
        with suppress(PermissionError):  # a role that cannot list may still write
            if not await tree.is_directory(store, ObjectPath(bucket)):
                raise failure(FileNotFoundError, f"gs://{bucket}", NO_BUCKET)

    return in_background(check)


@lru_cache(maxsize=8)
def _unpickle(options: bytes, raw: bool) -> Cloud:
    """On a worker, every batch of a run shares one store and its connections."""
    return Cloud(Store(pickle.loads(options)), raw)
