import gzip
import io
import json
import tarfile
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

WORDS = [f"é{n}" for n in range(60)]


def jsonl(words):
    return "".join(json.dumps({"text": word}, ensure_ascii=False) + "\n" for word in words).encode()


def text(words):
    return "".join(f"{word}\n" for word in words).encode()


def parquet(words):
    pq.write_table(pa.table({"text": words}), file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


def arrow(words):
    table = pa.table({"text": words})
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def zipped(words):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("inner.jsonl", jsonl(words))
    return file.getvalue()


def tarred(words):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for n, word in enumerate(words):
            member = tarfile.TarInfo(f"{n}.text")
            member.size = len(word.encode())
            archive.addfile(member, io.BytesIO(word.encode()))
    return file.getvalue()


FORMATS = {
    "arrow": ("arrow", arrow),
    "csv": ("csv", lambda words: text(["text", *words])),
    "csv.gz": ("csv", lambda words: gzip.compress(text(["text", *words]))),
    "json": ("json", lambda words: json.dumps([{"text": word} for word in words]).encode()),
    "jsonl": ("json", jsonl),
    "jsonl.gz": ("json", lambda words: gzip.compress(jsonl(words))),
    "parquet": ("parquet", parquet),
    "tar": ("webdataset", tarred),
    "txt": ("text", text),
    "txt.gz": ("text", lambda words: gzip.compress(text(words))),
    "zip": ("json", zipped),
}


@pytest.fixture
def load(server, tmp_path):
    def load(extension, **options):
        builder, encode = FORMATS[extension]
        for shard in range(2):
            server.put(f"bkt/data/{shard}.{extension}", encode(WORDS[shard * 30 :][:30]))
        pattern = f"gs://bkt/data/*.{extension}"
        return datasets.load_dataset(builder, data_files=pattern, split="train", cache_dir=tmp_path, **options)

    return load


@pytest.mark.parametrize("streaming", [False, True], ids=["loaded", "streamed"])
@pytest.mark.parametrize("extension", FORMATS)
def test_reading(load, extension, streaming):
    assert [row["text"] for row in load(extension, streaming=streaming)] == WORDS


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_streaming_into_workers(load, start):
    loader = DataLoader(load("parquet", streaming=True), None, num_workers=2, multiprocessing_context=start)

    assert sorted(row["text"] for row in loader) == sorted(WORDS)


@pytest.mark.parametrize("processes", [None, 2])
def test_save_to_disk(server, processes):
    splits = datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": WORDS}))

    splits.save_to_disk("gs://bkt/saved", num_shards={"train": 3}, num_proc=processes)

    assert list(datasets.load_from_disk("gs://bkt/saved")["train"]["text"]) == WORDS


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_exporting(server, tmp_path, kind):
    getattr(datasets.Dataset.from_dict({"text": WORDS}), f"to_{kind}")(url := f"gs://bkt/out.{kind}", batch_size=25)

    assert list(getattr(datasets.Dataset, f"from_{kind}")(url, cache_dir=tmp_path)["text"]) == WORDS


def test_a_builder_prepares_into_a_bucket(server, tmp_path):
    server.put("bkt/in.jsonl", jsonl(WORDS))
    builder = datasets.load_dataset_builder("json", data_files="gs://bkt/in.jsonl", cache_dir=tmp_path)

    builder.download_and_prepare("gs://bkt/prepared", file_format="parquet")

    assert pq.read_table(io.BytesIO(server.get("bkt/prepared/json-train.parquet")))["text"].to_pylist() == WORDS
