"""Reading text that people have saved."""

import io
import json


def decoded(file: io.BufferedReader, *, errors: str = "strict", newline: str | None = None) -> io.TextIOWrapper:
    """The file as text: UTF-16 if it starts with that byte order mark, otherwise UTF-8. A mark is dropped."""
    # Three bytes hold a mark. Given four, `json` would also guess UTF-16 from a null byte.
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(3)[:3]), errors, newline)
