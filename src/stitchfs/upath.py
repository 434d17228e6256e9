"""universal-pathlib's class for `stitchfs://`. It already knows `gs://` and `gcs://`."""

from upath.implementations.cloud import CloudPath


class StitchPath(CloudPath):
    __slots__ = ()
