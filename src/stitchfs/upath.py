"""universal-pathlib's class for `stitchfs://`. It already knows `gs://` and `gcs://`."""

from fsspec import get_filesystem_class
from upath._flavour import WrappedFileSystemFlavour
from upath.implementations.cloud import CloudPath


class StitchPath(CloudPath):
    __slots__ = ()

    # Only for the schemes that it knows does universal-pathlib take the bucket for the drive. It also warns
    # about a scheme that fsspec has not loaded, so the class is fetched through fsspec.
    parser = WrappedFileSystemFlavour(
        get_filesystem_class("stitchfs"), netloc_is_anchor=True, supports_empty_parts=True
    )
