"""fsspec's configuration, and settings that are refused before any request."""

import pytest

from tests.platforms import HOME
from tests.transfer.trees import write_tree


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ({"FSSPEC_GS_REQUESTER_PAYS": "payer"}, {}),
        ({"FSSPEC_GCS": '{"requester_pays": "payer"}'}, {}),
        ({}, {".config/fsspec/gs.ini": b"[gs]\nrequester_pays = payer\ntimeout = 30\n"}),
    ],
)
def test_fsspec_configuration_is_obeyed_and_flags_win(stitchfs, server, here, variables, files):
    server.put("bkt/x", b"x")
    stitchfs.env.pop("FSSPEC_CONFIG_DIR", None)
    stitchfs.env |= {HOME: str(write_tree(here, files)), **variables}
    for flags, payer in [([], "payer"), (["--billing-project", "other"], "other")]:
        assert stitchfs("cat", *flags, "gs://bkt/x").out == "x"
        assert server.requests[-1].query["userProject"] == payer


def test_a_damaged_configuration_file_is_named_by_its_folder(stitchfs, here):
    stitchfs.env["FSSPEC_CONFIG_DIR"] = str(write_tree(here, {"gs.json": b"{"}))
    assert f"configuration in {here}" in stitchfs("ls", "gs://bkt", status=2).err


def test_without_configuration_fsspec_is_not_imported(stitchfs, here):
    stitchfs.env |= {"FSSPEC_CONFIG_DIR": str(here), "PYTHONPROFILEIMPORTTIME": "1"}
    imported = [line.split()[-1] for line in stitchfs("ls", "gs://bkt").err.splitlines()]
    assert "stitchfs.settings" in imported
    assert "fsspec" not in imported


@pytest.mark.parametrize(
    ("command", "spare"), [(["cp", "-r"], -1), (["sync"], 68), (["cp", "-r", "-n"], 29), (["cp", "-r", "--append"], 44)]
)
def test_metadata_is_refused_a_byte_past_what_fits(stitchfs, server, here, command, spare):
    write_tree(here, {"d/x": b"x"})
    arguments = [*command, "d", "gs://bkt/d", "--metadata"]
    assert "8,192 bytes" in stitchfs(*arguments, "k=" + "v" * (8191 - spare), status=2).err
    assert not server.requests
    stitchfs(*arguments, "k=" + "v" * (8190 - spare))
    assert server.get("bkt/d/x") == b"x"
