"""What a local file has besides its bytes."""

import os
import stat
from typing import NamedTuple, Self

from stitchfs.runtime import system


class Attributes(NamedTuple):
    """Times, mode and owner. One that is `None` is left as it comes. A mode has no setuid, setgid or sticky bit."""

    mtime_ns: int | None = None
    atime_ns: int | None = None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    new_mode: int = 0o666  # less the umask, for a file that has no `mode` and replaces none

    @classmethod
    def of(cls, found: os.stat_result) -> Self:
        permissions = stat.S_IMODE(found.st_mode) & 0o777, found.st_uid, found.st_gid
        return cls(found.st_mtime_ns, found.st_atime_ns, *permissions if system.HAS_PERMISSIONS else ())

    @property
    def permissions(self) -> tuple[int | None, int | None, int | None]:
        return self.mode, self.uid, self.gid

    def allowed(self) -> Self:
        """Without what this process may not give to a file."""
        if not system.HAS_PERMISSIONS:
            return self._replace(mode=None, uid=None, gid=None)
        uid, gid = system.allowed_owner(self.uid, self.gid)
        mode = self.mode if gid == self.gid or self.mode is None else for_another_group(self.mode)
        return self._replace(mode=mode, uid=uid, gid=gid)

    def apply(self, descriptor: int) -> None:
        if self.mtime_ns is not None:
            system.set_times(descriptor, self.mtime_ns if self.atime_ns is None else self.atime_ns, self.mtime_ns)
        elif self.atime_ns is not None:
            system.set_times(descriptor, self.atime_ns, os.fstat(descriptor).st_mtime_ns)
        if self.uid is not None or self.gid is not None:  # first, or the mode would let in the wrong group
            system.set_owner(descriptor, self.uid, self.gid)
        if self.mode is not None:
            system.set_mode(descriptor, self.mode)


NO_ATTRIBUTES = Attributes()


def for_another_group(mode: int) -> int:
    """A group that the mode was not meant for may do no more than everyone may."""
    return mode & (0o707 | mode << 3)
