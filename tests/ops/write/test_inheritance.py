"""Whatever changes an object within its bucket keeps its ACL, key and class, and temporaries are no more open."""

import asyncio

import pytest

from stitchfs import ConflictError
from stitchfs.testing import Fault
from tests.keys import KMS, OLD, key_of
from tests.support import MiB, connect, noise, ops, temporaries
from tests.testing.plain_http import PlainHttp

EVERYONE = {"entity": "allUsers", "role": "READER"}
ALICE = {"entity": "user-alice@example.com", "role": "READER"}
CONTEXTS = {"custom": {"team": {"value": "audit"}}}
LARGE = noise(17 * MiB)
MODES = ["rewrite", "compose", "auto", "group"]


@pytest.fixture
def server(gcs_emulator):
    """In `bkt`, anyone can read an object that gets the default ACL."""
    gcs_emulator.create_bucket("bkt", defaultObjectAcl=[EVERYONE])
    return gcs_emulator


def readers(server, path):
    return [entry["entity"] for entry in server.stat(path)["acl"] if entry["role"] == "READER"]


def protection(server, path):
    return readers(server, path), key_of(server, path), server.stat(path)["storageClass"]


def guarded(server, path="bkt/k", data=b"old", **fields):
    """Store an object that differs from the bucket's defaults in all three."""
    server.put(path, data, **{"acl": [ALICE], "kmsKeyName": KMS, "storageClass": "NEARLINE", **fields})
    return protection(server, path)


def watch_temporaries(server, op="compose", times=6):
    """The protection of each temporary that exists when such a request arrives."""
    seen = {}

    def look():
        seen.update({name: protection(server, f"bkt/{name}") for name in temporaries(server)})

    for skip in range(times):
        server.before(op, look, skip=skip)
    return seen


def flushing_twice(mode, **options):
    def change(fs):
        with fs.open("bkt/k", mode, **options) as file:
            for _ in range(2):
                file.seek(0, 2) if "+" in mode else None
                file.write(b"+")
                file.sync()

    return change


def behind(fs):
    other = connect(write_behind=60, **fs.storage_options)
    for _ in range(2):
        with other.open("bkt/k", "ab") as file:
            file.write(b"+")
        other.drain()


IN_PLACE = {
    **{f"append by {mode}": lambda fs, mode=mode: fs.append("bkt/k", b"++", append_mode=mode) for mode in MODES},
    **{f"two flushes by {mode}": flushing_twice("ab", append_mode=mode) for mode in MODES},
    "coroutine": lambda fs: asyncio.run(fs._append("bkt/k", b"++")),
    "write_behind": behind,
    "r+b": flushing_twice("r+b"),
    "a+b": flushing_twice("a+b"),
}
COPIES = {
    "copy onto itself": lambda fs: fs.copy("bkt/k", "bkt/k", metadata={"a": "b"}),
    "cp_file onto itself": lambda fs: fs.cp_file("bkt/k", "bkt/k"),
    "mv": lambda fs: fs.mv("bkt/k", "bkt/moved"),
    "mv with a type": lambda fs: fs.mv("bkt/k", "bkt/moved", content_type="text/csv"),
    "mv of a pattern": lambda fs: fs.mv("bkt/k*", "bkt/moved/", metadata={"a": "b"}),
    "mv_file with a type": lambda fs: fs.mv_file("bkt/k", "bkt/moved", content_type="text/csv"),
}


