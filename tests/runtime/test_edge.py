"""Only the edge waits for a coroutine. Below it, a wait would hold up an event loop or the background thread."""

import ast
from pathlib import Path

import stitchfs

SOURCE = Path(stitchfs.__file__).parent
# The last is where a Dask worker comes in.
EDGE = ("cli/", "files/", "filesystem/", "log_handler.py", "runtime/", "transfer/run/cluster.py")
WAITS = {"block_on", "iterate"}


def used_in(node):
    return {getattr(each, field, None) for each in ast.walk(node) for field in ("id", "attr")}


def modules():
    return {path.relative_to(SOURCE).as_posix(): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}


def test_no_module_below_the_edge_waits():
    waiting = {name for name, module in modules().items() if used_in(module) & WAITS}
    assert "filesystem/operations.py" in waiting
    assert {name for name in waiting if not name.startswith(EDGE)} == set()


def test_no_coroutine_waits():
    functions = [(name, node) for name, module in modules().items() for node in ast.walk(module)]
    coroutines = [(name, node) for name, node in functions if isinstance(node, ast.AsyncFunctionDef)]
    assert [(name, node.name) for name, node in coroutines if used_in(node) & WAITS] == []
