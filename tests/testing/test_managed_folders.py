import pytest

FOLDERS = "/storage/v1/b/bkt/managedFolders"


@pytest.fixture
def uniform(rebuild):
    rebuild(iamConfiguration={"uniformBucketLevelAccess": {"enabled": True}})


def test_they_need_uniform_access(api):
    calls = [("POST", FOLDERS, {"name": "a/"}), ("GET", FOLDERS), ("GET", f"{FOLDERS}/a"), ("DELETE", f"{FOLDERS}/a")]
    assert [api.request(*call).status for call in calls] == [412] * 4


def test_create_get_and_list(api, uniform):
    for name in ("a/", "a/b", "c/d/"):
        assert api.request("POST", FOLDERS, {"name": name}).json["kind"] == "storage#managedFolder"
    assert api.request("POST", FOLDERS, {"name": "a"}).status == 409
    assert api.request("GET", f"{FOLDERS}/a%2Fb%2F").json["name"] == "a/b/"
    assert api.request("GET", f"{FOLDERS}/c%2F").status == 404
    first = api.request("GET", FOLDERS, prefix="a/", pageSize=1).json
    rest = api.request("GET", FOLDERS, prefix="a/", pageToken=first["nextPageToken"]).json
    assert [item["name"] for item in first["items"] + rest["items"]] == ["a/", "a/b/"]
    assert api.list(delimiter="/", includeFoldersAsPrefixes="true").json["prefixes"] == ["a/", "c/"]
    assert "prefixes" not in api.list(delimiter="/").json
    assert api.request("DELETE", "/storage/v1/b/bkt").status == 409


def test_one_that_is_not_empty(api, emu, uniform):
    for name in ("a/", "a/b/"):
        api.request("POST", FOLDERS, {"name": name})
    assert api.request("DELETE", f"{FOLDERS}/a%2F").status == 409
    assert api.request("DELETE", f"{FOLDERS}/a%2Fb%2F").status == 204
    emu.put("bkt/a/k", b"")
    assert api.request("DELETE", f"{FOLDERS}/a%2F").status == 409
    emu.grant(None, "roles/storage.objectUser")
    assert api.request("DELETE", f"{FOLDERS}/a%2F", allowNonEmpty="true").status == 403
    emu.grant(None, "roles/storage.admin")
    assert api.request("DELETE", f"{FOLDERS}/a%2F", allowNonEmpty="true").status == 204
    assert emu.names("bkt") == ["a/k"]


def test_one_blocks_the_delete_of_its_hierarchical_folder(api, rebuild):
    rebuild(hierarchicalNamespace={"enabled": True})
    folder = "/storage/v1/b/bkt/folders/a%2F"
    api.request("POST", FOLDERS, {"name": "a/"})
    assert [api.request("DELETE", path).status for path in (folder, f"{FOLDERS}/a%2F", folder)] == [409, 204, 204]
