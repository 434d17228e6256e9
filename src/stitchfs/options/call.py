"""The options of one call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stitchfs.options import table, writing
from stitchfs.options.checks import AppendMode
from stitchfs.options.filesystem import Options, ParallelUploads


@dataclass(frozen=True)
class WriteOptions:
    """The new object's fields, its precondition, and how it is sent."""

    append_mode: AppendMode
    parallel_uploads: ParallelUploads
    keep_versions: bool
    fields: Mapping[str, Any] = field(default_factory=dict)  # as the JSON API names them
    kms_key_name: str | None = None
    acl: str | None = None
    if_generation_match: int | None = None  # 0: only if the object does not exist
    if_metageneration_match: int | None = None  # ours, for updates in place
    raw: bool = False

    @property
    def changes_fields(self) -> bool:
        return bool(self.fields or self.kms_key_name or self.acl)

    @classmethod
    def parse(cls, defaults: Options, given: Mapping[str, Any]) -> WriteOptions:
        """Read the options that every write takes. The caller sees to any other names."""
        if not given:
            return cls(defaults.append_mode, defaults.parallel_uploads, defaults.keep_versions)
        checked = {name: table.checked(name, given[name]) for name in given.keys() & table.taken_by("append")}
        chosen = {name: value for name, value in checked.items() if value is not None}
        fixed = {name: chosen[name] for name in writing.FIXED_KEYS if name in chosen}
        fields = writing.fixed_fields({**chosen.get("fixed_key_metadata", {}), **fixed})
        fields["storageClass"] = chosen.get("storage_class")
        if "metadata" in chosen:
            fields["metadata"] = writing.custom_metadata(chosen["metadata"])
        return cls(
            append_mode=chosen.get("append_mode", defaults.append_mode),
            parallel_uploads=chosen.get("parallel_uploads", defaults.parallel_uploads),
            keep_versions=chosen.get("keep_versions", defaults.keep_versions),
            fields={name: value for name, value in fields.items() if value is not None},
            kms_key_name=chosen.get("kms_key_name"),
            acl=chosen.get("acl"),
            if_generation_match=chosen.get("if_generation_match"),
            raw=chosen.get("raw", False),
        )
