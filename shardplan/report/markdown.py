"""Markdown in which users' text stays text, within the size that GitHub and Buildkite both take."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from shardplan.report.text import shortened, visible

MAX_BYTES = 60_000  # a GitHub comment holds 65,536 characters, and an annotation 1 MiB
_LONGEST_TEXT = 400
_ACTIVE = re.compile(r"[\\`*\[\]&|~$@#!]|[<>](?![ \d])|(?<![^\W_])_|_(?![^\W_])|:(?=[a-z+-][\w+-]*:|//)|(?<=www)\.")


def text(value: object) -> str:
    return _ACTIVE.sub(lambda found: f"&#{ord(found[0])};", visible(value))


def code(value: object) -> str:
    shown = shortened(visible(value), _LONGEST_TEXT)
    return f"`{shown}`" if shown.strip() and not re.search(r"[`|\\<>&]", shown) else f"<code>{text(shown)}</code>"


def prose(sentence: str) -> str:
    """One of our sentences, which quotes users' text in backticks."""
    parts = shortened(sentence, 4 * _LONGEST_TEXT).split("`")
    if len(parts) % 2 == 0 or not all(parts[1:-1]):
        return text("`".join(parts))
    return "".join(code(part) if at % 2 else text(part) for at, part in enumerate(parts))


def link(name: str, url: str) -> str:
    return f"[{text(name)}]({quote(url, safe=':/#?=%', errors='replace')})" if url else text(name)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: range = range(0)) -> str:
    """Cells are Markdown already. The columns in `figures` align right."""
    rule = ["--:" if column in figures else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def folded(summary: str, body: str) -> str:
    """`summary` is HTML, so it takes `text` but not `code`."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def fenced(body: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    lines = (visible(line.removesuffix("\r").expandtabs()) for line in body.rstrip("\n").split("\n"))
    return "\n".join([fence + language, *lines, fence])


def leading(items: Sequence[str], room: int) -> list[str]:
    """As many of the first as fit in so many bytes."""
    for count, item in enumerate(items):
        room -= len(item.encode()) + 2
        if room < 0:
            return list(items[:count])
    return list(items)


def document(blocks: Sequence[str], left_out: str) -> str:
    """Drops the last blocks where all would be too long, and says so."""
    kept = leading([block for block in blocks if block], MAX_BYTES - len(left_out) - 2)
    return "\n".join(f"{block}\n" for block in kept + [left_out] * (len(kept) < sum(map(bool, blocks)))).rstrip("\n")
