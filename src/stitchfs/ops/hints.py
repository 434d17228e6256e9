"""What the last file of a kind showed, as a guess about the next. No I/O."""

_REMEMBERED = 1024


class Hints:
    """A bounded set of names. It only guides a guess, so a note that is lost to another thread's does no harm."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def note(self, name: str, holds: bool) -> None:
        if not holds:
            self._names.discard(name)
            return
        if len(self._names) >= _REMEMBERED:
            self._names.clear()
        self._names.add(name)
