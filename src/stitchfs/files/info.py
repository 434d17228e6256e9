"""Entries as fsspec's info dicts, with the keys that gcsfs gives."""

from datetime import datetime
from typing import Any

from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.options.writing import RESERVED_KEYS

Info = dict[str, Any]


def entry_name(entry: Entry, versions: bool = False) -> str:
    return f"{entry.name}#{entry.generation}" if versions and not isinstance(entry, Directory) else entry.name


def as_info(entry: Entry, versions: bool = False) -> Info:
    name = entry_name(entry, versions)
    if isinstance(entry, Directory):
        return {
            "name": name,
            "size": 0,
            "type": "directory",
            "bucket": entry.path.bucket,
            "storageClass": "DIRECTORY",
        }
    info = entry.public_fields()
    info["name"], info["size"], info["type"] = name, entry.size, "file"
    if "updated" in info:
        info["mtime"] = datetime.fromisoformat(info["updated"])
    if "timeCreated" in info:
        info["ctime"] = datetime.fromisoformat(info["timeCreated"])
    if metadata := info.pop("metadata", None):
        if users := {key: value for key, value in metadata.items() if key not in RESERVED_KEYS}:
            info["metadata"] = users
    return info
