"""Markdown in which users' text stays text, within the size that GitHub and Buildkite both take."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from shardplan.text import shortened, visible

MAX_BYTES = 60_000  # A GitHub comment holds 65,536 characters, and a Buildkite annotation 1 MiB.

# Longer text is cut, so that one huge command cannot use up the document.
_LONGEST_CODE = 400
_LONGEST_SENTENCE = 4 * _LONGEST_CODE

_BLANK_LINE = "\n\n"
_MARKUP = re.compile(
    r"""
      [\\`*\[\]&|~$@\#!]           # These are special wherever they stand.
    | [<>](?![ \d])                # This could be a tag or a quotation, unlike the sign in ">99%".
    | (?<![^\W_])_ | _(?![^\W_])   # An underscore at either end of a word marks emphasis.
    | :(?=[a-z+-][\w+-]*:|//)      # This would start an emoji, or make a link of an address.
    | (?<=www)\.                   # So would the dot after "www".
    """,
    re.VERBOSE,
)
_UNSAFE_IN_BACKTICKS = re.compile(r"[`|\\<>&]")


def text(value: object) -> str:
    """Plain text, with all that Markdown would act on written as character references."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", visible(value))


def code(value: object) -> str:
    shown = shortened(visible(value), _LONGEST_CODE)
    if shown.strip() and not _UNSAFE_IN_BACKTICKS.search(shown):
        return f"`{shown}`"
    return f"<code>{text(shown)}</code>"


def prose(sentence: str) -> str:
    """One of our sentences, which quotes users' text in backticks."""
    sentence = shortened(sentence, _LONGEST_SENTENCE)
    if sentence.count("`") % 2 or "``" in sentence:
        return text(sentence)  # The quoted text has backticks of its own, so its ends cannot be found.
    pieces = []
    for position, piece in enumerate(sentence.split("`")):
        is_quoted = position % 2 == 1
        pieces.append(code(piece) if is_quoted else text(piece))
    return "".join(pieces)


def link(name: str, url: str) -> str:
    if not url:
        return text(name)
    address = quote(url, safe=":/#?=%", errors="replace")
    return f"[{text(name)}]({address})"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def paragraphs(blocks: Iterable[str]) -> str:
    """Joins the blocks that are not empty."""
    return _BLANK_LINE.join(block for block in blocks if block)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: range = range(0)) -> str:
    """The cells are Markdown already. The columns in `figures` align right."""
    rule = ["--:" if column in figures else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def folded(summary: str, body: str) -> str:
    """A section that opens on a click. `summary` is HTML, so it may be built with `text` but not with `code`."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def fenced(body: str, language: str) -> str:
    """The fence is longer than any run of backticks in the body, so the body cannot close it."""
    longest_run = max(map(len, re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest_run + 1)
    lines = [visible(line.removesuffix("\r").expandtabs()) for line in body.rstrip("\n").split("\n")]
    return "\n".join([fence + language, *lines, fence])


def leading(items: Sequence[str], room: int) -> list[str]:
    """As many of the first items as fit in `room` bytes, with a blank line after each."""
    kept = []
    for item in items:
        room -= len(item.encode()) + len(_BLANK_LINE)
        if room < 0:
            break
        kept.append(item)
    return kept


def document(blocks: Sequence[str], left_out: str) -> str:
    """Joins the blocks. If that would be too long, the sentence `left_out` takes the place of the last ones."""
    wanted = [block for block in blocks if block]
    kept = leading(wanted, MAX_BYTES - len(left_out) - len(_BLANK_LINE))
    if len(kept) < len(wanted):
        kept.append(left_out)
    return paragraphs(kept).rstrip("\n")
