"""How an append is made, and what the new generation keeps. No I/O."""

from datetime import UTC, datetime

from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.write.temporaries import STANDARD_CLASSES, traps_temporaries
from stitchfs.options import AppendMode

MTIME_KEY = "goog-reserved-file-mtime"

# Below this, moving the object down and up again takes less time than compose's extra requests.
COMPOSE_FROM = 2 * 2**20


def might_compose(base: ObjectInfo) -> bool:
    """What the object alone says. Only then is the bucket worth asking about."""
    standard = base.storage_class in STANDARD_CLASSES
    return base.size >= COMPOSE_FROM and standard and "retentionExpirationTime" not in base.resource


def choose(base: ObjectInfo, bucket: Json | None, may_use_temporaries: bool) -> AppendMode:
    """`auto`'s choice. `bucket` is `None` where the role cannot read it."""
    compose = might_compose(base) and may_use_temporaries and not traps_temporaries(bucket or {})
    return AppendMode.COMPOSE if compose else AppendMode.REWRITE


def carried_over(base: ObjectInfo, given: Json, now: datetime) -> Json:
    """The old fields under any that the writer gave, with other tools' modification times refreshed."""
    moment = now.astimezone(UTC).isoformat().replace("+00:00", "Z")
    times = {MTIME_KEY: str(int(now.timestamp())), "mtime": moment, "gcsfuse_mtime": moment}
    metadata = {key: times.get(key, value) for key, value in base.metadata.items()}
    return {**base.settable_fields(), **given, "metadata": {**metadata, **given.get("metadata", {})}}
