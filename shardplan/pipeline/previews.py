"""Previews: the labels that are all that vLLM's timings say of the command that ran.

A generator gives a line's first 80 characters, those and a digest of the line, or the whole line. A repeat has ` #2`.
"""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

from shardplan.model import INDEX, Command

LENGTH = 80

_LABEL = re.compile(r"(?s)(?P<shown>.*?)(?: \[(?P<digest>[0-9a-f]{12})\])?(?: #(?P<nth>\d{1,4}))?")
# Both are held against a preview that has lost its blanks.
_ID = re.compile(r"shardplan(?:id|run|repeat|_split|_skips)([0-9a-f]{8})")
_GUARD = re.compile(rf"if\[{INDEX}=\d+\];then")


def commands_named(preview: str, commands: Sequence[Command]) -> list[Command]:
    """Those whose line has this label, as their author wrote it or as any release sharded it."""
    label = _LABEL.fullmatch(preview)
    assert label
    alike = _starting_so(_comparable(label["shown"]), commands)
    if digest := label["digest"]:
        alike = [each for each in alike if hashlib.sha256(each.text.encode()).hexdigest().startswith(digest)] or alike
    if nth := label["nth"]:
        return [each for each in alike if each.nth == int(nth)] or _starting_so(_comparable(preview), commands)
    return alike


def _starting_so(shown: str, commands: Sequence[Command]) -> list[Command]:
    if found := _ID.search(shown):
        return [command for command in commands if command.id == found[1]]
    if guard := _GUARD.match(shown):
        return [command for command in commands if _may_follow_a_guard(shown[guard.end() :], command)]
    return [each for each in commands if shown in (_comparable(each.text[:LENGTH]), _comparable(each.text))]


def _may_follow_a_guard(shown: str, command: Command) -> bool:
    text = _comparable(command.text)
    return any(rest.startswith(shown) for rest in (f"{text};fi", f"{text}fi", f"({text});fi"))


@lru_cache(maxsize=4096)
def _comparable(text: str) -> str:
    """The generator takes quotes and `$` out of a preview, and a log may change its blanks."""
    return re.sub(r"""[\s"'$]""", "", text)
