"""A lost race is always a `ConflictError`, and a move whose reply is lost is still a success."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import connect, python


class TestUpdates:
    @pytest.mark.parametrize("mode", ["r+b", "a+b"])
    def test_an_object_that_is_replaced_while_it_opens_is_opened_again(self, fs, server, mode):
        server.put("bkt/k", b"old")
        server.before("download", lambda: server.put("bkt/k", b"newer"))
        with fs.open("bkt/k", mode) as file:
            file.seek(0, 2)
            file.write(b"+")
        assert server.get("bkt/k") == b"newer+"

    def test_with_a_precondition_that_is_a_conflict(self, fs, server):
        generation = server.put("bkt/k", b"old")["generation"]
        server.before("download", lambda: server.put("bkt/k", b"newer"))
        with pytest.raises(ConflictError):
            fs.open("bkt/k", "r+b", if_generation_match=generation)

    def test_one_that_never_stays_long_enough_is_a_conflict(self, server):
        def replace():
            server.put("bkt/k", b"again")
            server.before("download", replace)

        replace()
        with pytest.raises(ConflictError, match="faster than it can be read"):
            connect(timeout=2, speed=10).open("bkt/k", "r+b")

    @pytest.mark.parametrize("op", ["rewrite", "compose"])
    @pytest.mark.parametrize("versioned", [False, True])
    def test_a_copy_or_merge_onto_itself_spares_a_newer_object(self, fs, server, op, versioned):
        server.create_bucket("race", versioning={"enabled": versioned})
        server.put("race/k", b"old")
        server.before(op, lambda: server.put("race/k", b"newer"))
        with pytest.raises(ConflictError):
            fs.cp_file("race/k", "race/k", metadata={"a": "b"}) if op == "rewrite" else fs.merge("race/k", ["race/k"])
        assert server.get("race/k") == b"newer"

    def test_four_processes_that_retry_on_a_conflict_count_exactly(self, server):
        server.put("bkt/count", b"000")
        code = """
            import stitchfs

            fs, done = stitchfs.GCSFileSystem(), 0
            while done < 15:
                try:
                    with fs.open("bkt/count", "r+b") as file:
                        count = int(file.read())
                        file.seek(0)
                        file.write(b"%03d" % (count + 1))
                    done += 1
                except stitchfs.ConflictError:
                    pass
        """
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(python, [code] * 4))
        assert server.get("bkt/count") == b"060"


class TestAMoveWhoseSourceIsMissing:
    """The service answers 403 for that, or 404."""

    def lose_the_reply(self, server, status=403):
        server.inject(Fault("drop_reply", op="move"))
        if status != 403:
            server.inject(Fault("status", op="move", status=status))
        server.before("move", lambda: server.advance(3600), skip=1)  # the service forgets the first request

    def statuses(self, server):
        return [request.status for request in server.requests if request.op == "move"]

    @pytest.mark.parametrize("status", [403, 404])
    @pytest.mark.parametrize("method", ["mv", "mv_file"])
    def test_after_a_lost_reply_it_is_a_success(self, fs, server, method, status):
        server.put("bkt/a", b"data")
        self.lose_the_reply(server, status)
        getattr(fs, method)("bkt/a", "bkt/b")
        assert (server.names("bkt"), self.statuses(server)) == (["b"], [200, status])

    @pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
    def test_so_is_a_zonal_upload(self, fs, server, mode):
        server.create_bucket("zonal", locationType="zone")
        self.lose_the_reply(server)
        with fs.open("zonal/k", mode) as file:
            file.write(b"data")
        assert (server.names("zonal"), server.get("zonal/k"), self.statuses(server)) == (["k"], b"data", [200, 403])

    def test_a_source_that_another_deleted_is_no_denial(self, fs, server):
        server.put("bkt/a", b"data")
        server.before("move", lambda: server.delete("bkt/a"))
        with pytest.raises(OSError, match="replaced or deleted"):
            fs.mv_file("bkt/a", "bkt/b")
        assert self.statuses(server) == [403]

    def test_a_denial_is_still_one(self, server):
        server.put("bkt/a", b"data")
        server.grant("token", "roles/storage.objectViewer")
        with pytest.raises(PermissionError, match="storage.objects.create"):
            connect(token="token").mv_file("bkt/a", "bkt/b")

    def test_if_the_source_cannot_be_looked_at_the_outcome_is_unknown(self, fs, server):
        server.put("bkt/a", b"data")
        self.lose_the_reply(server)
        server.inject(Fault("status", op="stat", name="a", status=403, skip=1, times=None))
        with pytest.raises(UnknownOutcomeError):
            fs.mv_file("bkt/a", "bkt/b")
