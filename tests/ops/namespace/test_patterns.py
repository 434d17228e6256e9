"""The glob matcher, against fsspec's and on the patterns that make a regular expression backtrack."""

import random
import re
import subprocess
import sys

import pytest
from fsspec.utils import glob_translate

from stitchfs.ops.namespace import patterns
from stitchfs.transfer.filters import Filter

PIECES = ["a", "b", "a", ".", "/", "/", "*", "*", "*", "?", "[ab]", "[!a/", "[]a]", "[b-a]", "[", "\\", "\n", "/**/"]


def cases(seed, pieces):
    """Each pattern, with names made from it so that many of them match."""
    rng = random.Random(seed)

    def filler(_):
        return "".join(rng.choices("aab/.]", k=rng.choice([0, 1, 1, 2, 4])))

    for _ in range(1500):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 7))).removeprefix("/")
        if "//" not in pattern:
            yield pattern, [re.sub(r"\*\*/|[*?]|\[.+?]", filler, pattern) for _ in range(20)]


def as_fsspec(pattern):
    """fsspec refuses `**` within a name, so it is carried through as a character."""
    marked = re.sub(r"(?<=[^/])\*{2,}|\*{2,}(?=[^/])", "\0", pattern)
    return glob_translate(marked).replace("\0", ".*")[:-2]


@pytest.mark.parametrize("ending", [r"\Z", r"(?:/|\Z)", "/"])
def test_matches_are_those_of_fsspec(ending):
    matched = 0
    for pattern, names in cases(ending, PIECES):
        if re.search(r"\[[^]/]*\*\*|\*\*/\*\*/", pattern):
            names = [name for name in names if "//" not in name and "[" not in pattern]
        anywhere = ending != r"\Z" and "/" not in pattern  # as filters have it
        theirs = re.compile("(?s:.*/)?" * anywhere + as_fsspec(pattern) + ending) if names else None
        ours = patterns.matcher(pattern, anywhere=anywhere, ending=ending)
        for name in names:
            assert bool(ours(name)) == bool(theirs.match(name)), (pattern, name)
            matched += bool(ours(name))
    assert matched > 1000


def test_a_class_matches_no_slash():
    assert [name for name in ("a/b", "a-b", "axb") if patterns.matcher("**/a[!x]b")(name)] == ["a-b"]


@pytest.mark.parametrize(("part", "joint"), [("*_", "_"), ("**_", "_"), ("**/a/", "/"), ("**/*a*/", "/"), ("?*", "")])
def test_many_wildcards_against_many_parts_end(part, joint):
    """By backtracking, each of these would take years."""
    pattern, name = part * 30 + "z", f"a{joint}" * 400
    assert not patterns.matcher(pattern)(name)
    assert patterns.matcher(pattern)(name + "z")
    assert not Filter(exclude=[pattern]).excludes(name)


def test_every_glob_takes_many_wildcards(fs, server, tmp_path):
    name, pattern = "a_" * 40, "*_" * 20 + "z"
    for each in (name, name + "z"):
        (tmp_path / each).touch()
        server.put(f"bkt/{each}", b"")
    assert fs.glob(f"bkt/{pattern}") == [f"bkt/{name}z"]
    fs.put(f"{tmp_path}/{pattern}", "bkt/up/")
    assert fs.find("bkt/up") == [f"bkt/up/{name}z"]


def test_matching_does_not_load_fsspec():
    code = "import sys, stitchfs.transfer.filters as f; f.Filter(['*.a']); sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
