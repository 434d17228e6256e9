"""How a message names an option: `raw=True` in Python, and `--raw` in the command."""

from collections.abc import Callable


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


_style: Callable[[str, object], str] = _as_keyword


def spelled(name: str, value: object = None) -> str:
    """The option as the reader of a message would write it. Call it when the message is made, not at import."""
    return _style(name, value)


def use(style: Callable[[str, object], str]) -> None:
    """For the command, which has the process to itself."""
    global _style
    _style = style
