"""What a transfer remembers so that a rerun can go on where it stopped."""

from collections.abc import Sequence
from typing import Any, Protocol


class Journal(Protocol):
    """Records of one transfer of one unchanged source. Whoever passes it in sees to that, and removes it."""

    @property
    def records(self) -> Sequence[dict[str, Any]]:
        """What earlier runs recorded, oldest first."""

    def record(self, **facts: Any) -> None:
        """Kept even if the process is killed straight afterwards."""
