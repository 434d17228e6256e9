"""A copy takes no hidden file and follows no link that it was not asked to."""

import os

import pytest

from tests.platforms import needs_links
from tests.transfer.trees import contents, read_tree, seed, write_tree


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["cp", "-r", "site/*"], ["config", "sub/.deep", "sub/config"]),
        (["mv", "site/*"], ["config", "sub/.deep", "sub/config"]),
        (["cp", "site/*/config"], ["config"]),
        (["cp", "site/.e*"], [".env"]),
        (["cp", "site/.git/*"], ["config"]),
        (["cp", "site/**v"], [".env"]),
    ],
    ids=str,
)
def test_a_wildcard_does_not_match_a_leading_dot_on_the_disk(stitchfs, server, here, words, names):
    write_tree(here / "site", dict.fromkeys([".env", ".git/config", "config", "sub/config", "sub/.deep"], b"x"))
    stitchfs(*words, "gs://bkt/")
    assert server.names("bkt") == names


@pytest.fixture
def site(here):
    write_tree(here, {"key": b"secret", "site/page": b"page"})
    (here / "site/inside").symlink_to("page")
    (here / "site/outside").symlink_to("../key")
    return here / "site"


@needs_links
@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["rsync", "-r"], ["page"]),
        (["rsync", "-r", "--no-ignore-symlinks"], ["inside", "outside", "page"]),
        (["sync", "-e"], ["page"]),
        (["sync", "--no-ignore-symlinks"], ["inside", "outside", "page"]),
        (["cp", "-rT", "--ignore-symlinks"], ["page"]),
        (["mv", "-Te"], ["page"]),
    ],
    ids=str,
)
def test_links_are_skipped_or_followed(stitchfs, server, site, words, names):
    assert ("skipped site/outside" in stitchfs(*words, "site", "gs://bkt").err) == (names == ["page"])
    assert server.names("bkt") == names
    assert (site / "outside").is_symlink()


@needs_links
def test_sync_fails_a_link_that_leads_out_or_to_what_is_excluded(stitchfs, server, site):
    error = stitchfs("sync", "site", "gs://bkt", status=1).err
    assert all(word in error for word in ("site/outside", "--ignore-symlinks", "--no-ignore-symlinks"))
    assert contents(server) == {"page": b"page", "inside": b"page"}
    error = stitchfs("sync", "--exclude", "page", "--exclude", "outside", "site", "gs://bkt/again", status=1).err
    assert "which is excluded" in error
    assert server.names("bkt") == ["inside", "page"]


@needs_links
def test_rsync_deletes_no_link_and_nothing_under_the_name_of_one(stitchfs, server, site):
    seed(server, {"outside": b"old"})
    stitchfs("rsync", "-r", "-d", "site", "gs://bkt")
    assert contents(server) == {"outside": b"old", "page": b"page"}
    server.delete("bkt/outside")
    stitchfs("rsync", "-r", "-d", "gs://bkt", "site")
    assert sorted(os.listdir(site)) == ["inside", "outside", "page"]


@needs_links
def test_a_download_does_not_change_another_file_through_a_link(stitchfs, fs, server, site):
    seed(server, {"inside": b"other"})
    assert "site/inside" in stitchfs("sync", "gs://bkt", "site", status=1).err
    with pytest.raises(PermissionError, match="link"):
        fs.get("bkt/", f"{site}/", recursive=True)
    stitchfs("cp", "-n", "gs://bkt/inside", "site/")
    assert read_tree(site)["page"] == b"page"


@needs_links
def test_put_skips_links_on_request(fs, server, site):
    fs.put(f"{site}/", "bkt/", recursive=True, ignore_symlinks=True)
    assert server.names("bkt") == ["page"]
