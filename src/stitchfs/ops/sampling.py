"""Which files are opened only to take a small piece from the middle. No I/O."""

from stitchfs.paths import ObjectPath

_REMEMBERED = 1024


class SampledFolders:
    """The folders whose last file was read that way. Fetching the start of the next would be wasted too.

    It is only a hint, so a note that is lost to another thread's does no harm.
    """

    def __init__(self) -> None:
        self._folders: set[str] = set()

    def __contains__(self, path: ObjectPath) -> bool:
        return _folder(path) in self._folders

    def note(self, path: ObjectPath, sampled: bool) -> None:
        if not sampled:
            self._folders.discard(_folder(path))
            return
        if len(self._folders) >= _REMEMBERED:
            self._folders.clear()
        self._folders.add(_folder(path))


def _folder(path: ObjectPath) -> str:
    return path.name.rpartition("/")[0]
