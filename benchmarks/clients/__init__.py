"""The contestants. Each imports its library only when it is made, which happens in the process of a trial."""

from benchmarks.clients.base import Client
from benchmarks.clients.caches import BlockCache, CachedStitchfs, FileCache, LocalFile, Uncached
from benchmarks.clients.filesystems import Gcsfs, GcsfsTuned, Stitchfs
from benchmarks.clients.limits import DownloadAlone, Libcurl, LibcurlWithNoDelay, ParseAlone, ZarrAlone
from benchmarks.clients.obstore import Obstore
from benchmarks.clients.programs import Gcloud, LibcurlCommand, Rclone, SdkCommand, StitchfsCommand
from benchmarks.clients.sdk import Sdk
from benchmarks.clients.zonal import ZonalSdk, ZonalStitchfs

_LIMITS = Libcurl, ZarrAlone, ParseAlone, DownloadAlone, Uncached, LocalFile
_PEERS = Gcsfs, GcsfsTuned, FileCache, BlockCache, Sdk, Obstore, Gcloud, Rclone, ZonalSdk
NAMES = [client.name for client in (Stitchfs, *_LIMITS, *_PEERS)]

__all__ = [
    "NAMES",
    "BlockCache",
    "CachedStitchfs",
    "Client",
    "DownloadAlone",
    "FileCache",
    "Gcloud",
    "Gcsfs",
    "GcsfsTuned",
    "Libcurl",
    "LibcurlCommand",
    "LibcurlWithNoDelay",
    "LocalFile",
    "Obstore",
    "ParseAlone",
    "Rclone",
    "Sdk",
    "SdkCommand",
    "Stitchfs",
    "StitchfsCommand",
    "Uncached",
    "ZarrAlone",
    "ZonalSdk",
    "ZonalStitchfs",
]
