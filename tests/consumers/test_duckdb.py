import duckdb
import pytest

import stitchfs
from tests.support import connect


def database(fs):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    connection.register_filesystem(fs)
    return connection


@pytest.fixture
def db(fs):
    with database(fs) as connection:
        connection.sql("CREATE TABLE t AS SELECT range AS id, range % 3 AS part FROM range(300)")
        yield connection


@pytest.mark.parametrize("url", ["gs://bkt/t.parquet", "gcs://bkt/t.csv", "stitchfs://bkt/t.csv.gz", "gs://bkt/t.json"])
def test_one_file(db, url):
    db.sql(f"COPY t TO '{url}'")
    db.sql(f"COPY (FROM t LIMIT 10) TO '{url}'")

    assert db.sql(f"SELECT count(*), sum(id) FROM '{url}'").fetchall() == [(10, 45)]


@pytest.mark.parametrize("root", ["gs://bkt/new/table", "gs://folders/new/table"])
def test_partitions_go_to_a_new_prefix(server, db, root):
    server.create_bucket("folders", hierarchicalNamespace={"enabled": True})
    db.sql(f"COPY t TO '{root}' (FORMAT parquet, PARTITION_BY part)")

    query = f"SELECT part, count(*) FROM read_parquet('{root}/**/*.parquet', hive_partitioning=true) GROUP BY 1"
    assert sorted(db.sql(query).fetchall()) == [(0, 100), (1, 100), (2, 100)]


def test_partitions_are_added_only_on_request(db):
    copy = "COPY t TO 'gs://bkt/table' (FORMAT parquet, PARTITION_BY part {})"
    db.sql(copy.format(""))

    with pytest.raises(duckdb.Error):
        db.sql(copy.format(""))
    db.sql(copy.format(", APPEND"))
    assert db.sql("SELECT count(*) FROM 'gs://bkt/table/*/*.parquet'").fetchall() == [(600,)]


def test_overwriting_partitions_needs_ls_to_give_details(server):
    """DuckDB counts on fsspec's default for `detail`, and gcsfs's users on the opposite one."""

    class Detailed(stitchfs.GCSFileSystem):
        def ls(self, path, detail=True, **kwargs):
            return super().ls(path, detail, **kwargs)

    server.put("bkt/table/part=9/stale.parquet", b"")
    with database(Detailed()) as db:
        db.sql("COPY (SELECT 1 AS id, 0 AS part) TO 'gs://bkt/table' (FORMAT parquet, PARTITION_BY part, OVERWRITE)")
        assert db.sql("FROM 'gs://bkt/table/*/*.parquet'").fetchall() == [(1, 0)]


def test_size_and_time_of_files_among_directories(server, fs, db):
    server.put("bkt/d/a.txt", b"abc")
    server.put("bkt/d/sub/b.txt", b"b")

    query = "SELECT filename, size, epoch(last_modified) FROM read_text('gs://bkt/d/**/*.txt') ORDER BY 1"
    (name, size, seconds), _ = db.sql(query).fetchall()
    assert (name, size) == ("gs://bkt/d/a.txt", 3)
    assert seconds == pytest.approx(fs.modified(name).timestamp(), abs=1)


def test_a_generation_is_not_swapped_for_the_live_object(server):
    server.create_bucket("kept", versioning={"enabled": True})
    server.put("kept/t.csv", b"n\n1\n")
    generation = server.stat("kept/t.csv")["generation"]
    server.put("kept/t.csv", b"n\n2\n")

    with database(connect(version_aware=True)) as db:
        assert db.sql(f"FROM read_csv('gs://kept/t.csv#{generation}')").fetchall() == [(1,)]
