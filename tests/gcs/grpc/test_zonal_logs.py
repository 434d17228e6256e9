"""Writers that do not wait, when they share an object in a zonal bucket."""

import logging

from stitchfs import LogHandler
from stitchfs.testing import Fault
from tests.support import connect


def fences(server):
    return sum(request.fault == "status" for request in server.requests)


def handler_with(line, speed=1):
    handler = LogHandler("bkt/log", fs=connect(speed=speed), flush_interval=3600)
    handler.emit(logging.makeLogRecord({"msg": "first"}))
    handler.flush()
    handler.emit(logging.makeLogRecord({"msg": line}))
    return handler


def test_a_handler_that_is_fenced_as_it_closes_takes_the_object_back(server):
    handler = handler_with("last")
    server.inject(Fault("status", status=412, op="write", times=2))
    handler.close()
    assert fences(server) == 2
    assert (server.get("bkt/log"), handler.dropped) == (b"first\nlast\n", 0)


def test_a_handler_that_is_always_fenced_while_nothing_is_appended_gives_up(server, capsys):
    handler = handler_with("last", speed=4)
    server.inject(Fault("status", status=412, op="write", times=None))
    handler.close()
    assert fences(server)
    assert "could not publish 1 records" in capsys.readouterr().err
    assert (server.get("bkt/log"), handler.dropped) == (b"first\n", 1)
