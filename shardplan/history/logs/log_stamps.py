"""The timestamps and escape codes in a job log.

Buildkite's agent starts each line with `ESC _bk;t=MILLISECONDS BEL`. Its older form is `[2024-01-01T00:00:00Z] `.
"""

import re
from datetime import datetime

STAMP_OPENING = b"\x1b_bk;t="
STAMP = re.compile(rb"\x1b_bk;t=(\d{1,15})\x07")
STAMP_BYTES = 24  # The longest that STAMP matches, and one to spare.

OLD_STAMP_OPENING = b"\n[20"
_OLD_STAMP_TEXT = rb"\[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))\] "
OLD_STAMP = re.compile(rb"\n" + _OLD_STAMP_TEXT)

_ESCAPES = re.compile(rb"\x1b_[^\x07\n]{0,64}\x07|\x1b\[[0-9;?]{0,32}[A-Za-z]|\r|\A" + _OLD_STAMP_TEXT)
_FRACTION_BEFORE_ZONE = re.compile(r"(\.\d+|)(?=Z|[+-]\d\d:\d\d$)")


def plain(line: bytes) -> str:
    """The line without its stamps, colours and carriage returns."""
    return _ESCAPES.sub(b"", line).decode(errors="replace")


def has_timestamps(head: bytes) -> bool:
    return bool(STAMP.search(head) or OLD_STAMP.search(b"\n" + head))


def stamp_of(line: bytes) -> bytes | None:
    """The time at the line's start, as it is written."""
    found = STAMP.match(line) or OLD_STAMP.match(b"\n" + line)
    return found[1] if found else None


def epoch_seconds(stamp: bytes) -> float | None:
    """None for a date that does not exist."""
    if stamp.isdigit():
        return int(stamp) / 1000
    # Python 3.10 reads neither `Z` nor most lengths of fraction.
    whole, fraction, zone = _FRACTION_BEFORE_ZONE.split(stamp.decode(), maxsplit=1)
    try:
        moment = datetime.fromisoformat(whole + zone.replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.timestamp() + float(fraction or 0)
