"""Reads a job's commit and its day. Each function gives "" for what is not one, since no plan needs either."""

import re
from datetime import date, datetime, timezone

_COMMIT = re.compile(r"[0-9a-f]{4,64}")  # From git's shortest abbreviation to a whole SHA-256.
_ISO_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)(?:[T ](?P<time>\d\d:\d\d)(:\d\d(?:[.,]\d+)?)? ?(?P<zone>[+-]\d\d:?\d\d)?(?:Z|UTC)?)?"
)
_FIRST_YEAR = 2000  # An earlier one is a runner's way to say that it has no time, or a clock that was never set.


def commit_in(text: str) -> str:
    """Buildkite calls a build's commit `HEAD` until a job has checked it out, and that names none."""
    commit = text.strip().lower()
    return commit if _COMMIT.fullmatch(commit) else ""


def day_in(text: str) -> str:
    """The day of an ISO 8601 date or time."""
    found = _ISO_TIME.fullmatch(text.strip())
    if not found:
        return ""
    try:
        if found["zone"]:
            return day_of(datetime.strptime(f"{found['day']} {found['time']} {found['zone']}", "%Y-%m-%d %H:%M %z"))
        return _unless_too_early(date.fromisoformat(found["day"]))
    except ValueError:
        return ""


def day_of(moment: datetime | None) -> str:
    if moment is None:
        return ""
    if moment.tzinfo is None:
        return _unless_too_early(moment.date())
    return day_at(moment.timestamp())


def day_at(epoch_seconds: float | None) -> str:
    if epoch_seconds is None:
        return ""
    try:
        return _unless_too_early(datetime.fromtimestamp(epoch_seconds, timezone.utc).date())
    except (OverflowError, OSError, ValueError):
        return ""


def _unless_too_early(day: date) -> str:
    return day.isoformat() if day.year >= _FIRST_YEAR else ""
