"""The keyword options of the constructor and the methods, for type checkers and editors.

These are the usual forms: at run time, text and numpy's values also serve. A test holds them to `options/table.py`.
"""

import os
from asyncio import AbstractEventLoop
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from stitchfs.options.filesystem import ParallelUploads

AppendModeName = Literal["rewrite", "compose", "auto", "group"]
Generation = int | str
Seconds = float | timedelta
Unclosed = Literal["discard", "publish"]
WriteMode = Literal["overwrite", "create"]


class _Anywhere(TypedDict, total=False):
    anon: bool | None
    batch_size: int | None
    concurrency: int | None
    timeout: Seconds | None
    # Accepted, with no effect:
    auto_mkdir: object
    batchsize: object
    buffering: object
    cache_timeout: object
    cache_type: object
    check_connection: object
    chunk_size: object
    chunksize: object
    client_kwargs: object
    consistency: object
    default_block_size: object
    default_cache_type: object
    default_fill_cache: object
    fast_lro_polling: object
    fill_cache: object
    finalize_on_close: object
    listings_expiry_time: object
    max_concurrency: object
    max_mrd_pool_cache_queue_size: object
    max_paths: object
    max_prefetch_size: object
    mrd_pool_cache_size: object
    parallel_upload_segment_size: object
    parallel_upload_threshold: object
    rcu_rapid_write: object
    secure_serialize: object
    session_kwargs: object
    size: object
    update_cache: object
    use_experimental_adaptive_prefetching: object
    use_listings_cache: object


class _Uploading(TypedDict, total=False):
    append_mode: AppendModeName | None
    keep_versions: bool | None
    parallel_uploads: ParallelUploads | None


class _Publishing(TypedDict, total=False):
    flush_interval: Seconds | None
    unclosed: Unclosed | None


class _Following(TypedDict, total=False):
    cursor: str | bytes | None
    follow: bool


class Constructor(_Anywhere, _Uploading, _Publishing, _Following, total=False):
    access: Literal["full_control", "read_write", "read_only"] | None
    asynchronous: bool
    block_size: int | None
    cache_dir: str | os.PathLike[str] | None
    cache_dir_max_size_mb: float | None
    decryption_keys: str | Sequence[str | bytes] | None
    default_location: str | None
    encryption_key: str | bytes | None
    endpoint_url: str | None
    impersonate_service_account: str | Sequence[str] | None
    key_store_path: str | os.PathLike[str] | None
    loop: AbstractEventLoop | None
    max_bandwidth: str | float | tuple[str | float | None, str | float | None] | None
    max_decoded_size: int | None
    parallel_upload: ParallelUploads | None
    project: str | int | None
    read_cache_block_size_mb: float | None
    read_cache_max_size_mb: float | None
    read_cache_max_staleness: Seconds | None
    requester_pays: bool | str | None
    requests_timeout: Seconds | None
    skip_instance_cache: bool
    stat_cache_max_age: Seconds | None
    stat_cache_max_entries: int | None
    temp_prefix: str | None
    token: Any
    version_aware: bool | None
    write_behind: Seconds | None
    cache_options: object


# A name that some method has as a parameter cannot also be among its keywords. Hence the small classes.
class _AnyCall(_Anywhere, total=False):
    refresh: bool


class _Buffering(TypedDict, total=False):
    block_size: object
    cache_options: object


class _Callback(TypedDict, total=False):
    callback: Any


class _Acl(TypedDict, total=False):
    acl: str | None


class _Generation(TypedDict, total=False):
    generation: Generation | None


class _Raw(TypedDict, total=False):
    raw: bool | None


class _Mode(TypedDict, total=False):
    mode: WriteMode


class _OnError(TypedDict, total=False):
    on_error: Literal["raise", "ignore"] | None


class _Bulk(_Mode, total=False):
    client: Any
    manifest: str | os.PathLike[str] | None
    preserve_posix: bool | None
    skip_newer: bool | None


class _Condition(TypedDict, total=False):
    if_generation_match: Generation | None


class _Fields(_AnyCall, _Uploading, _Raw, total=False):
    cache_control: str | None
    content_disposition: str | None
    content_encoding: str | None
    content_language: str | None
    content_type: str | None
    custom_time: str | datetime | None
    fixed_key_metadata: Mapping[str, str | datetime | None] | None
    kms_key_name: str | None
    metadata: Mapping[str, str | float | None] | None
    storage_class: str | None


class _NewObject(_Fields, _Condition): ...


class Call(_AnyCall, _Buffering, _Callback): ...


class Ls(Call, total=False):
    max_results: int | None


class Find(Call, total=False):
    on_error: object


class Walk(Call, total=False):
    detail: bool


class Glob(Walk, total=False):
    versions: bool
    withdirs: bool


class Mkdir(Call, _Acl, total=False):
    default_acl: str | None
    enable_hierarchical_namespace: bool
    enable_object_retention: bool
    enable_versioning: bool
    exist_ok: bool
    iam_configuration: Mapping[str, Any] | None
    location: str | None
    mode: object
    placement: str | Sequence[str] | None


class Rm(Call, _Condition): ...


class RmFile(Rm, _Generation): ...


class GetFile(_AnyCall, _Buffering, _Generation, _Raw): ...


class Get(GetFile, _Bulk, _OnError): ...


class Read(GetFile, _Callback): ...


class Cat(Read, total=False):
    start: int | None
    end: int | None


class Update(_Fields, _Buffering, _Callback, _Acl): ...


class Merge(_NewObject, _Buffering, _Callback): ...


class PutFile(_NewObject, _Buffering, _Acl): ...


class Put(PutFile, _Bulk, _OnError, total=False):
    gzip: bool | str | Sequence[str] | None
    ignore_symlinks: bool | None


class Write(PutFile, _Callback): ...


class PipeFile(Write, total=False):
    data: Any


class Pipe(Write, _Mode): ...


class CpFile(Pipe, _Generation): ...


class Copy(CpFile, _Bulk): ...


class Mv(Write, _Bulk, _OnError): ...


class _OpenFile(_NewObject, _Acl, _Callback, _Generation, _Publishing, _Following, total=False):
    autocommit: bool


class Text(_OpenFile, _Buffering, total=False):
    compression: str | None


class Open(_OpenFile, total=False):
    encoding: str | None
    errors: str | None
    newline: str | None
