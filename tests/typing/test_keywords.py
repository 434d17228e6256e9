"""The options that a type checker accepts are the ones that work."""

import ast
import inspect
from pathlib import Path
from typing import get_args, get_overloads, get_type_hints

import pytest
from fsspec.asyn import AsyncFileSystem

from stitchfs import GCSFileSystem
from stitchfs.filesystem import inherited, keywords
from stitchfs.options import AppendMode, table

ADVICE = "give each option its type in src/stitchfs/filesystem/keywords.py"
METHODS = [
    name
    for name, method in inspect.getmembers(GCSFileSystem, inspect.isfunction)
    if method.__module__.startswith("stitchfs") and "kwargs" in inspect.signature(method).parameters
    if not name.startswith("_") and name not in ("open_async", "sign")  # these pass their options on
]


def test_the_constructor():
    assert set(get_type_hints(keywords.Constructor)) == table.taken_by(table.CONSTRUCTOR), ADVICE


@pytest.mark.parametrize("name", METHODS)
def test_a_method(fs, name):
    method = getattr(fs, name)
    parameters = inspect.signature(method).parameters
    taken = table.taken_by("pipe") | {"data"} if name == "pipe_file" else table.taken_by(name)

    for signature in get_overloads(method) or [method]:
        unpacked = get_args(get_type_hints(signature)["kwargs"])
        assert unpacked, f"annotate {name}'s **kwargs with Unpack, and {ADVICE}"
        assert set(get_type_hints(unpacked[0])) == taken - set(parameters), ADVICE


@pytest.mark.parametrize(
    ("name", "values"),
    [("append_mode", list(AppendMode)), ("unclosed", table.UNCLOSED), ("access", table.ACCESS_SCOPES)],
)
def test_the_choices(name, values):
    literal, _none = get_args(get_type_hints(keywords.Constructor)[name])
    assert set(get_args(literal)) == set(values), ADVICE


def test_every_inherited_name_is_declared():
    stub = ast.parse(Path(inherited.__file__).with_suffix(".pyi").read_text())
    declared = {getattr(node, "name", None) or getattr(node, "id", None) for node in ast.walk(stub)}
    ours = {name for base in GCSFileSystem.__mro__ if base.__module__.startswith("stitchfs") for name in vars(base)}

    missing = {name for name in dir(AsyncFileSystem) if not name.startswith("_")} - ours - declared
    assert not missing, "declare these in src/stitchfs/filesystem/inherited.pyi"
