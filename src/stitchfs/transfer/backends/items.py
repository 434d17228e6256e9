"""What a listing finds."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable
from dataclasses import dataclass

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace.tree import Directory
from stitchfs.runtime.iterators import Items


@dataclass(slots=True)
class Item:
    """A file or folder, as a listing saw it."""

    name: str  # in full, without a scheme; a folder's ends in a slash
    size: int | None = None
    info: ObjectInfo | None = None  # an object as listed, or a folder's marker
    stat: os.stat_result | None = None  # a local file as listed
    is_link: bool = False  # a symbolic link, to the file that `stat` describes
    generation: int | None = None  # the one that the user asked for
    empty: bool = False  # see `noting_empty_folders`
    problem: OSError | None = None  # why it could not be listed
    skip_reason: str | None = None  # why it is not a thing that can be copied
    directory: Directory | None = None  # in a bucket, the folder that this is, or that it marks as Hadoop does

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")


def stem(name: str) -> str:
    return name.removesuffix("/")


def as_folder(name: str) -> str:
    return stem(name) + "/"


def last_part(name: str) -> str:
    return stem(name).rpartition("/")[2]


async def noting_empty_folders(items: AsyncIterable[Item]) -> Items[Item]:
    """A folder's contents follow it, so the next item shows whether it has any."""
    folder = None
    async for item in items:
        if folder:
            folder.empty = not item.name.startswith(folder.name)
            yield folder
        folder = item if item.is_folder and not item.problem else None
        if folder is None:
            yield item
    if folder:
        folder.empty = True
        yield folder
