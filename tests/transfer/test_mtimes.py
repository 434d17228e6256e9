import os
import time

from stitchfs.runtime.tasks import block_on
from stitchfs.transfer import mtimes
from stitchfs.transfer.backends.local import LOCAL


def test_a_file_that_could_change_again_unseen_is_not_vouched_for(tmp_path):
    path = tmp_path / "x"
    path.touch()
    coming = int(time.time()) + 1  # a disk that keeps whole seconds may round up
    os.utime(path, (coming, coming))
    assert mtimes.to_keep(block_on(LOCAL.look(str(path)))) == coming * 10**9 + 1
    os.utime(path, (1000, 1000))
    assert mtimes.to_keep(block_on(LOCAL.look(str(path)))) == 1000 * 10**9


def test_times_before_1970_and_out_of_range():
    assert mtimes.as_metadata(-1) == {"goog-reserved-file-mtime": "-1", "mtime": "1969-12-31T23:59:59.999999999Z"}
    assert mtimes.as_metadata(10**21) == {"goog-reserved-file-mtime": str(10**12)}
