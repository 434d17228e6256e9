"""A link among the sources arrives with its target's bytes, though the target is moved too."""

import os

import pytest

from stitchfs.testing import Fault
from tests.platforms import needs_links
from tests.transfer.trees import contents, numbered, write_tree


@needs_links
def test_links_anywhere_in_a_tree(stitchfs, server, here):
    write_tree(here / "d", files := {"a": b"A", "empty/": b""} | numbered(400, "m/"))
    links = {"z": "a", "0first": "sub/chained", "sub/chained": "../z", "sub/absolute": here / "d/a"}
    (here / "d/sub").mkdir()
    for name, target in links.items():
        (here / "d" / name).symlink_to(target)
    assert "warning" not in stitchfs("mv", "d", "gs://bkt/d").err
    assert contents(server) == {f"d/{name}": data for name, data in (files | dict.fromkeys(links, b"A")).items()}
    assert os.listdir(here) == []


@needs_links
@pytest.mark.parametrize("sources", [["a", "z"], ["*"]])
def test_a_link_that_is_another_source(stitchfs, server, here, sources):
    write_tree(here, {"a": b"A"})
    (here / "z").symlink_to("a")
    stitchfs("mv", "-j1", *sources, "gs://bkt/")
    assert contents(server) == {"a": b"A", "z": b"A"}
    assert os.listdir(here) == []


@needs_links
def test_a_tree_named_on_standard_input(stitchfs, server, here):
    write_tree(here, {"d/a": b"A"})
    (here / "d/z").symlink_to("a")
    stitchfs("mv", "-j1", "-I", "gs://bkt/", stdin=b"d\n")
    assert contents(server) == {"d/a": b"A", "d/z": b"A"}


@needs_links
def test_a_target_stays_for_a_link_that_failed(stitchfs, server, here):
    write_tree(here, {"d/a": b"A"})
    (here / "d/z").symlink_to("a")
    server.inject(Fault("status", name="z", status=403))
    stitchfs("mv", "-T", "d", "gs://bkt", status=1)
    assert (here / "d/z").read_bytes() == b"A"
    stitchfs("mv", "-T", "d", "gs://bkt")
    assert contents(server) == {"a": b"A", "z": b"A"}