class TestAChangeKeepsTheAclKeyAndClass:
    @pytest.mark.parametrize("change", IN_PLACE.values(), ids=IN_PLACE)
    def test_appends_and_updates(self, fs, server, change):
        before, seen = guarded(server), watch_temporaries(server)
        change(fs)
        assert (server.get("bkt/k"), protection(server, "bkt/k")) == (b"old++", before)
        assert all(each == before for each in seen.values())
        assert bool(seen) == ("compose" in ops(server))

    @pytest.mark.parametrize("change", COPIES.values(), ids=COPIES)
    def test_copies_and_moves(self, fs, server, change):
        before, generation = guarded(server), server.stat("bkt/k")["generation"]
        change(fs)
        (name,) = server.names("bkt")
        assert server.stat(f"bkt/{name}")["generation"] != generation
        assert (server.get(f"bkt/{name}"), protection(server, f"bkt/{name}")) == (b"old", before)

    def test_a_move_on_a_server_without_the_atomic_one(self, fs, server):
        before = guarded(server)
        server.inject(Fault("status", op="move", status=400))
        fs.mv("bkt/k", "bkt/moved")
        assert ("rewrite" in ops(server), protection(server, "bkt/moved")) == (True, before)

    @pytest.mark.parametrize("mode", ["rewrite", "compose"])
    def test_a_large_append(self, fs, server, mode):
        before, seen = guarded(server, storageClass="STANDARD"), watch_temporaries(server)
        fs.append("bkt/k", LARGE, append_mode=mode)
        assert protection(server, "bkt/k") == before
        assert list(seen.values()) == [before] * (3 if mode == "compose" else 0)

    def test_a_large_update(self, fs, server):
        before, seen = guarded(server, data=LARGE, storageClass="STANDARD"), watch_temporaries(server)
        flushing_twice("r+b")(fs)
        assert protection(server, "bkt/k") == before
        assert list(seen.values()) == [before] * 6

    def test_a_leader_that_commits_for_another_writer(self, server):
        before = guarded(server)
        first, second = (connect(token=token, append_mode="group", speed=10) for token in ("first", "second"))
        server.before("compose", lambda: second.append("bkt/k", b"2"))
        seen = watch_temporaries(server)
        first.append("bkt/k", b"1")
        assert (server.get("bkt/k"), protection(server, "bkt/k")) == (b"old12", before)
        assert list(seen.values()) == [before] * 3  # two tails, and their join

    @pytest.mark.parametrize("others", [1, 40])
    def test_a_merge_into_one_of_its_sources(self, fs, server, others):
        before, seen = guarded(server, contentType="text/csv", metadata={"a": "b"}), watch_temporaries(server)
        server.put("bkt/more", b"+", storageClass="NEARLINE")
        fs.merge("bkt/k", ["bkt/k", *["bkt/more"] * others])
        assert (server.get("bkt/k"), protection(server, "bkt/k")) == (b"old" + b"+" * others, before)
        assert (fs.info("bkt/k")["contentType"], fs.info("bkt/k")["metadata"]) == ("text/csv", {"a": "b"})
        assert list(seen.values()) == [before] * (2 if others > 32 else 0)

    @pytest.mark.parametrize("versioned", [False, True])
    def test_a_restore(self, fs, server, versioned):
        server.create_bucket("old", defaultObjectAcl=[EVERYONE], versioning={"enabled": versioned})
        before = guarded(server, "old/k", contentType="text/csv", metadata={"a": "b"})
        server.delete("old/k")
        assert fs.restore("old/k") == ["old/k"]
        assert protection(server, "old/k") == before
        assert (server.stat("old/k")["contentType"], server.stat("old/k")["metadata"]) == ("text/csv", {"a": "b"})

    def test_an_old_version_that_is_copied_back(self, fs, server):
        server.create_bucket("old", defaultObjectAcl=[EVERYONE], versioning={"enabled": True})
        before, generation = guarded(server, "old/k"), server.stat("old/k")["generation"]
        server.put("old/k", b"new")
        fs.cp_file("old/k", "old/k", generation=generation)
        assert (server.get("old/k"), protection(server, "old/k")) == (b"old", before)

    @pytest.mark.parametrize("change", [IN_PLACE["two flushes by rewrite"], IN_PLACE["r+b"], *COPIES.values()])
    def test_in_a_zonal_bucket(self, gcs_emulator, change):
        gcs_emulator.create_bucket("bkt", locationType="zone")
        generation = gcs_emulator.put("bkt/k", b"old", kmsKeyName=KMS)["generation"]
        change(connect())
        (name,) = gcs_emulator.names("bkt")
        assert gcs_emulator.stat(f"bkt/{name}")["generation"] != generation
        assert key_of(gcs_emulator, f"bkt/{name}") == KMS

    def test_a_customer_supplied_key(self, server):
        connect(encryption_key=OLD).pipe_file("bkt/k", b"old", acl="private")
        connect(decryption_keys=OLD).mv("bkt/k", "bkt/moved", content_type="text/csv")
        assert protection(server, "bkt/moved") == ([], OLD, "STANDARD")


