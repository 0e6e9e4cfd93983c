"""Shows or saves what rewriting came to."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from shardplan.emit.rewrite import Rewrite
from shardplan.files import write_atomically


def save(rewrites: Sequence[Rewrite]) -> list[Path]:
    """Returns the files written. Until its step follows, a new plan fails that step's jobs, and loses no test."""
    written: list[Path] = []
    for result in rewrites:
        texts = {path: text for path, text in result.plan_files.items() if text is not None}
        texts |= {result.document.path: result.text} if result.changed else {}
        for path, text in texts.items():
            write_atomically(path, text)
        for path in result.plan_files.keys() - texts.keys():
            path.unlink(missing_ok=True)
        written += texts
    return written


def unified_diff(result: Rewrite) -> str:
    """As `git apply` takes it."""
    document = result.document
    changes = [_diff(document.path, document.bom + document.text, result.text)]
    for path, text in result.plan_files.items():
        changes.append(_diff(path, path.read_bytes().decode(errors="replace") if path.is_file() else None, text))
    return "".join(changes)


def _diff(path: Path, before: str | None, after: str | None) -> str:
    old, new = ([line + "\n" for line in (text or "").split("\n")] for text in (before, after))
    for lines in (old, new):
        last = lines.pop()
        lines += [last + "\\ No newline at end of file\n"] if last != "\n" else []
    old_name, new_name = "/dev/null" if before is None else f"a/{path}", "/dev/null" if after is None else f"b/{path}"
    return "".join(difflib.unified_diff(old, new, old_name, new_name))
