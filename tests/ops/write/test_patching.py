"""`setxattrs` beside other writers. The command's `set` shares its code, and tests the batches."""

import pytest

from stitchfs import UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import connect, ops


@pytest.fixture(autouse=True)
def stored(server):
    server.put("bkt/f", b"data", metadata={"old": "0"})


def test_a_lost_reply_is_no_failure(fs, server):
    server.inject(Fault("drop_reply", op="patch"))
    server.before("patch", lambda: server.advance(200), skip=1)  # the service has forgotten the first request
    assert fs.setxattrs("bkt/f", k="v", old=None) == {"k": "v"}
    assert any(request.fault for request in server.requests)
    assert server.stat("bkt/f")["metageneration"] == "2"


def test_a_resend_never_undoes_a_later_change(fs, server):
    def other_writer():
        server.advance(200)
        connect().setxattrs("bkt/f", k="theirs")

    server.inject(Fault("drop_reply", op="patch"))
    server.before("patch", other_writer, skip=1)
    with pytest.raises(UnknownOutcomeError):
        fs.setxattrs("bkt/f", k="ours")
    assert server.stat("bkt/f")["metadata"] == {"old": "0", "k": "theirs"}


@pytest.mark.parametrize("key", ["k", "other"])
def test_of_two_racing_writers_the_later_one_wins(fs, server, key):
    server.before("patch", lambda: connect().setxattrs("bkt/f", **{key: "theirs"}))
    wanted = {"old": "0", key: "theirs"} | {"k": "ours"}
    assert fs.setxattrs("bkt/f", k="ours") == server.stat("bkt/f")["metadata"] == wanted


def test_values_that_are_there_already_are_not_sent(fs, server):
    assert fs.setxattrs("bkt/f", old="0", absent=None) == {"old": "0"}
    assert ops(server) == ["stat"]
