"""universal-pathlib's class for `stitchfs://`. It already knows `gs://` and `gcs://`."""

from upath._flavour import WrappedFileSystemFlavour
from upath.implementations.cloud import CloudPath

from stitchfs.filesystem import GCSFileSystem


class StitchPath(CloudPath):
    __slots__ = ()

    # Only for the schemes that it knows does universal-pathlib take the bucket for the drive.
    parser = WrappedFileSystemFlavour(GCSFileSystem, netloc_is_anchor=True, supports_empty_parts=True)
