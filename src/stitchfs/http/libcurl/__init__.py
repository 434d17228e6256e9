"""libcurl through ctypes. This package owns every pointer, and none leaves it.

pycurl only brings the library. Its own callbacks take the interpreter lock for each header line and each 16 KiB, and
beside a thread that runs Python each of those waits 5 ms. Here libcurl reads and writes C streams over our memory.

Memory that libcurl can touch is pinned by a stream, and each stream belongs to a handle. Handles are freed only by
`close`, never by the collector, a fork or the exit. Apart from `Multi.wake`, only the engine's thread may use them.
"""

from stitchfs.http.libcurl.handles import Easy, Multi, Settings
from stitchfs.http.libcurl.library import running_unlocked
from stitchfs.http.libcurl.streams import allocate

__all__ = ["Easy", "Multi", "Settings", "allocate", "running_unlocked"]