class TestAChangeOfTheAclMeanwhile:
    def restrict(self, server):
        assert PlainHttp(server.url).patch("k", {"acl": [ALICE]}).status == 200

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("acl", [None, "publicRead"])
    def test_a_second_sync_does_not_undo_it(self, fs, server, mode, acl):
        with fs.open("bkt/k", "wb", acl=acl, append_mode=mode) as file:
            file.write(b"one")
            file.sync()
            self.restrict(server)
            file.write(b"two")
        assert (server.get("bkt/k"), readers(server, "bkt/k")) == (b"onetwo", [ALICE["entity"]])

    @pytest.mark.parametrize(("mode", "op"), [("rewrite", "upload"), ("compose", "compose"), ("group", "compose")])
    def test_an_append_does_not_undo_it(self, server, mode, op):
        server.put("bkt/k", b"old")
        server.before(op, lambda: self.restrict(server))
        connect(speed=10).append("bkt/k", b"+", append_mode=mode)
        assert (server.get("bkt/k"), readers(server, "bkt/k")) == (b"old+", [ALICE["entity"]])

    @pytest.mark.parametrize("op", ["rewrite", "compose"])
    def test_a_copy_or_merge_onto_itself_is_a_conflict(self, fs, server, op):
        server.put("bkt/k", b"old")
        server.before(op, lambda: self.restrict(server))
        with pytest.raises(ConflictError):
            fs.cp_file("bkt/k", "bkt/k") if op == "rewrite" else fs.merge("bkt/k", ["bkt/k", "bkt/k"])
        assert readers(server, "bkt/k") == [ALICE["entity"]]

    @pytest.mark.parametrize("mode", ["wb", "ab", "w+b"])
    def test_a_new_default_does_not_reach_an_open_file(self, fs, server, mode):
        server.create_bucket("own", defaultObjectAcl=[ALICE])
        with fs.open("own/k", mode) as file:
            file.write(b"one")
            file.sync()
            PlainHttp(server.url).request("PATCH", "/storage/v1/b/own", {"defaultObjectAcl": [EVERYONE]})
            file.write(b"two")
        assert readers(server, "own/k") == [ALICE["entity"]]


class TestWhatIsAskedFor:
    @pytest.mark.parametrize("mode", MODES)
    def test_an_append_takes_the_acl_that_it_is_given(self, fs, server, mode):
        guarded(server)
        fs.append("bkt/k", b"+", append_mode=mode, acl="authenticatedRead")
        assert protection(server, "bkt/k") == (["allAuthenticatedUsers"], KMS, "NEARLINE")

    @pytest.mark.parametrize(
        ("option", "expected"),
        [
            ({"acl": "private"}, ([], KMS, "NEARLINE")),
            ({"kms_key_name": f"{KMS}2"}, ([ALICE["entity"]], f"{KMS}2", "NEARLINE")),
            ({"storage_class": "COLDLINE"}, ([ALICE["entity"]], KMS, "COLDLINE")),
        ],
    )
    @pytest.mark.parametrize(("method", "target"), [("mv", "bkt/moved"), ("cp_file", "bkt/k")])
    def test_changing_one_keeps_the_other_two(self, fs, server, option, expected, method, target):
        guarded(server)
        getattr(fs, method)("bkt/k", target, **option)
        assert protection(server, target) == expected

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("start", [b"one", LARGE], ids=["small", "in parts"])
    def test_a_second_sync_keeps_what_the_file_was_opened_with(self, fs, server, mode, start):
        with fs.open("bkt/k", "wb", acl="private", kms_key_name=KMS, append_mode=mode) as file:
            file.write(start)
            file.sync()
            file.write(b"two")
        assert protection(server, "bkt/k") == ([], KMS, "STANDARD")

    @pytest.mark.parametrize("route", ["pipe", "put", "open"])
    def test_the_parts_of_a_private_upload_are_private(self, fs, server, tmp_path, route):
        seen, options = watch_temporaries(server), {"acl": "private", "kms_key_name": KMS}
        if route == "pipe":
            fs.pipe("bkt/k", LARGE, **options)
        elif route == "put":
            (tmp_path / "k").write_bytes(LARGE)
            fs.put(str(tmp_path / "k"), "bkt/k", **options)
        else:
            with fs.open("bkt/k", "wb", **options) as file:
                file.write(LARGE)
        assert [*seen.values(), protection(server, "bkt/k")] == [([], KMS, "STANDARD")] * 4

    def test_a_new_object_gets_the_buckets_defaults(self, fs, server):
        server.create_bucket("other")
        guarded(server)
        fs.copy("bkt/k", "bkt/copy")
        assert protection(server, "bkt/copy") == (["allUsers"], None, "STANDARD")
        fs.mv("bkt/k", "other/k")
        assert protection(server, "other/k") == (["project-viewers-0"], None, "STANDARD")


