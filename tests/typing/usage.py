"""A user's program, for the type checkers alone. They must reject each line marked so, and no other."""

import io
import pickle
import tarfile
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, assert_type

import fsspec

import stitchfs
from stitchfs import GCSFileSystem, RandomAccessFile, ReadOnlyRegion, UpdatableFile, WritableFile


class Subclass(GCSFileSystem):
    def ls(self, path: Any, *args: Any, **kwargs: Any) -> list[Any]:
        return super().ls(path, *args, **kwargs)


def takes(fs: fsspec.AbstractFileSystem, binary: BinaryIO, stream: IO[bytes], text: TextIO) -> None: ...


def making(options: dict[str, Any]) -> None:
    assert_type(stitchfs.GCSFileSystem(), GCSFileSystem)
    assert_type(Subclass("my-project", token="anon"), Subclass)
    assert_type(GCSFileSystem.current(), GCSFileSystem)
    GCSFileSystem(append_mode="auto", timeout=timedelta(minutes=1), cache_dir=Path("cache"), cache_timeout=0)
    GCSFileSystem(**options)
    GCSFileSystem(apend_mode="auto")  # rejected
    GCSFileSystem(append_mode="automatic")  # rejected
    GCSFileSystem(concurrency=[4])  # rejected
    GCSFileSystem(content_type="text/csv")  # rejected
    GCSFileSystem.clear_instance_cash()  # rejected
    stitchfs.GCSFilesystem()  # rejected
    from stitchfs import WriteableFile  # rejected  # noqa: F401


def calling(fs: GCSFileSystem) -> None:
    assert_type(fs.cat_file("b/k", generation=fs.info("b/k")["generation"], raw=True), bytes)
    assert_type(fs.read_text("b/k", encoding="utf-8"), str)
    assert_type(fs.open_region("b/k", timeout=5), ReadOnlyRegion)
    fs.pipe("b/k", b"", mode="create", metadata={"owner": "me"}, content_type="text/csv")
    fs.put(Path("folder"), "b/k", recursive=True, storage_class="NEARLINE", on_error="ignore")
    fs.cp("b/k", "b/l", recursive=True)
    fs.ls("b", refresh=True)
    with fs.transaction:
        fs.append("b/k", b"", append_mode="compose")
    fs.exist("b/k")  # rejected
    fs.pipe("b/k", b"", contenttype="text/csv")  # rejected
    fs.append("b/k", b"", append_mod="compose")  # rejected
    fs.put("folder", "b/k", recursiv=True)  # rejected
    fs.rm("b/k", max_depth=1)  # rejected
    fs.rename("b/k", "b/l", recurse=True)  # rejected
    fs.write_text("b/k", "", if_generation=1)  # rejected
    fs.cat_file("b/k", content_type="text/csv")  # rejected


def opening(fs: GCSFileSystem, mode: str) -> None:
    takes(fs, fs.open("b/k"), fs.open("b/k", "wb"), fs.open("b/k", "w"))
    with fs.open("b/k", follow=True) as reader:
        assert_type(reader, RandomAccessFile)
        assert_type(reader.read_at(0, 1), bytes)
        io.TextIOWrapper(reader), zipfile.ZipFile(reader), tarfile.TarFile(fileobj=reader), pickle.load(reader)
        reader.sync()  # rejected
    with fs.open("b/k", "ab", flush_interval=5, append_mode="auto") as writer:
        assert_type(writer, WritableFile)
        pickle.dump(1, writer)
        writer.sync()
        writer.discard()
        writer.read_at(0, 1)  # rejected
    with fs.open("b/k", mode="r+b") as updater:
        assert_type(updater, UpdatableFile)
    with fs.open("b/k", "r", encoding="utf-8") as lines:
        assert_type(lines.read(), str)
    with fs.open("b/k", "a", newline="") as text:
        text.sync()
        text.discard()
        text.write(b"")  # rejected
        text.snyc()  # rejected
    fs.open("b/k", mode).read()
    fs.open("b/k.gz", "rb", compression="infer").read()
    fs.open("b/k", "wb", flush_intervall=5)  # rejected
    fs.open("b/k", mode, folow=True)  # rejected


async def awaiting(fs: GCSFileSystem) -> None:
    assert_type(await fs._cat_file("b/k"), bytes)
    await fs._ls("b", detail=True)
    await fs._pipe_file("b/k", b"", meta={})  # rejected
    await fs._exist("b/k")  # rejected
