"""The private names that releases 218f71f and 6d82be4 wrote into pickles, and what they mean today.

Their readers name `files.random_access._unpickle`, `paths.ObjectPath`, and `Head` from `service.media` or
`gcs.bucket`. Both classes are restored field by field, so their fields must keep their order. A filesystem with a
`Credentials` object names `filesystem.instances._handle_for`. Those two modules import their function from here.
"""

import pkgutil
import sys
from typing import Any


def _unpickle(fs: Any, path: Any, head: Any, block_size: int, raw: bool, follow: bool, position: int) -> Any:
    kind = pkgutil.resolve_name("stitchfs:RandomAccessFile")
    file = kind.__new__(kind)
    state = {"fs": fs, "bucket": path.bucket, "key": path.key, "name": path.name, "block_size": block_size}
    state |= {"generation": head.generation, "size": head.size, "crc32c": head.crc, "gzip": head.gzip}
    file.__setstate__({**state, "raw": raw, "follow": follow, "position": position})
    return file


def _handle_for(credentials: Any, text: str) -> dict[str, Any]:
    return {text: credentials}


class Head:
    def __setstate__(self, fields: list[Any]) -> None:
        self.generation, self.size, _, _, self.crc, self.gzip, _ = fields


# A pickle names `_unpickle` first, so this is in place by the time that it asks for `Head`.
sys.modules["stitchfs.service.media"] = sys.modules[__name__]
