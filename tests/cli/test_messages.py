"""The command's messages name its flags, and never Python's options."""

import ast
from pathlib import Path

import pytest

import stitchfs as package
from tests.cli.conftest import KEYWORD

ROOT = Path(package.__file__).parent
# What the command never runs, and what speaks of the options of fsspec's configuration.
ONLY_FOR_PYTHON = ("filesystem/", "files/", "testing/", "ops/write/merge", "ops/write/updates", "options/unknown")


def texts(source):
    """A module's strings, less its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_shared_code_names_options_only_through_spelled():
    assert KEYWORD.search(*texts('f"{cause}; pass raw=True"'))
    found = [
        (name, text)
        for path in ROOT.rglob("*.py")
        if not (name := path.relative_to(ROOT).as_posix()).startswith(ONLY_FOR_PYTHON)
        for text in texts(path.read_text(encoding="utf-8"))
        if " " in text and KEYWORD.search(text) and "HTTPS_PROXY" not in text  # that one is for a dict
    ]
    assert found == []


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cp --append - gs://bkt/z", 1, "pass --raw"),
        ("cat gs://bkt/z", 1, "--raw reads them"),
        ("ls gs://paid", 1, "pass --billing-project PROJECT"),
        ("ls --timeout 0", 2, "--timeout must"),
        ("ls --encryption-key short", 2, "--encryption-key must"),
        ("ls --impersonate-service-account=", 2, "--impersonate-service-account "),
        ("cp --storage-class cold - gs://bkt/x", 2, "--storage-class must"),
        ("cp --append --append-mode fast - gs://bkt/x", 2, "--append-mode must"),
        ("tee --append-mode fast gs://bkt/x", 2, "--append-mode must"),
    ],
)
def test_a_message_names_the_flag(stitchfs, server, line, status, words):
    server.put("bkt/z", b"not gzip", contentEncoding="gzip")
    server.create_bucket("paid", billing={"requesterPays": True})
    assert words in stitchfs(*line.split(), stdin=b"x", status=status).err


def test_an_option_that_has_no_flag_is_named_by_its_variable(stitchfs):
    stitchfs.env["FSSPEC_GS_ACCESS"] = "read_only"
    assert "FSSPEC_GS_ACCESS=read_only" in stitchfs("rm", "gs://bkt/x", status=1).err


def test_a_name_that_looks_like_an_option_is_left_as_it_is(stitchfs):
    assert "gs://bkt/temp_prefix=/raw=True: " in stitchfs("cat", "gs://bkt/temp_prefix=/raw=True", status=1).err
