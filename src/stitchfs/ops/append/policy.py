"""How an append is made, and what the new generation keeps. No I/O."""

from datetime import UTC, datetime

from stitchfs.gcs.keyring import Keyring
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.ops.write import commits, destinations
from stitchfs.ops.write.temporaries import STANDARD_CLASSES, traps_temporaries
from stitchfs.options import AppendMode, WriteOptions
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath

# Below this, moving the object down and up again takes less time than compose's extra requests.
COMPOSE_FROM = 2 * 2**20
# A smaller object that is rewritten often leaves many generations to be billed. A tiny one's cost less than compose.
_COMPOSE_AFTER_REWRITING = 32 * 2**20
_TINY = 64 * 1024

_HINT_FROM = 32 * 2**20
_HINT_AFTER_REWRITING = 256 * 2**20


def might_compose(base: ObjectInfo, rewritten: int) -> bool:
    """What the object says, and the bytes that our appends to it have replaced. Only then is the bucket asked."""
    worth_it = base.size >= (_TINY if rewritten >= _COMPOSE_AFTER_REWRITING else COMPOSE_FROM)
    return worth_it and base.storage_class in STANDARD_CLASSES and "retentionExpirationTime" not in base.resource


def choose(
    base: ObjectInfo, rewritten: int, bucket: Json | None, may_use_temporaries: bool, *, keep_versions: bool
) -> AppendMode:
    """`auto`'s choice. `bucket` is `None` where the role cannot read it."""
    saves_storage = _has_soft_delete(bucket) and not keep_versions
    compose = might_compose(base, rewritten if saves_storage else 0)
    allowed = may_use_temporaries and not traps_temporaries(bucket or {})
    return AppendMode.COMPOSE if compose and allowed else AppendMode.REWRITE


def _has_soft_delete(bucket: Json | None) -> bool:
    """It is on by default."""
    return bucket is None or int(bucket.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0)) > 0


def hint(base: ObjectInfo, rewritten: int) -> str | None:
    """What to say about `rewrite`, once it has become slow or dear."""
    advice = f"{spelled('append_mode', 'auto')} would send only the new bytes"
    if base.size >= _HINT_FROM:
        return f"uploads all its {base.size >> 20} MiB again; {advice}"
    if rewritten >= _HINT_AFTER_REWRITING and base.size >= _TINY:
        return f"has replaced {rewritten >> 20} MiB, which soft delete (on by default) bills for a week; {advice}"
    return None


def destination(
    path: ObjectPath, options: WriteOptions, base: ObjectInfo | None, given: Json, keys: Keyring, commit: str
) -> Destination:
    """The generation after `base`, signed by `commit`, and allowed only while `base` is live and unchanged."""
    fields = (
        destinations.carried_over(base, given, datetime.now(UTC)) if base else destinations.new_fields(path, options)
    )
    generation = base.generation if base else 0
    fields["metadata"] = commits.recorded(fields.get("metadata", {}), generation, commit)
    metageneration = base.metageneration if base else None
    # Who loses the race to create gets 429 for as long as the queue is busy, and should join it, not back off.
    can_join = base is None and options.append_mode is AppendMode.GROUP
    key, acl = options.kms_key_name, options.acl
    to = Destination(path, fields, key, acl, generation, metageneration, appendable=True, busy_is_conflict=can_join)
    return destinations.inheriting(to, base, keys) if base else to
