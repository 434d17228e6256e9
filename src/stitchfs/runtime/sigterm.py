"""A last moment for what is pending when a program that has no handler of its own gets SIGTERM."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.threads import start_thread

if sys.platform == "win32":  # where nothing can come between that signal and the end

    def catch(last_work: Callable[[], None]) -> None:
        pass

else:
    # Unlike `signal`'s functions, these work on any thread, and see a handler that C code has set.
    _get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    _set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))

    _caught: dict[str, Any] = {}  # what this process has set up
    _forking: set[int] = set()  # the threads that hold the signal back for a fork

    def catch(last_work: Callable[[], None]) -> None:
        """Have the signal run `last_work`, and then end the process as it would have. It is cheap to repeat.

        Python's handler stops the main thread where it is. But only that thread can set one, and it does not run while
        that thread is in C code. So `faulthandler`, whose handler is native, also wakes a thread of ours.
        """
        if _get_handler(signal.SIGTERM) or "ending" in _caught:
            return
        _caught["work"] = last_work
        receiver, sender = _caught.setdefault("sockets", socket.socketpair())  # threads may race here
        _caught["thread"] = _caught.get("thread") or start_thread("stitchfs-sigterm", partial(_listen, receiver))
        faulthandler.unregister(signal.SIGTERM)
        with suppress(ValueError):  # this is not the main thread
            signal.signal(signal.SIGTERM, _on_signal)
        if _caught["thread"]:
            faulthandler.register(signal.SIGTERM, sender, False, chain=signal.getsignal(signal.SIGTERM) is _on_signal)
        _caught["handler"] = _get_handler(signal.SIGTERM)

    def _listen(receiver: socket.socket) -> None:
        while receiver.recv(2**16):
            _terminate()

    def _on_signal(*_: object) -> None:
        if signal.getsignal(signal.SIGTERM) is _on_signal:  # else the program's own handler calls us, and decides
            _terminate()

    def _terminate() -> None:
        _caught["ending"] = True  # so that no other thread sets the handler again
        try:
            _caught["work"]()
        finally:
            _set_handler(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)

    def _hold_back() -> None:
        """Until a child has reset the handler, its SIGTERM would wake the parent's thread."""
        if _caught and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
            _forking.add(threading.get_ident())

    def _let_through() -> None:
        if threading.get_ident() in _forking:
            _forking.remove(threading.get_ident())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _reset_in_child() -> None:
        if _caught:
            handler, native = signal.getsignal(signal.SIGTERM), _get_handler(signal.SIGTERM)
            faulthandler.unregister(signal.SIGTERM)
            if handler is _on_signal:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            elif native != _caught.get("handler"):  # the program has set its own since
                _set_handler(signal.SIGTERM, native)
        for each in _caught.get("sockets", ()):
            each.close()
        _caught.clear()
        _let_through()

    on_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_reset_in_child)
