"""What users can set, checked before any request is made."""

from stitchfs.options.checks import AppendMode, reject_unknown
from stitchfs.options.filesystem import ENVIRONMENT, Options
from stitchfs.options.writing import WriteOptions

__all__ = ["ENVIRONMENT", "AppendMode", "Options", "WriteOptions", "reject_unknown"]
