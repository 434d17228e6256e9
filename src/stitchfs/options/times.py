"""Points in time, as users give them."""

from datetime import UTC, date, datetime, timedelta

from stitchfs.options import checks


def moment(name: str, value: object) -> datetime:
    """A time, its ISO 8601 text, or a `timedelta` before now. One without a zone is local, as in gcloud."""
    value = checks.plain(value)
    if isinstance(value, timedelta):
        return datetime.now(UTC) - timedelta(seconds=checks.seconds(name, value))
    if not isinstance(value, str | date):
        raise TypeError(f"{name} must be a datetime, ISO 8601 text or a timedelta; got {checks.shown(value)}")
    try:
        parsed = datetime.fromisoformat(str(value).strip().upper())
        return parsed if parsed.tzinfo else parsed.astimezone()
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"{name} must be a time such as 2025-03-01T14:30:00Z; got {checks.shown(value)}") from None
