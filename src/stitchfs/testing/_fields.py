"""Partial responses: the `fields=` parameter."""

import re
from functools import lru_cache
from typing import Any

from stitchfs.testing._messages import ApiError, Selection


def parse(text: str, schema: Selection) -> Selection:
    """Read a selection such as `items(name,metadata/key),nextPageToken`, refusing unknown fields."""
    selection = _parse(text)
    _check(selection, schema)
    return selection


def select(value: Any, selection: Selection | None) -> Any:
    """Drop all that the selection does not name, and containers that this leaves empty."""
    if selection is None or "*" in selection:
        return value
    if isinstance(value, list):
        return [select(item, selection) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {key: select(value[key], inner) for key, inner in selection.items() if key in value}
    return {key: item for key, item in chosen.items() if item != {}}


def _refusal(text: str) -> ApiError:
    return ApiError(400, "invalidParameter", f"Invalid field selection {text}")


@lru_cache(maxsize=256)
def _parse(text: str) -> Selection:
    root: dict[str, Any] = {}
    groups: list[list[str]] = [[]]  # the path that each open parenthesis stands under
    path: list[str] = []
    previous = ","
    for token in [*re.findall(r"[,/()]|[^,/()\s]+", text), ","]:
        is_name = token not in ",/()"
        if is_name != (previous in ",/(") or (previous == ")" and token in "/("):
            raise _refusal(text)
        if is_name:
            path.append(token)
        elif token == "(":
            groups.append(groups[-1] + path)
            path = []
        elif token in ",)":
            if path:
                _add(root, groups[-1] + path)
            path = []
            if token == ")":
                groups.pop()
            if not groups:
                raise _refusal(text)
        previous = token
    if len(groups) > 1:
        raise _refusal(text)
    return root


def _add(tree: dict[str, Any], path: list[str]) -> None:
    for key in path[:-1]:
        if tree.setdefault(key, {}) is None:
            return
        tree = tree[key]
    tree[path[-1]] = None


def _check(selection: Selection, schema: Selection) -> None:
    for key, inner in selection.items():
        if key != "*" and key not in schema:
            raise _refusal(key)
        if inner and (inner_schema := schema.get(key)):
            _check(inner, inner_schema)
