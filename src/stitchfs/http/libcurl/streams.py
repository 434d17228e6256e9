"""Streams over memory, and the functions by which libcurl uses them: `fwrite`, `fread` and `fgetc`.

A stream's `pointer` is the last argument of `WRITE` and `READ`, and the first of `NEXT_BYTE`.
"""

import ctypes
import sys
from ctypes import CFUNCTYPE, byref, c_char, c_char_p, c_int, c_long, c_size_t, c_void_p, py_object

from stitchfs.http.libcurl.library import declare

# Unlike `bytearray(size)` it does not fill the memory, so only the pages that are used count.
allocate = declare(ctypes.pythonapi["PyByteArray_FromStringAndSize"], py_object, c_char_p, ctypes.c_ssize_t)

NATIVE = sys.platform != "win32"

if sys.platform != "win32":
    _libc = ctypes.PyDLL(None)
    _fmemopen = declare(_libc.fmemopen, c_void_p, c_void_p, c_size_t, c_char_p)
    _open_memstream = declare(_libc.open_memstream, c_void_p, c_void_p, c_void_p)
    _setbuf = declare(_libc.setbuf, None, c_void_p, c_void_p)
    _fflush = declare(_libc.fflush, c_int, c_void_p)
    _ftell = declare(_libc.ftell, c_long, c_void_p)
    _fseek = declare(_libc.fseek, c_int, c_void_p, c_long, c_int)
    _rewind = declare(_libc.rewind, None, c_void_p)
    _fclose = declare(_libc.fclose, c_int, c_void_p)
    _free = declare(_libc.free, None, c_void_p)
    _copy_out = declare(ctypes.pythonapi["PyBytes_FromStringAndSize"], py_object, c_void_p, ctypes.c_ssize_t)

    WRITE, READ, NEXT_BYTE = _libc.fwrite, _libc.fread, _libc.fgetc

    class _File:
        def __init__(self, address: int | None) -> None:
            if not address:
                raise MemoryError
            self.pointer: object = c_void_p(address)

        def tell(self) -> int:
            return _ftell(self.pointer)  # type: ignore[no-any-return]

        def rewind(self) -> None:
            _rewind(self.pointer)

        def close(self) -> None:
            _fclose(vars(self).pop("pointer"))  # so that a later use is an exception, not a crash

    class Fixed(_File):
        """Over memory that cannot be freed or resized until the stream is closed. It never goes past the end."""

        def __init__(self, memory: bytearray | memoryview, *, writing: bool) -> None:
            self._pin = c_char.from_buffer(memory)
            # Mode `w` would put a zero byte after the data.
            super().__init__(_fmemopen(byref(self._pin), len(memory), b"r+b" if writing else b"rb"))
            if writing:  # without a buffer, glibc would read one byte at a time
                _setbuf(self.pointer, None)

        def seek(self, position: int) -> None:
            _fflush(self.pointer)  # the memory may have changed since it was read ahead
            _fseek(self.pointer, position, 0)

        def close(self) -> None:
            super().close()
            del self._pin

    class Growing(_File):
        """For writing, into memory of its own."""

        def __init__(self) -> None:
            self._address, self._size = c_void_p(), ctypes.c_ssize_t()
            super().__init__(_open_memstream(byref(self._address), byref(self._size)))

        def take(self) -> bytes:
            """What has been written since the last call."""
            self._size.value = 0
            _fflush(self.pointer)  # which sets the address and the size
            data: bytes = _copy_out(self._address, self._size)
            _rewind(self.pointer)
            return data

        def close(self) -> None:
            super().close()
            _free(self._address)

else:  # Windows has no C streams over memory, so there libcurl calls Python.
    import io

    class Fixed:
        def __init__(self, memory: bytearray | memoryview, *, writing: bool) -> None:
            self.pointer: object = py_object(self)
            self._memory, self._position = memoryview(memory), 0

        def write(self, data: memoryview) -> int:
            space = self.read(len(data))
            space[:] = data[: len(space)]
            return len(space)

        def read(self, size: int) -> memoryview:
            data = self._memory[self._position : self._position + size]
            self._position += len(data)
            return data

        def tell(self) -> int:
            return self._position

        def seek(self, position: int) -> None:
            self._position = position

        def rewind(self) -> None:
            self._position = 0

        def close(self) -> None:
            del self.pointer, self._memory

    class Growing(io.BytesIO):
        def __init__(self) -> None:
            self.pointer: object = py_object(self)

        def take(self) -> bytes:
            self.truncate()
            self.seek(0)
            return self.getvalue()

        def close(self) -> None:
            vars(self).pop("pointer", None)
            super().close()

    _view = declare(ctypes.pythonapi["PyMemoryView_FromMemory"], py_object, c_void_p, ctypes.c_ssize_t, c_int)
    _WRITABLE = 0x200

    def _write(address: int, _: int, size: int, stream: Fixed | Growing) -> int:
        return stream.write(_view(address, size, _WRITABLE)) if size else 0

    def _read(address: int, _: int, size: int, stream: Fixed) -> int:
        data = stream.read(size)
        _view(address, len(data), _WRITABLE)[:] = data
        return len(data)

    WRITE, READ = map(CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_size_t, py_object), (_write, _read))
    NEXT_BYTE = CFUNCTYPE(c_int, py_object)(lambda stream: next(iter(stream.read(1)), -1))
