import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import stitchfs


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_the_life_of_a_table(server):
    stitchfs.replace_gcsfs()
    options = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", "gcs.oauth2.token": "anon"}
    catalog = SqlCatalog("test", uri="sqlite:///catalog.db", warehouse="gs://bkt/warehouse", **options)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.orders", pa.schema({"id": pa.int64()}))

    table.append(pa.table({"id": range(5)}))
    first = table.current_snapshot().snapshot_id
    table.append(pa.table({"id": range(5, 10)}))
    table.delete("id < 2")

    table = catalog.load_table("shop.orders")
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(2, 10))
    assert table.scan(snapshot_id=first).to_arrow()["id"].to_pylist() == list(range(5))
    catalog.purge_table("shop.orders")
    assert server.names("bkt") == []
    assert {request.headers["user-agent"].partition("/")[0] for request in server.requests} == {"stitchfs"}
