"""The copy command that one would write on the SDK's transfer_manager, to be timed as a whole process."""

import argparse
from pathlib import Path

from google.cloud.storage import transfer_manager

from benchmarks.clients.sdk import MANY, SLICED, connect


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sdk_copy")
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("-r", action="store_true", help="copy the files of a folder")
    args = parser.parse_args()
    downloading = args.source.startswith("gs://")
    url, local = (args.source, args.target) if downloading else (args.target, args.source)
    name, _, key = url.removeprefix("gs://").partition("/")
    bucket, prefix = connect().bucket(name), f"{key}/"

    if downloading and args.r:
        names = [blob.name.removeprefix(prefix) for blob in bucket.list_blobs(prefix=prefix)]
        transfer_manager.download_many_to_path(bucket, names, local, prefix, **MANY)
    elif downloading:
        transfer_manager.download_chunks_concurrently(bucket.blob(key), local, **SLICED)
    elif args.r:
        names = [file.name for file in Path(local).iterdir()]
        transfer_manager.upload_many_from_filenames(bucket, names, local, prefix, **MANY)
    else:
        transfer_manager.upload_chunks_concurrently(local, bucket.blob(key), **SLICED)


if __name__ == "__main__":
    main()
