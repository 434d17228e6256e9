"""What `cp`, `mv` and `sync` refuse before they copy anything."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from stitchfs.cli import output
from stitchfs.cli.session import refuse
from stitchfs.ops.write import commits
from stitchfs.options.writing import MAX_METADATA_BYTES, metadata_size
from stitchfs.paths import SMALLEST_GENERATION, ObjectPath
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer import preserving
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.job import Job


def check_together(get: Callable[[str], Any], sources: list[str], destination: str) -> None:
    """Refuse options and names that contradict each other. `get` gives an option's value."""
    streams = "-" in (*sources, destination)
    refuse(get("from_stdin") and sources, "-I reads the sources from standard input, so give only the destination")
    refuse(not (get("from_stdin") or sources), "give a source and a destination")
    refuse("-" in sources and len(sources) > 1, "standard input must be the only source")
    refuse(get("exact") and (len(sources) != 1) and not get("append"), "-T needs exactly one source")
    refuse(streams and get("move"), "mv cannot use standard input or output. Use cp")
    refuse(streams and get("dask"), "--dask cannot use standard input or output")
    refuse(
        destination == "-" and (get("as_json") or get("verbose")),
        "the copy goes to standard output, so -v and --json cannot be used",
    )
    refuse(get("append") and get("dask"), "--append cannot be used with --dask, which may run a batch twice")
    refuse(get("append") and get("no_clobber"), "--append cannot be used with -n")
    refuse(get("append") and (get("gzip_local") or get("gzip_local_all")), "--append cannot be used with -z or -Z")
    refuse(get("append") and get("preserve_posix"), "--append cannot be used with -P")
    refuse(get("gzip_local") and get("gzip_local_all"), "-z cannot be used with -Z, which compresses every file")
    refuse(get("append_mode") and not get("append"), "--append-mode needs --append")
    refuse(get("no_clobber") and get("if_generation_match"), "-n cannot be used with --if-generation-match")


def check_name(destination: Location, text: str, sources: Iterable[str]) -> None:
    """Refuse, or warn of, a new destination with a part such as `..`, which only a disk would resolve."""
    if not isinstance(cloud := destination.backend, Cloud):
        return
    path = cloud.store.parse(destination.name)
    ending, part = _mistyped_ending(path.key, sources), _unresolved_part(path.key)
    if (ending or part) and not _is_in_use(cloud, path):
        complaint = f"{text!r} has {ending or part}, which a bucket keeps as part of the name"
        refuse(ending, f"{complaint}. Leave it out, or if you mean it, create the name with cp -T")
        output.say(f"warning: {complaint}")


def check_room(job: Job, *, from_disk: bool) -> None:
    """Refuse metadata that leaves no room for our own keys, which would otherwise fail file by file."""
    write, appends, own = job.write, job.append, {}
    if from_disk and job.keeps_attributes:
        now = time.time_ns()
        own = preserving.as_metadata(Attributes(now, now, 0, 0, 0) if job.preserve_posix else Attributes(now))
    if appends or write.if_generation_match is not None:
        base = SMALLEST_GENERATION if appends else write.if_generation_match or 0
        own = commits.recorded(own, base, commits.new_id())
    size = metadata_size(own | write.fields.get("metadata", {}))
    if size > MAX_METADATA_BYTES:
        raise ValueError(
            f"custom metadata holds at most {MAX_METADATA_BYTES:,} bytes, and --metadata has {size:,} "
            f"with the keys that this command adds ({', '.join(own)})"
        )


def _unresolved_part(key: str) -> str | None:
    """A part that a disk would drop. It gets only a warning, as scripts that join paths rely on such names."""
    parts = key.removesuffix("/").split("/") if key else []
    if dots := next((part for part in parts if part in (".", "..")), None):
        return f"a {dots!r} part"
    return "a doubled slash" if "" in parts else None


def _mistyped_ending(key: str, sources: Iterable[str]) -> str | None:
    """An ending that is legal but that nobody means, unless it comes from the name of a source."""
    if (last := key.removesuffix("/").rpartition("/")[2]) in (".", ".."):
        return f"{last!r} as its last part"
    stray = key[-1:].isspace() or key.endswith(("\\", "\ufeff")) or (key.endswith('"') and key.count('"') == 1)
    return f"{key[-1]!r} at its end" if stray and not any(name.endswith(key[-1]) for name in sources) else None


def _is_in_use(cloud: Cloud, path: ObjectPath) -> bool:
    try:
        block_on(cloud.look(path.name))
    except (FileNotFoundError, PermissionError):
        return False
    return True
