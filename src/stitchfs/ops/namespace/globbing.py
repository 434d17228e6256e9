"""Expanding patterns. A name that exists is taken literally, and a name that was listed is never expanded again."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import accumulate

from stitchfs import paths
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import patterns, remnants, tree
from stitchfs.ops.namespace.listing import EVERYTHING, NAMES
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.iterators import Items, chain

_PLAIN_ENDING = re.compile(r"(?<=[*?/])[\w.=-]+\Z", re.ASCII)


def has_wildcards(path: PathLike) -> bool:
    return WILDCARD.search(paths.strip_scheme(path)) is not None


def is_version(store: Store, path: PathLike) -> bool:
    """Whether a path names one generation. What it expands to must then name that generation too."""
    return store.options.version_aware and paths.split_generation(paths.strip_scheme(path))[1] is not None


async def is_pattern(store: Store, path: PathLike) -> bool:
    """Whether a path has wildcards, and is not also the very name of something."""
    bucket, _, key = paths.strip_scheme(path).partition("/")
    if WILDCARD.search(bucket):
        return True
    if not WILDCARD.search(key) or not WILDCARD.search((parsed := store.parse(path)).key):
        return False
    try:
        await tree.lookup(store, parsed)
    except FileNotFoundError:
        return True
    except PermissionError:
        return not await _is_listed(store, parsed)
    return False


async def _is_listed(store: Store, path: ObjectPath) -> bool:
    """For a role that cannot get. If it cannot list either, expanding the pattern will say so."""
    with suppress(FileNotFoundError, PermissionError):
        entry = await anext(tree.children(store, path.at(None), fields=NAMES), None)
        return entry is not None and entry.key == path.key
    return False


async def literal_folder(store: Store, bucket: str, pattern: str) -> str:
    """The key of the deepest directory that holds every match. A directory that exists is taken literally."""
    folder = ""
    for part in pattern.removesuffix("/").split("/")[:-1]:
        if WILDCARD.search(part):
            if not (part.strip("*") and await tree.is_directory(store, paths.checked(bucket, folder + part))):
                break
        folder += f"{part}/"
    return folder


async def matches(
    store: Store,
    pattern: PathLike,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    folders: bool = False,
) -> Items[Entry]:
    """Files and directories that match, in key order. Only what lies under the literal prefix is listed.

    With `folders`, the empty folders of a hierarchical bucket come last.
    """
    bucket, slash, key = paths.strip_scheme(pattern).partition("/")
    if WILDCARD.search(bucket):
        async for candidate in tree.children(store, ObjectPath("")):
            if patterns.matcher(bucket)(candidate.name):
                within = f"{candidate.name}{slash}{key}"
                found = await glob(store, within, maxdepth=maxdepth, fields=fields, versions=versions, folders=folders)
                async for entry in found:
                    yield entry
        return

    magic = WILDCARD.search(key, len(await literal_folder(store, bucket, key)))
    prefix = paths.checked(bucket, key[: magic.start()] if magic else key)
    only_directories = key.endswith("/")
    key = key.removesuffix("/")
    root = prefix.key.rfind("/") + 1
    depth = patterns.depth(key[root:], maxdepth)
    # A hint that lets the service skip most names. It keeps those under a directory that matches, too.
    ending = _PLAIN_ENDING.search(key)
    hint = f"**{ending[0]}**" if ending and depth != 1 else None

    match = patterns.matcher(key[root:])
    whole_tree = key == "**" or key.endswith("/**")  # which matches the directory above it as well
    if key == "**" and await tree.is_directory(store, prefix):
        yield Directory(prefix)
    entries = tree.descendants(store, prefix, maxdepth=depth, fields=fields, versions=versions, match=hint)
    with suppress(FileNotFoundError):
        deep = folders and depth != 1 and await store.has_folders(bucket)  # one level's listing has them already
        above = ObjectPath(bucket, prefix.key[:root])
        async for entry in tree.with_empty_folders(store, above, entries, depth) if deep else entries:
            if isinstance(entry, Directory):
                if (whole_tree or len(entry.key) > root) and match(entry.key[root : None if whole_tree else -1]):
                    yield entry
            elif not only_directories and match(entry.key[root:]):
                yield entry


async def glob(
    store: Store,
    path: PathLike,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    folders: bool = False,
) -> Items[Entry]:
    """What a pattern matches, or the one thing that a name means."""
    if await is_pattern(store, path):
        return matches(store, path, maxdepth=maxdepth, fields=fields, versions=versions, folders=folders)
    parsed = store.parse(path)
    if versions and parsed.could_be_file and (found := await tree.versions_of(store, parsed)):
        return chain(found)
    with suppress(FileNotFoundError):
        return chain([await tree.lookup(store, parsed)])
    return chain([])


async def expand(
    store: Store,
    path: PathLike,
    *,
    recursive: bool,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    removing: bool = False,
) -> Items[Entry]:
    """As `glob`, and with `recursive` also what lies under each directory. Each entry comes once.

    With `removing`, a whole tree brings its `remnants`, and one that is named its temporary objects too.
    """
    if await is_pattern(store, path):
        return expand_pattern(store, path, recursive=recursive, maxdepth=maxdepth, fields=fields, removing=removing)
    parsed = store.parse(path)
    if recursive and removing and maxdepth is None:
        return remnants.find(store, parsed, fields=fields, hidden=True)
    if recursive:
        return tree.find(store, parsed, maxdepth=maxdepth, fields=fields, hidden=removing, folders=True)
    with suppress(FileNotFoundError):
        return chain([await tree.lookup(store, parsed)])
    return chain([])


async def expand_pattern(
    store: Store,
    path: PathLike,
    *,
    recursive: bool,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    removing: bool = False,
) -> Items[Entry]:
    whole = recursive and removing and maxdepth is None
    covered: set[str] = set()
    async for entry in matches(store, path, maxdepth=maxdepth, fields=fields, folders=recursive):
        if covered and not covered.isdisjoint(accumulate(f"{part}/" for part in entry.path.name.split("/")[:-1])):
            continue
        if whole and isinstance(entry, Directory):
            covered.add(f"{entry.name}/")
            async for each in remnants.find(store, entry.path, fields=fields):
                yield each
        elif isinstance(entry, Directory) and recursive and maxdepth != 1 and not (maxdepth and "**" in str(path)):
            covered.add(f"{entry.name}/")
            depth = maxdepth and maxdepth - 1
            async for each in tree.find(store, entry.path, maxdepth=depth, fields=fields, folders=True):
                yield each
        elif not (whole and isinstance(entry, ObjectInfo) and _is_marker_of(entry, covered)):
            yield entry


def _is_marker_of(info: ObjectInfo, directories: set[str]) -> bool:
    marked = remnants.marked_by(info)
    return marked is not None and marked.path.name in directories
