"""How a doubt is worded, with its evidence and the settings that would settle it."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from shardplan.commands.texts import text_of
from shardplan.config import SETTINGS_PATH
from shardplan.model import Answer, CodeLine, Command, Obstacle, Step

MEANINGS = {
    "tests": "one shard",
    "setup": "every shard",
    "after": "once, when all shards have passed",
    "inside": "its pytest sessions are split",
}
_MOST_PLACES_NAMED = 3


def about(command: Command, why: str, *settings: str, condition: str = "") -> Obstacle:
    """`why` completes a sentence about the command. To list the command under one of the settings would settle it."""
    return Obstacle(command.line, f"`{command.text}` {why}", (), answers(command.text, *settings), condition)


def answers(entry: str, *settings: str) -> tuple[Answer, ...]:
    return tuple(Answer(setting, entry) for setting in settings)


def citing(obstacle: Obstacle, step: Step, evidence: Iterable[CodeLine]) -> Obstacle:
    """The doubt about a command, with the lines of its scripts, or of its own text, that show it."""
    cited: dict[str, CodeLine] = {}
    for code in evidence:
        if not code.file:
            placed = code._replace(file=str(step.path), line=obstacle.line + code.line - 1)
        else:
            placed = code._replace(text=_written_at(code) or code.text)
        cited.setdefault(placed.place, placed)
    return replace(obstacle, evidence=tuple(cited.values()))


def _written_at(code: CodeLine) -> str:
    """The file's own words, with the lines that continue them."""
    kept = []
    for line in text_of(Path(code.file)).split("\n")[code.line - 1 :]:
        kept += line.strip().removesuffix("\\").split()
        if not line.strip().endswith(("\\", "(", ",")):
            break
    return " ".join(kept)


def worded(step: Step, obstacle: Obstacle) -> str:
    """The doubt, where it shows, and the line to add. The step's own place is left to the caller."""
    text = obstacle.why
    if places := [code.place for code in obstacle.evidence if code.file != str(step.path)]:
        text += f" (see {', '.join(places[:_MOST_PLACES_NAMED])})"
    if not obstacle.answers:
        return text
    choices = []
    for setting, _ in obstacle.answers:
        choices.append(f"{setting} ({MEANINGS[setting]})" if setting in MEANINGS else setting)
    quoted = json.dumps(obstacle.answers[0].entry, ensure_ascii=False)
    advice = f"In {SETTINGS_PATH}, add {quoted} to steps.{step.key}.{' or '.join(choices)}"
    if obstacle.condition:
        advice = f"{obstacle.condition}: {advice}"
    return ". ".join(filter(None, (text, advice, obstacle.detail)))


def line_to_add(step: Step, name: str, entries: list[str]) -> str:
    listed = json.dumps(entries, ensure_ascii=False)
    if name in step.settings.own:
        return f"In {SETTINGS_PATH}, add `{listed[1:-1]}` to steps.{step.key}.{name}"
    return f"In {SETTINGS_PATH}, under steps.{step.key}, add `{name}: {listed}`"


def one_step(step: Step) -> str:
    """How to avoid named jobs. It ends a remedy."""
    if not step.matrix:
        return "or use `style: guards`"
    if step.matrix.most_shards < 2:
        return f"as it can only be named jobs: {step.matrix.why_no_more}"
    return f"or use `style: guards` with at most {step.matrix.most_shards} shards"
