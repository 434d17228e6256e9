"""Listings that stream in name order, with the pages of a long one fetched side by side."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from stitchfs.gcs.bucket import Page
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.tasks import cancel, gather, let_others_run, spawn, wait_for_any

# Which fields of each object to ask for. Short replies list faster.
NAMES = "name"
SIZES = "name,size"
IDENTITY = "name,size,generation"
EVERYTHING = None

_AHEAD = 32  # how far from the front pages are fetched
_MOST_HELD = 96  # full pages, counting those that splits have pushed further back
_PARSED_AHEAD = 4
_ENOUGH_RANGES = 8  # with this many ranges under way, another split gains nothing
_FULL_PAGE = 100
_MOST_POINTS = 24


async def pages(
    store: Store,
    prefix: ObjectPath,
    *,
    recursive: bool,
    fields: str | None = EVERYTHING,
    match: str | None = None,
    versions: bool = False,
    soft_deleted: bool = False,
    hidden: bool = False,
    after: str = "",
) -> Items[Page]:
    """Each key that starts with `prefix.key` and sorts after `after`. Temporaries are left out unless `hidden`."""
    query: Json = {"matchGlob": match, "versions": versions or None, "softDeleted": soft_deleted or None}
    if not recursive:
        query |= {"delimiter": "/", "includeFoldersAsPrefixes": None if soft_deleted else True}
    if fields:
        query["fields"] = f"items({fields}),prefixes,nextPageToken"
    hide = not hidden and temporaries.FOLDER not in prefix.key
    async for page in _Scan(store, prefix, query).pages(after):
        if hide:
            items = [item for item in page.items if not temporaries.is_reserved(item.key)]
            page = Page(items, [key for key in page.prefixes if not temporaries.is_reserved(key)], page.token)
        yield page


@dataclass(slots=True, eq=False)
class _PageRequest:
    """One request for one page of a range of keys."""

    start: str | None = None
    end: str | None = None
    token: str | None = None
    after: str = ""  # everything up to this name has been listed
    started: bool = False
    page: Page | None = None
    full: bool = False
    packed: bytes | None = None  # the page's items, while it is far from the front


class _Scan:
    """One listing. It splits the keys that remain into ranges, fetches those at once, and yields pages in order."""

    def __init__(self, store: Store, prefix: ObjectPath, query: Json) -> None:
        self._bucket = store.bucket(prefix)
        self._prefix = prefix
        self._query = query
        self._steps: list[_PageRequest] = []
        self._folders: list[str] | None = None
        self._spare_requests = 32  # how many more may go to ranges that turn out empty

    async def pages(self, after: str) -> Items[Page]:
        page = await self._fetch(_PageRequest(after or None, after=after))
        if not page.token:
            yield page
            return
        steps = self._steps = [_PageRequest(page=page), _PageRequest(after or None, None, page.token, after)]
        fetches: dict[Task[Page], _PageRequest] = {}
        try:
            while steps:
                for step in steps[:_AHEAD]:
                    if step.page is None and not step.started:
                        step.started = True
                        fetches[spawn(self._fetch(step))] = step
                await let_others_run()
                # A failure waits until the pages that are ready at the front have been given.
                waiting = steps[0].page is None
                if done := next((task for task in fetches if task.done and (waiting or not task.error)), None):
                    await self._collect(fetches.pop(done), done.result())
                elif waiting:
                    await wait_for_any(*fetches)
                else:
                    yield self._unpacked(steps.pop(0))
        finally:
            cancel(*fetches)

    async def _fetch(self, step: _PageRequest) -> Page:
        bounds = {"startOffset": step.start, "endOffset": step.end, "pageToken": step.token}
        page = await self._bucket.list_page(self._prefix, {**self._query, **bounds})
        if not step.after:
            return page
        items = [item for item in page.items if item.key > step.after]
        return Page(items, [key for key in page.prefixes if key > step.after], page.token)

    async def _collect(self, step: _PageRequest, page: Page) -> None:
        index, step.page = self._steps.index(step), page
        step.full = len(page.items) + len(page.prefixes) >= _FULL_PAGE
        self._spare_requests += step.full and 2
        if page.token:
            self._steps[index + 1 : index + 1] = await self._continuation(step, page)
        if index >= _PARSED_AHEAD:  # splits push pages back, and parsed they are several times larger
            step.packed = pickle.dumps([item.resource for item in page.items])
            step.page = Page([], page.prefixes, page.token)
        if len(held := [other for other in self._steps if other.full]) > _MOST_HELD:
            self._drop_page(held[-1])

    def _drop_page(self, step: _PageRequest) -> None:
        """Drop a page, to fetch its range again later. Its last entry stays, as a range leaves out its end."""
        page, index = self._unpacked(step), self._steps.index(step)
        names = [item.key for item in page.items] + page.prefixes
        end = max(names)
        last = Page(
            [item for item in page.items if item.key == end], [key for key in page.prefixes if key == end], None
        )
        self._steps[index : index + 1] = [_PageRequest(min(names), end), _PageRequest(page=last)]

    def _unpacked(self, step: _PageRequest) -> Page:
        assert step.page is not None
        if step.packed is None:
            return step.page
        items = [ObjectInfo(self._prefix.bucket, resource) for resource in pickle.loads(step.packed)]
        return Page(items, step.page.prefixes, step.page.token)

    async def _continuation(self, step: _PageRequest, page: Page) -> list[_PageRequest]:
        names = sorted([item.key for item in page.items] + page.prefixes)
        under_way = sum(other.page is None for other in self._steps[:_AHEAD])
        # Versions share a name, so a name does not say where their listing goes on.
        unique = not (self._query["versions"] or self._query["softDeleted"])
        if len(names) >= _FULL_PAGE and under_way < _ENOUGH_RANGES and self._spare_requests > 0 and unique:
            if points := await self._points(names, step.end):
                self._spare_requests -= len(points)
                edges = pairwise([names[-1], *points, step.end])
                return [_PageRequest(start, end, after=names[-1] if start == names[-1] else "") for start, end in edges]
        return [_PageRequest(step.start, step.end, page.token, step.after)]

    async def _points(self, names: list[str], end: str | None) -> list[str]:
        if self._folders is None:
            self._folders = [] if "delimiter" in self._query else await self._folders_along(names[-1])
        folders = [key for key in self._folders if key > names[-1] and (end is None or key < end)]
        if len(folders) >= _ENOUGH_RANGES:
            return _thinned(folders)
        return sorted({*folders, *_split_points(names, self._prefix.key, end)})

    async def _folders_along(self, key: str) -> list[str]:
        """Folders are boundaries that need no guessing: those beside each folder that `key` lies in."""
        root = self._prefix.key
        levels = [root, *(key[: at + 1] for at in range(len(root), len(key)) if key[at] == "/")][:-1][:4]

        async def beside(level: str) -> list[str]:
            query = {"delimiter": "/", "fields": "prefixes"}
            return (await self._bucket.list_page(ObjectPath(self._prefix.bucket, level), query)).prefixes

        return sorted(key for keys in await gather(beside, levels, len(levels)) for key in keys)


def _split_points(names: Sequence[str], prefix: str, end: str | None) -> list[str]:
    """Ascending keys after the page's last name and before `end`. A bad guess costs only an empty page.

    It advances the character that changed during the page, and the digits before that one, through the characters
    seen there: after `f00000`..`f00999`, the points are `f01`..`f09` and then `f1`..`f9`.
    """
    last = names[-1]
    changing = sum(1 for _ in takewhile(bool, map(str.__eq__, names[0], last)))  # where they first differ
    digits = set("0123456789")
    seen = {char for name in names[::8] for char in name[changing : changing + 2] if char.isalnum()}
    points: list[str] = []
    for position in range(min(changing, len(last) - 1), len(prefix) - 1, -1):
        current = last[position]
        if current.isalnum() and (position >= changing - 1 or current in digits):
            alphabet = seen | digits if current in digits else seen
            ahead = [last[:position] + char for char in sorted(alphabet) if char > current]
            points += [point for point in ahead if end is None or point < end]
        if len(points) >= _MOST_POINTS // 2:
            break
    return _thinned(points)


def _thinned(points: Sequence[str]) -> list[str]:
    return list(points[:: -(-len(points) // _MOST_POINTS) or 1])
