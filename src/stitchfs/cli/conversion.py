"""Keeping Pydantic out of the command's start.

Typer 0.29 passes every value through it, even text and options that were left out, and importing it is a third of the
time before the first request. Numbers, and whatever is missing, are still Typer's to check.
"""

from functools import partial
from typing import Any, get_type_hints

_TEXT = (str, str | None, list[str], list[str] | None)


def only_where_needed(parameters: list[Any], function: Any) -> list[Any]:
    types = get_type_hints(function)
    for parameter in parameters:
        parameter.process_value = partial(_value, parameter, types.get(parameter.name) in _TEXT)
    return parameters


def _value(parameter: Any, is_text: bool, context: Any, value: Any) -> Any:
    if (is_text and value) or (value is None and not parameter.required):
        return value
    return type(parameter).process_value(parameter, context, value)
