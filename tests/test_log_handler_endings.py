"""`LogHandler` waits its turn at exit, and owns up to what it cannot publish."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stitchfs.testing import Fault
from tests.support import ops
from tests.test_log_handler import lines, logged, numbered


def test_handlers_in_many_processes_outwait_their_timeout(server, tmp_path):
    server.write_interval = 0.5
    names = "abcdef"

    def run(name):
        code = f"""
            import pathlib, time
            ready = pathlib.Path({str(tmp_path)!r})
            (ready / "{name}").touch()
            while len(list(ready.iterdir())) < {len(names)}:
                time.sleep(0.02)
            for number in range(5):
                logging.info("{name} record %d", number)
        """
        return logged(code, "timeout=2")

    with ThreadPoolExecutor(len(names)) as pool:
        complaints = list(pool.map(run, names))
    assert [[line[2:] for line in lines(server) if line[0] == name] for name in names] == [numbered(5)] * len(names)
    assert set(complaints) == {""}
    assert 429 in {request.status for request in server.requests}


@pytest.mark.parametrize(
    "call", ["work()", "child = multiprocessing.get_context('fork').Process(target=work); child.start(); child.join()"]
)
def test_it_says_how_many_records_it_could_not_publish(server, call):
    server.inject(Fault("status", op="upload", status=403, times=None))
    code = f"""
        def work():
            for number in range(7):
                logging.info("record %d", number)
        {call}
    """
    assert logged(code, "max_backlog=45").count("could not publish 7 records to gs://bkt/log") == 1
    assert "upload" in ops(server)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_handler_of_the_programs_that_exits_publishes_the_rest(server):
    logged("""
        import signal, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        for number in range(50):
            logging.info("record %d", number)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """)
    assert lines(server) == numbered(50)
