"""What users can set, checked before any request is made. `table.py` describes each option."""

from stitchfs.options.call import WriteOptions
from stitchfs.options.checks import AppendMode
from stitchfs.options.filesystem import Options

__all__ = ["AppendMode", "Options", "WriteOptions"]
