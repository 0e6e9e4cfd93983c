"""Shows or saves what rewriting came to."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from shardplan.dialects.reading.passwords import lines_with_a_password
from shardplan.emit.rewrite import Rewrite
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.model.store_url import without_passwords


def save(rewrites: Sequence[Rewrite]) -> list[Path]:
    """Returns the files written. Until its step follows, a new plan fails that step's jobs, and loses no test."""
    for result in rewrites:
        if result.changed and result.before.path.read_bytes() != result.before.text.encode():
            hint = "Nothing was written. Run the command again."
            raise InputError("was edited while it was being planned", place=result.before.path, hint=hint)
    written: list[Path] = []
    for result in rewrites:
        texts = {path: text for path, text in result.plan_files.items() if text is not None}
        if result.changed:
            texts[result.before.path] = result.after.text
        for path, text in texts.items():
            write_atomically(path, text)
            written.append(path)
        for path in result.plan_files.keys() - texts.keys():
            path.unlink(missing_ok=True)
    return written


def unified_diff(result: Rewrite) -> str:
    """As `git apply` takes it, unless it has had to hide a password."""
    diff = _diff(result.before.path, result.before.text, result.after.text)
    for path, text in result.plan_files.items():
        present = path.read_bytes().decode(errors="replace") if path.is_file() else None
        diff += _diff(path, present, text)
    return without_passwords(diff) if lines_with_a_password(result.before) else diff


def _diff(path: Path, before: str | None, after: str | None) -> str:
    """None stands for a file that does not exist."""
    old_name = "/dev/null" if before is None else f"a/{path}"
    new_name = "/dev/null" if after is None else f"b/{path}"
    return "".join(difflib.unified_diff(_lines(before or ""), _lines(after or ""), old_name, new_name))


def _lines(text: str) -> list[str]:
    """To git, only a line feed ends a line."""
    *whole, rest = text.split("\n")
    lines = [line + "\n" for line in whole]
    if rest:
        lines.append(rest + "\n\\ No newline at end of file\n")
    return lines
