import pandas as pd
import pytest
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from kedro.runner import SequentialRunner, ThreadRunner

CATALOG = {
    "raw": {"type": "pandas.CSVDataset", "filepath": "gs://bkt/raw.csv"},
    "doubled": {"type": "pandas.ParquetDataset", "filepath": "gs://bkt/doubled.parquet", "versioned": True},
    "parts": {"type": "partitions.PartitionedDataset", "path": "gs://bkt/parts", "dataset": "pandas.CSVDataset",
              "filename_suffix": ".csv", "overwrite": True},
    "total": {"type": "json.JSONDataset", "filepath": "gcs://bkt/total.json"},
    "model": {"type": "pickle.PickleDataset", "filepath": "gs://bkt/model.pkl", "versioned": True},
}  # fmt: skip
PIPELINE = Pipeline(
    [
        Node(lambda raw: raw * 2, "raw", "doubled"),
        Node(lambda doubled: {f"n={n}": part for n, part in doubled.groupby("n")}, "doubled", "parts"),
        Node(lambda parts: sum(int(load()["n"].sum()) for load in parts.values()), "parts", "total"),
        Node(lambda total: {"total": total}, "total", "model"),
    ]
)


def catalog():
    # With no options at all, pandas would read parquet through pyarrow's own client.
    entries = {name: entry | {"credentials": "cloud"} for name, entry in CATALOG.items()}
    return DataCatalog.from_config(entries, {"cloud": {"token": "anon"}})


@pytest.mark.parametrize("runner", [SequentialRunner, ThreadRunner])
def test_a_pipeline_runs_twice(server, runner):
    for numbers in ([1, 2, 3], [4, 5]):
        catalog().save("raw", pd.DataFrame({"n": numbers}))

        runner().run(PIPELINE, catalog())

        assert catalog().load("model") == {"total": 2 * sum(numbers)}
    assert server.get("bkt/total.json") == b"18"
    assert sum(name.startswith("model.pkl/") for name in server.names("bkt")) == 2
