"""`ls -a`, `ls --soft-deleted` and `restore`."""

import json
import threading

import pytest


def put(server, path, data=b"data"):
    return f"gs://{path}#{server.put(path, data)['generation']}"


def test_ls_shows_versions_that_cat_can_read(server, stitchfs):
    server.create_bucket("old", versioning={"enabled": True})
    first, second, deep = put(server, "old/a", b"first"), put(server, "old/a"), put(server, "old/d/b")
    server.delete("old/d/b")

    assert stitchfs("ls", "-a", "gs://old").lines == [first, second, "gs://old/d/"]
    assert stitchfs("ls", "-ar", "gs://old").lines == [first, second, deep]
    assert stitchfs("ls", "-a", "gs://old/a", "gs://o*/*/b").lines == [first, second, deep]
    assert stitchfs("cat", first).out == "first"


def test_ls_shows_what_soft_delete_keeps_and_when_it_went(server, stitchfs):
    urls = [put(server, path) for path in ["bkt/a", "bkt/a", "bkt/d/b", f"bkt/.stitchfs-tmp/{'0' * 32}"]]
    server.advance(3600)
    stitchfs("rm", "-r", "gs://bkt")
    put(server, "bkt/live")

    assert stitchfs("ls", "--soft-deleted", "gs://bkt").lines == [*urls[:2], "gs://bkt/d/"]
    assert stitchfs("ls", "--soft-deleted", "--exhaustive", "gs://bkt/**").lines == urls[:3]
    record = json.loads(stitchfs("ls", "--soft-deleted", "--json", "gs://bkt/d").out)
    line = stitchfs("ls", "--soft-deleted", "-l", "gs://bkt/d").lines[0]
    assert line.split() == ["4", record["softDeleteTime"][:19] + "Z", record["url"]]
    assert record["url"] == urls[2]
    stitchfs("ls", "--soft-deleted", "gs://bkt/live", status=1)


def test_ls_says_if_soft_delete_is_off(server, stitchfs):
    server.create_bucket("old", softDeletePolicy={"retentionDurationSeconds": "0"})

    assert "soft delete off" in stitchfs("ls", "--soft-deleted", "gs://old", status=1).err


def test_one_command_undoes_rm_r(server, stitchfs):
    server.advance(-7200)
    put(server, "bkt/d/long-gone")
    server.delete("bkt/d/long-gone")
    server.advance(7200)
    url, kept = put(server, "bkt/d/s/a"), put(server, "bkt/d/rewritten")
    stitchfs("rm", "-r", "gs://bkt/d")
    put(server, "bkt/d/rewritten", b"new")
    command = ["restore", "--deleted-after", "1H", "gs://bkt/d"]

    assert stitchfs(*command, "--dry-run").lines == [f"would restore {url} -> gs://bkt/d/s/a"]
    assert server.names("bkt") == ["d/rewritten"]
    done = stitchfs(*command, "--json")
    assert list(map(json.loads, done.lines)) == [
        {"status": "skipped", "source": kept, "destination": "gs://bkt/d/rewritten", "bytes": 0, "reason": "it exists"},
        {"status": "restored", "source": url, "destination": "gs://bkt/d/s/a", "bytes": 4},
    ]
    assert done.err.startswith("Restored 1 file (4 B), 1 skipped")
    assert (server.names("bkt"), server.get("bkt/d/rewritten")) == (["d/rewritten", "d/s/a"], b"new")


def test_a_listed_generation_replaces_a_live_object_on_request(server, stitchfs):
    url, _, _ = (put(server, "bkt/a", data) for data in (b"first", b"second", b"third"))

    assert "pass --overwrite" in stitchfs("restore", url, status=1).err
    stitchfs("restore", "--overwrite", "-I", stdin=f"\ufeff{url}\r\n\r\n".encode())
    assert server.get("bkt/a") == b"first"


def test_one_missing_name_does_not_stop_the_others(server, stitchfs):
    put(server, "bkt/a")
    server.delete("bkt/a")

    assert "gs://bkt/b: There is nothing to restore" in stitchfs("restore", "gs://bkt/b", "gs://bkt/a", status=1).err
    assert server.names("bkt") == ["a"]


@pytest.mark.parametrize(
    "words", [[], ["a"], ["--deleted-after", "2025", "gs://bkt"], ["--deleted-after=", "gs://bkt"]]
)
def test_bad_arguments_restore_nothing(server, stitchfs, words):
    stitchfs("restore", *words, status=2)
    assert server.requests == []


def test_what_was_deleted_long_before_is_named_and_stays_deleted(server, stitchfs):
    server.create_bucket("old", versioning={"enabled": True})
    put(server, "old/t/x")
    server.delete("old/t/x")
    server.advance(400 * 86400)
    put(server, "old/t/y")
    stitchfs("rm", "-r", "gs://old/t")

    assert "warning: skipped gs://old/t/x#" in stitchfs("restore", "gs://old/t").err
    assert server.names("old") == ["t/y"]


def test_the_names_of_a_list_are_looked_up_together(server, stitchfs):
    names = [f"d/{number:02}" for number in range(100)]
    together = threading.Barrier(2, timeout=20)
    for name in names:
        put(server, f"bkt/{name}")
        server.delete(f"bkt/{name}")
    for skip in range(2):  # the listings of one name follow each other, so these are of two
        server.before("list", together.wait, skip=skip)

    stitchfs("restore", "-I", stdin="".join(f"gs://bkt/{name}\n" for name in names).encode())
    assert (server.names("bkt"), together.broken) == (names, False)
