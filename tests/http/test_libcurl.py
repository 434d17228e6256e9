"""The binding: what libcurl may touch, and for how long."""

import gc
import weakref
from array import array

import pycurl
import pytest

from stitchfs.http.libcurl import Easy, Multi
from stitchfs.http.transfer import Transfer
from tests.platforms import posix_only
from tests.support import KiB, MiB, noise, python

DATA = noise(300 * KiB)


@pytest.fixture
def multi():
    yield (multi := Multi([]))
    multi.close()


@pytest.fixture
def easy(server):
    """It downloads `DATA`."""
    server.put("bkt/a", DATA)
    easy = Easy()
    easy.set(pycurl.PROXY, "")
    easy.set(pycurl.URL, f"{server.url}/download/storage/v1/b/bkt/o/a?alt=media")
    yield easy
    easy.close()


def run(multi, easy):
    """libcurl's code."""
    multi.add(easy)
    while not (ended := multi.perform(unlock=True)):
        multi.wait(100)
    multi.remove(easy)
    return ended[0][1]


@pytest.mark.parametrize("room", [len(DATA), len(DATA) - 1, 1])
def test_a_reply_fills_its_buffer_or_fails_and_touches_nothing_beside_it(multi, easy, room):
    memory = bytearray(b"<" + bytes(room) + b">")
    easy.receive_into(memoryview(memory)[1:-1])
    assert run(multi, easy) == (0 if room == len(DATA) else pycurl.E_WRITE_ERROR)
    assert (memory[:1], memory[-1:]) == (b"<", b">")
    assert room < len(DATA) or memory[1:-1] == DATA


def test_lent_memory_is_neither_resized_nor_freed_until_it_is_given_back(multi, easy):
    memory = array("B", bytes(len(DATA)))
    with memoryview(memory) as view:
        easy.receive_into(view)
    with pytest.raises(BufferError):
        memory.append(0)
    alive = weakref.ref(memory)
    del memory
    gc.collect()
    assert run(multi, easy) == 0
    assert alive().tobytes() == DATA
    easy.reset()
    assert alive() is None


def test_a_handle_that_is_used_again_keeps_nothing_of_its_last_reply(multi, easy, server):
    assert run(multi, easy) == 0
    easy.reset()
    assert (easy.head[0], easy.head_size(), easy.take_body()) == (0, 0, b"")
    server.put("bkt/a", b"short")
    assert (run(multi, easy), easy.take_body(), easy.take_body()) == (0, b"short", b"")


def test_a_halted_loop_sends_nothing(multi, easy, server):
    multi.add(easy)
    multi.halt()
    assert (multi.perform(unlock=True), multi.wait(0), easy.info(pycurl.NUM_CONNECTS)) == ([], 0, 0)


def test_closed_handles_raise_rather_than_crash():
    multi, easy = Multi([]), Easy()
    multi.add(easy)
    easy.close()
    multi.close()
    multi.wake()
    for call in (easy.take_body, easy.close, lambda: easy.set(pycurl.URL, "x"), lambda: multi.add(easy)):
        with pytest.raises((AttributeError, KeyError, OSError, ValueError)):
            call()


def test_text_is_never_cut_at_a_null_byte(easy):
    with pytest.raises(ValueError, match="null"):
        easy.set_headers(["Range: bytes=0-1\0"])


def test_an_upload_that_runs_out_of_staged_bytes_is_sent_again_with_more(fs, server, monkeypatch):
    monkeypatch.setattr(Transfer, "reads_a_turn", 0)  # as if libcurl had come to read more than we allow for
    fs.pipe_file("bkt/a", data := noise(6 * MiB))
    assert server.get("bkt/a") == data
    assert fs.metrics["retries"] > 0
    assert Transfer.reads_a_turn > 0


@posix_only("C streams over memory")
def test_libcurl_calls_no_python_for_a_request(server):
    code = """
        import sys, threading
        from stitchfs import GCSFileSystem

        entered = set()

        def note(frame, event, _):
            caller = frame.f_back and frame.f_back.f_code.co_qualname
            if event == "call" and caller in ("Multi.perform", "_unlocking.<locals>.call"):
                entered.add(frame.f_code.co_qualname)

        threading.setprofile(note)
        fs = GCSFileSystem()
        for size in (10, 3 * 2**20):
            fs.pipe_file("bkt/a", bytes(size))
            assert fs.cat_file("bkt/a") == bytes(size)
        print(*entered)
    """
    assert python(code).stdout.split() == ["_unlocking.<locals>.call"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("pycurl.version_info = lambda: (9, '7.61.1', 0x073D01)", "needs libcurl 7.80, and pycurl has 7.61.1"),
        ("ctypes.PyDLL.__getattr__ = object.__getattribute__", "needs libcurl as a shared library"),
    ],
)
def test_an_unusable_libcurl_is_one_clear_error(damage, message):
    done = python(f"import ctypes, pycurl; {damage}; import stitchfs.http.libcurl", check=False)
    assert done.stderr.count("Traceback") == 1
    assert message in done.stderr.splitlines()[-1]
