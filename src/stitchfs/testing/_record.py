"""The logs of requests and of notifications."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True)
class Record:
    """One request. It is logged on arrival; `status` is 0 until it is handled, and stays 0 if it never is."""

    op: str
    method: str
    bucket: str
    name: str
    query: dict[str, str]
    headers: Mapping[str, str] = field(repr=False)  # in any letter case
    status: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    fault: str | None = None  # the kind of the fault that hit it
    client_port: int = 0  # tells connections apart


class Notification(NamedTuple):
    """A change that a bucket would announce on Pub/Sub."""

    event: str  # OBJECT_FINALIZE, OBJECT_DELETE, OBJECT_ARCHIVE or OBJECT_METADATA_UPDATE
    bucket: str
    name: str
    generation: int