class TestRoles:
    @pytest.mark.parametrize("change", [*IN_PLACE.values(), *COPIES.values()], ids=[*IN_PLACE, *COPIES])
    def test_no_acl_is_sent_under_uniform_access(self, gcs_emulator, change):
        gcs_emulator.create_bucket("bkt", iamConfiguration={"uniformBucketLevelAccess": {"enabled": True}})
        generation = gcs_emulator.put("bkt/k", b"old")["generation"]
        change(connect())
        assert gcs_emulator.stat(f"bkt/{gcs_emulator.names('bkt')[0]}")["generation"] != generation
        assert 400 not in [request.status for request in gcs_emulator.requests]

    def test_a_role_that_cannot_see_the_acl_keeps_the_key_and_class_and_can_name_an_acl(self, server):
        server.grant("token", "roles/storage.objectUser")
        guarded(server), guarded(server, "bkt/named")
        connect(token="token").append("bkt/k", b"+")
        connect(token="token").append("bkt/named", b"+", acl="private")
        assert protection(server, "bkt/k") == (["allUsers"], KMS, "NEARLINE")
        assert protection(server, "bkt/named") == ([], KMS, "NEARLINE")

    def test_that_role_keeps_the_acl_of_its_own_object(self, server):
        server.grant("token", "roles/storage.objectUser")
        connect(token="token").pipe("bkt/k", b"old", acl="private")
        connect(token="token").append("bkt/k", b"+")
        assert readers(server, "bkt/k") == []

    def test_the_earlier_owner_keeps_its_access(self, server):
        server.grant("token", "roles/storage.objectAdmin")
        before = server.put("bkt/k", b"old", acl=[ALICE])["acl"]
        connect(token="token").append("bkt/k", b"+")
        assert server.stat("bkt/k")["acl"] == [{"entity": "user-token", "role": "OWNER"}, *before]

    def test_a_restore_that_may_not_keep_the_acl_is_refused(self, server):
        server.grant("token", ["roles/storage.objectUser", "storage.objects.getIamPolicy"])
        guarded(server)
        server.delete("bkt/k")
        with pytest.raises(PermissionError, match="with its ACL needs storage.objects.setIamPolicy"):
            connect(token="token").restore("bkt/k")
        assert server.names("bkt") == []

    @pytest.mark.parametrize("change", [IN_PLACE["append by compose"], IN_PLACE["append by group"], *COPIES.values()])
    def test_contexts_stay_without_the_permission_to_create_them(self, server, change):
        server.grant("token", [f"storage.objects.{verb}" for verb in ("get", "list", "create", "delete")])
        server.put("bkt/k", b"old", contexts=CONTEXTS)
        change(connect(token="token"))
        assert server.stat(f"bkt/{server.names('bkt')[0]}")["contexts"] == CONTEXTS

    def test_an_upload_sends_the_contexts_again(self, fs, server):
        server.put("bkt/k", b"old", contexts=CONTEXTS)
        fs.append("bkt/k", b"+")
        assert server.stat("bkt/k")["contexts"] == CONTEXTS


@pytest.mark.parametrize(
    ("mode", "requests"), [("rewrite", ["download", "stat", "upload"]), ("compose", ["compose", "stat", "upload"])]
)
def test_keeping_the_acl_costs_no_request(fs, server, mode, requests):
    guarded(server, kmsKeyName=None)
    fs.append("bkt/k", b"+", append_mode=mode)
    assert sorted(op for op in ops(server) if op != "delete") == requests


def test_info_shows_no_acl(fs, server):
    guarded(server)
    with fs.open("bkt/k") as file:
        infos = [fs.info("bkt/k"), file.info(), *fs.ls("bkt", detail=True, versions=True)]
    assert not any({"acl", "owner"} & info.keys() for info in infos)
