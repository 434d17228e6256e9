"""The JSON API."""

from stitchfs.gcs.json.batch import BatchCalls
from stitchfs.gcs.json.buckets import BucketCalls
from stitchfs.gcs.json.media import MediaCalls
from stitchfs.gcs.json.restore import RestoreCalls
from stitchfs.gcs.json.uploads import UploadCalls


class JsonBucket(MediaCalls, UploadCalls, BatchCalls, RestoreCalls, BucketCalls):
    """A `Bucket` over the JSON API. Each module holds one group of its calls."""
