"""What every contestant has. Beyond this, each has a method for each of the workloads that it enters."""

from importlib import metadata

# Every site holds this small object under its root. A library reads it before the clock starts, which
# settles its lazy imports and its credentials, and opens one connection.
WARM_UP = "warm-up"


class Client:
    name: str  # on the command line
    title: str  # in tables
    package: str
    how_to_get = "pip install -e '.[bench]'"

    def __init__(self, root: str) -> None:
        """`root` is the `bucket/prefix` under which all its paths will lie."""

    @classmethod
    def version(cls, environ: dict[str, str]) -> str | None:
        """Such as "gcsfs 2026.1.0", or None if it is not installed."""
        try:
            return f"{cls.package} {metadata.version(cls.package)}"
        except metadata.PackageNotFoundError:
            return None


def key_of(path: str) -> str:
    return path.partition("/")[2]
