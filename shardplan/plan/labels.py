"""Says in a few words what a job runs."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from shardplan.model import Command, file_of
from shardplan.plan.step_plan import Unit
from shardplan.runtime.ownership import HASHED_PART

# Buildkite's list of jobs cuts off a long label, and the step's own words come first.
_MOST_NAMES = 3
_MOST_CHARACTERS = 60
# A label can hold emoji, variables, `%N` and `{{matrix}}`, and none of those can be spelled with the other characters.
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.-]+")


def what_it_runs(units: Sequence[Unit]) -> str:
    """The first few names, and how many more there are. The units are in the step's order."""
    names = list(dict.fromkeys(map(_name_of, units)))
    shown = [name[:_MOST_CHARACTERS].strip() for name in names[:_MOST_NAMES]]
    while len(shown) > 1 and len(", ".join(shown)) > _MOST_CHARACTERS:
        shown.pop()
    text = ", ".join(shown)
    if len(names) > len(shown):
        return f"{text} +{len(names) - len(shown)}"
    return text or "set-up only"


def _name_of(unit: Unit) -> str:
    if unit.part.startswith(HASHED_PART):
        return f"part of {_name_of_command(unit.command)}"
    return _last_part(file_of(unit.part)) if unit.part else _name_of_command(unit.command)


def _name_of_command(command: Command) -> str:
    targets = [target for call in command.calls for target in call.targets]
    if targets:
        return _last_part(file_of(targets[0]))
    words = [word for word in command.text.split() if "=" not in word and not word.startswith("-")]
    paths = [word for word in words if re.search(r"[/\\]\w|\.\w", word)]
    if paths:
        return _last_part(paths[0])
    return _plain(" ".join(words[:3]))


def _last_part(path: str) -> str:
    name = PurePosixPath(path.replace("\\", "/")).name
    return _plain(re.sub(r"\.(py|sh)$", "", name))


def _plain(text: str) -> str:
    return _NOT_PLAIN.sub(" ", text).strip(" .") or "tests"
