"""Patterns. A name that exists means itself, and a name that was listed is never expanded again."""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import accumulate

from stitchfs import paths
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import patterns, remnants, tree
from stitchfs.ops.namespace.listing import EVERYTHING, NAMES
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, PathLike

_PLAIN_ENDING = re.compile(r"(?<=[*?/])[\w.=-]+\Z", re.ASCII)


def has_wildcards(path: PathLike) -> bool:
    return WILDCARD.search(paths.strip_scheme(path)) is not None


def is_version(store: Store, path: PathLike) -> bool:
    """Whether a path names one generation. What it expands to must then name that generation too."""
    return store.options.version_aware and paths.split_generation(paths.strip_scheme(path))[1] is not None


def is_pattern(store: Store, path: PathLike) -> bool:
    """Whether a path has wildcards, and is not also the very name of something."""
    bucket, _, key = paths.strip_scheme(path).partition("/")
    if WILDCARD.search(bucket):
        return True
    if not WILDCARD.search(key) or not WILDCARD.search((parsed := store.parse(path)).key):
        return False
    try:
        tree.lookup(store, parsed)
    except FileNotFoundError:
        return True
    except PermissionError:
        return not _is_listed(store, parsed)
    return False


def _is_listed(store: Store, path: ObjectPath) -> bool:
    """For a role that cannot get. If it cannot list either, expanding the pattern will say so."""
    with (
        suppress(FileNotFoundError, PermissionError),
        closing(tree.children(store, path.at(None), fields=NAMES)) as entries,
    ):
        first = next(entries, None)
        return first is not None and first.key == path.key
    return False


def literal_folder(store: Store, bucket: str, pattern: str) -> str:
    """The key of the deepest directory that holds every match. One that exists means itself here too."""
    folder = ""
    for part in pattern.removesuffix("/").split("/")[:-1]:
        if WILDCARD.search(part):
            if not (part.strip("*") and tree.is_directory(store, paths.checked(bucket, folder + part))):
                break
        folder += f"{part}/"
    return folder


def matches(
    store: Store,
    pattern: PathLike,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    folders: bool = False,
) -> Generator[Entry, None, None]:
    """Files and directories that match, in key order. Only what lies under the literal prefix is listed.

    With `folders`, the empty folders of a hierarchical bucket come last.
    """
    bucket, slash, key = paths.strip_scheme(pattern).partition("/")
    if WILDCARD.search(bucket):
        for candidate in tree.children(store, ObjectPath("")):
            if patterns.matcher(bucket)(candidate.name):
                within = f"{candidate.name}{slash}{key}"
                yield from glob(store, within, maxdepth=maxdepth, fields=fields, versions=versions, folders=folders)
        return

    magic = WILDCARD.search(key, len(literal_folder(store, bucket, key)))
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
    if key == "**":
        yield from [Directory(prefix)] if tree.is_directory(store, prefix) else []
    entries = tree.descendants(store, prefix, maxdepth=depth, fields=fields, versions=versions, match=hint)
    with suppress(FileNotFoundError), closing(entries):
        deep = folders and depth != 1 and store.has_folders(bucket)  # one level's listing has them already
        above = ObjectPath(bucket, prefix.key[:root])
        for entry in tree.with_empty_folders(store, above, entries, depth) if deep else entries:
            if isinstance(entry, Directory):
                if (whole_tree or len(entry.key) > root) and match(entry.key[root : None if whole_tree else -1]):
                    yield entry
            elif not only_directories and match(entry.key[root:]):
                yield entry


def glob(
    store: Store,
    path: PathLike,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    folders: bool = False,
) -> Generator[Entry, None, None]:
    """What a pattern matches, or the one thing that a name means."""
    if is_pattern(store, path):
        yield from matches(store, path, maxdepth=maxdepth, fields=fields, versions=versions, folders=folders)
    elif versions and (parsed := store.parse(path)).could_be_file and (found := tree.versions_of(store, parsed)):
        yield from found
    else:
        with suppress(FileNotFoundError):
            yield tree.lookup(store, store.parse(path))


def expand(
    store: Store,
    path: PathLike,
    *,
    recursive: bool,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    removing: bool = False,
) -> Generator[Entry, None, None]:
    """As `glob`, and with `recursive` also what lies under each directory. Each entry comes once.

    With `removing`, a whole tree brings its `remnants`, and one that is named its temporary objects too.
    """
    if is_pattern(store, path):
        yield from expand_pattern(store, path, recursive=recursive, maxdepth=maxdepth, fields=fields, removing=removing)
    elif recursive and removing and maxdepth is None:
        yield from remnants.find(store, store.parse(path), fields=fields, hidden=True)
    elif recursive:
        yield from tree.find(store, store.parse(path), maxdepth=maxdepth, fields=fields, hidden=removing, folders=True)
    else:
        with suppress(FileNotFoundError):
            yield tree.lookup(store, store.parse(path))


def expand_pattern(
    store: Store,
    path: PathLike,
    *,
    recursive: bool,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    removing: bool = False,
) -> Generator[Entry, None, None]:
    whole = recursive and removing and maxdepth is None
    covered: set[str] = set()
    for entry in matches(store, path, maxdepth=maxdepth, fields=fields, folders=recursive):
        if covered and not covered.isdisjoint(accumulate(f"{part}/" for part in entry.path.name.split("/")[:-1])):
            continue
        if whole and isinstance(entry, Directory):
            covered.add(f"{entry.name}/")
            yield from remnants.find(store, entry.path, fields=fields)
        elif isinstance(entry, Directory) and recursive and maxdepth != 1 and not (maxdepth and "**" in str(path)):
            covered.add(f"{entry.name}/")
            yield from tree.find(store, entry.path, maxdepth=maxdepth and maxdepth - 1, fields=fields, folders=True)
        elif not (whole and isinstance(entry, ObjectInfo) and _is_marker_of(entry, covered)):
            yield entry


def _is_marker_of(info: ObjectInfo, directories: set[str]) -> bool:
    marked = remnants.marked_by(info)
    return marked is not None and marked.path.name in directories
