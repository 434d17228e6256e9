"""Uploads and rewrites that are under way."""

from dataclasses import dataclass, field
from typing import Any

from stitchfs.testing._content import Content
from stitchfs.testing._messages import ApiError, Json
from stitchfs.testing._model import Draft


@dataclass(eq=False)
class UploadSession:
    bucket: str
    draft: Draft
    conditions: dict[str, str]
    claims: list[tuple[str, Any]]
    may_overwrite: bool
    started: float
    total: int | None = None
    pieces: list[Content] = field(default_factory=list)
    size: int = 0
    outcome: Json | ApiError | None = None  # what every later request is told

    def end(self, outcome: Json | ApiError) -> None:
        self.outcome, self.pieces = outcome, []


@dataclass(eq=False)
class XmlUpload:
    bucket: str
    draft: Draft
    parts: dict[int, tuple[str, Content]] = field(default_factory=dict)  # ETag and bytes, by part number


@dataclass(eq=False)
class Rewrite:
    paths: tuple[str, str, str, str]
    generation: int
    started: float
    copied: int
    bytes_per_call: int | None
