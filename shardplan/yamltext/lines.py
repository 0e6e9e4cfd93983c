"""The line breaks that YAML 1.1 knows: LF, CR LF, CR, NEL, U+2028 and U+2029."""

import re

_UNUSUAL_BREAK = re.compile("\r(?!\n)|[\x85\u2028\u2029]")


def with_plain_breaks(text: str) -> str:
    """The text with LF for each break but CR LF. No offset moves, and every line then ends in LF."""
    return _UNUSUAL_BREAK.sub("\n", text)


def line_number(text: str, at: int) -> int:
    return with_plain_breaks(text).count("\n", 0, at) + 1


def commonest_break(text: str) -> str:
    """U+2028 and U+2029 never count: in a script, YAML hands them to the shell in place of a newline."""
    crlf = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf, "\x85": text.count("\x85")}
    return max(counts, key=lambda line_break: counts[line_break])
