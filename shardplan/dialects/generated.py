"""Reads the pipeline that a generator uploads, in which the steps of its source files may have changed their form."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.dialects.reading.fields import explicit_key, label_of, mapping
from shardplan.dialects.reading.keys import Keys
from shardplan.dialects.reading.steps import PipelineFile, read_file
from shardplan.model.names import without_shard_number
from shardplan.model.step import Step
from shardplan.sharding.guards.writing import VALIDATOR_MESSAGE
from shardplan.yamltext import tree
from shardplan.yamltext.dump import dump

_NAME = Path("the generator's upload")


def read_upload(text: str) -> PipelineFile:
    return read_file(tree.parse(text, _NAME, allow_repeats=True), Settings(), Keys())


def marks_of(step: Step) -> list[str]:
    """What stays of a sharded step's text under any generator: its validator's words, and its test commands'."""
    marks = [f"{VALIDATOR_MESSAGE} {step.count} shards"]
    for command in step.tests:
        # A command that is cut may have been edited for the runtime, but it has its id beside it.
        marks.append(command.id if command.plan_reference else command.text)
    return list(map(_letters_and_digits, marks))


def text_to_find_marks_in(step: Step, upload: PipelineFile) -> str:
    """Every field of the step, since a generator may move its commands into a variable or a plugin's options."""
    return _letters_and_digits(_all_text(upload.sources[step.key].fields))


def _all_text(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    return " ".join(map(_all_text, value)) if isinstance(value, list) else str(value)


def _letters_and_digits(text: str) -> str:
    """A generator may change quotes, escapes and blanks."""
    return re.sub(r"\W+", "", text)


def commands_for_the_audit(step: Step) -> list[str]:
    """A job may only launch a container, and its log then lacks them. The loader is large, so `true` stands for it."""
    return ["true" if entry.loader else entry.text for entry in step.entries]


def step_with(key: str, count: int, commands: list[str], settings: Settings) -> Step:
    text = dump({"steps": [{"key": key, "parallelism": count, "commands": commands}]})
    return read_file(tree.parse(text, _NAME), settings, Keys()).steps[0]


def fingerprint(upload: PipelineFile) -> str:
    """It is the same for two uploads of the same steps, however each was sharded."""
    root = upload.document.root
    assert root
    names = list(_names(root.merged().get("steps", root).data()))
    return hashlib.sha256(json.dumps(names, default=str).encode()).hexdigest()[:16]


def _names(steps: list[Any]) -> Iterator[Any]:
    """A step that has no key and no label is known by all that it holds."""
    for step in steps:
        fields = mapping(step)
        if isinstance(fields.get("steps"), list):
            yield from _names(fields["steps"])
        else:
            yield explicit_key(fields) or without_shard_number(label_of(fields)) or step
