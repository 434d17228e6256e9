import random

import pytest

from tests.testing.plain_http import BUCKET

NAMES = ["a", "a.txt", "a/", "a//x", "a/b.txt", "a/c/", "a/c/d.txt", "b*", "b/1", "c", "\uffff", "😀/x"]
FOLDERS = "/storage/v1/b/bkt/folders"


def walk(api, **query):
    names, prefixes = [], []
    while True:
        page = api.list(**query).json
        names += [item["name"] for item in page.get("items", [])]
        prefixes += page.get("prefixes", [])
        if "nextPageToken" not in page:
            return names, prefixes
        query["pageToken"] = page["nextPageToken"]


@pytest.mark.parametrize("page_size", [1, 2, 1000])
@pytest.mark.parametrize(
    ("query", "names", "prefixes"),
    [
        ({}, NAMES, []),
        ({"delimiter": "/"}, ["a", "a.txt", "b*", "c", "\uffff"], ["a/", "b/", "😀/"]),
        ({"prefix": "a/", "delimiter": "/"}, ["a/", "a/b.txt"], ["a//", "a/c/"]),
        (
            {"prefix": "a/", "delimiter": "/", "includeTrailingDelimiter": "True"},
            ["a/", "a/b.txt", "a/c/"],
            ["a//", "a/c/"],
        ),
        ({"startOffset": "a/c/", "endOffset": "b/1"}, ["a/c/", "a/c/d.txt", "b*"], []),
        ({"startOffset": "a/c", "endOffset": "b/", "delimiter": "/"}, ["b*"], ["a/"]),
        ({"matchGlob": "*.txt"}, ["a.txt"], []),
        ({"matchGlob": "a/**/*.txt"}, ["a/b.txt", "a/c/d.txt"], []),
        ({"matchGlob": "{c,{a,z}.t?t}"}, ["a.txt", "c"], []),
        ({"matchGlob": "[!a-b]"}, ["c", "\uffff"], []),
        ({"matchGlob": "b\\*"}, ["b*"], []),
        ({"matchGlob": "[ab]/", "delimiter": "/"}, [], ["a/", "b/"]),
    ],
)
def test_listing(api, emu, page_size, query, names, prefixes):
    emu.page_size = page_size
    for name in reversed(NAMES):
        emu.put(f"bkt/{name}", b"")
    assert walk(api, **query) == (names, prefixes)


@pytest.mark.parametrize(
    "query",
    [
        *({"matchGlob": glob} for glob in ["[a", "{a", "a}", "{a/b,c}", "[z-a]", "x" * 1025]),
        *({"fields": fields} for fields in ["name", "items(nmae)", "items(name", "items)", "items,,kind"]),
        {"matchGlob": "*", "delimiter": "-"},
        {"includeFoldersAsPrefixes": "true"},
        {"pageToken": "junk"},
        {"maxResults": "-1"},
    ],
)
def test_bad_queries(api, query):
    assert api.list(**query).status == 400


def test_fields_drop_everything_unnamed(api, emu):
    assert api.list(fields="items(name),nextPageToken").json == {}
    emu.put("bkt/a", b"x", metadata={"k": "v", "other": "w"})
    emu.put("bkt/b/c", b"")
    page = api.list(fields="items(name,metadata/k),items/size", maxResults=1).json
    assert page == {"items": [{"name": "a", "metadata": {"k": "v"}, "size": "1"}]}
    assert api.list(fields="prefixes", delimiter="/").json == {"prefixes": ["b/"]}
    assert api.stat("b/c", fields="size,metadata/k").json == {"size": "0"}


def test_thousands_of_names_stay_in_order(api, emu):
    names = [f"{number:05}" for number in random.Random(0).sample(range(6000), 6000)]
    for name in names:
        emu.put(f"bkt/{name}", b"")
    for name in names:
        if name < "03000":
            emu.delete(f"bkt/{name}")
    assert len(api.list(maxResults=5000, fields="items/name").json["items"]) == 1000
    assert walk(api)[0] == emu.names(BUCKET) == sorted(names)[3000:]


def test_versions(api, emu, rebuild):
    rebuild(versioning={"enabled": True})
    emu.page_size = 1
    first = emu.put("bkt/a", b"1")["generation"]
    for name in "abc":
        emu.put(f"bkt/{name}", b"2")
    api.delete("b")
    assert (walk(api)[0], walk(api, versions="true")[0]) == (["a", "c"], ["a", "a", "b", "c"])
    assert "timeDeleted" in api.stat("a", generation=first).json
    api.delete("a", generation=first)
    assert walk(api, versions="true")[0] == ["a", "b", "c"]


def test_folders_outlive_their_objects(api, rebuild):
    assert api.request("POST", FOLDERS, {"name": "a/"}).status == 409
    rebuild(hierarchicalNamespace={"enabled": True})
    api.upload("a/b/k")
    assert api.request("DELETE", f"{FOLDERS}/a%2Fb%2F").status == 409
    api.delete("a/b/k")
    assert walk(api, delimiter="/") == ([], [])
    assert walk(api, delimiter="/", includeFoldersAsPrefixes="true") == ([], ["a/"])
    assert [item["name"] for item in api.request("GET", FOLDERS).json["items"]] == ["a/", "a/b/"]
    assert api.request("DELETE", f"{FOLDERS}/a%2F").status == 409
    assert api.request("DELETE", f"{FOLDERS}/a%2Fb%2F").status == 204
    assert api.request("GET", f"{FOLDERS}/a%2Fb%2F").status == 404
    assert api.request("POST", FOLDERS, {"name": "x/y/"}).status == 409
    assert api.request("POST", FOLDERS, {"name": "x/y/"}, recursive="true").status == 200
    assert api.request("POST", FOLDERS, {"name": "x/"}).status == 409
    assert api.upload("x/" + "n" * 513).status == 400


def test_renaming_a_folder_is_a_long_running_operation(api, emu, rebuild):
    rebuild(hierarchicalNamespace={"enabled": True})
    emu.put("bkt/a/b/k", b"data")
    emu.put("bkt/taken/k", b"")
    rename = f"{FOLDERS}/a%2F/renameTo/folders/"
    assert api.request("POST", rename + "taken%2F").status == 409
    assert api.request("POST", rename + "z%2F", ifSourceMetagenerationMatch=2).status == 412
    operation = api.request("POST", rename + "z%2F").json
    assert operation["done"] is False
    assert api.upload("a/late").status == 429
    polled = api.request("GET", f"/storage/v1/b/bkt/operations/{operation['name'].rpartition('/')[2]}").json
    assert (polled["done"], polled["response"]["name"]) == (True, "z/")
    assert emu.names(BUCKET) == ["taken/k", "z/b/k"]
    assert api.request("GET", f"{FOLDERS}/a%2F").status == 404
