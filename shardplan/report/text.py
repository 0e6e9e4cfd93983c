"""Users' text, made safe to show."""

import re

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    """One line, with terminal escapes and other control characters spelled out."""
    return _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def shortened(text: str, width: int) -> str:
    """Cut in the middle, since commands differ at both ends."""
    return text if len(text) <= width else text[: width // 3] + "..." + text[width // 3 + 3 - width :]
