"""Reads the script that a job ran back into the commands that its step had."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardplan import shell
from shardplan.config import StepSettings
from shardplan.dialects.commands import read_commands
from shardplan.model.step import Command, Entry, Step
from shardplan.yamltext.tree import Document, Node

_HEADER = re.compile(r'(?ms)^echo "\+\+\+ :test_tube: Command \(\d+/\d+\): [^"]*"$')
_GOES_ON = " || CI_OVERALL_STATUS=1"
_NOT_THE_COMMAND = re.compile(r"(?m)^(.*(ci_otel_|_CI_INFRA_OTEL_).*|exit \$+CI_OVERALL_STATUS)$\n?")


@dataclass(frozen=True)
class Script:
    entries: list[Entry]
    stops_at_failure: bool

    @property
    def commands(self) -> list[Command]:
        return [command for entry in self.entries for command in entry.commands]

    @property
    def count(self) -> int | None:
        """The number of shards that its validator accepts."""
        counts = [count for entry in self.entries if entry.validator for count in entry.validator.counts or ()]
        return counts[0] if counts else None


def script_of(step: Step) -> Script:
    # Whether vLLM's generator goes on after a failure depends on the build.
    return Script(step.entries, stops_at_failure=not step.vllm or step.parent is not None)


def read_script(text: str, count: int | None, settings: StepSettings, *, joined: bool = False) -> Script:
    """It has no entries if the text is not whole shell. `joined`: with ` && `, as in vLLM's AMD lane."""
    if joined:
        with suppress(shell.ShellSyntaxError):
            text = "\n".join(text[start:end] for start, end in shell.statements(text, ("\n", "&&")))
    _, *numbered = _HEADER.split(text)
    written = Node("scalar", 0, 0, 0, text, "|")
    if numbered:
        written = Node("list", 0, 0, 0, items=[Node("scalar", 0, 0, 0, _unwrapped(part)) for part in numbered])
    step = Step("", "", Document(Path(), "", "", None), written, {"parallelism": count}, settings, bool(numbered))
    read_commands(step, written)
    goes_on = _GOES_ON in text or re.search(r"(?m)^\s*set \+\w*e", text)
    return Script(step.entries, stops_at_failure=not goes_on)


def preview(command: str) -> str:
    """What vLLM's header shows of a command, with blanks left out since uploads change their number."""
    return re.sub(r"""[\s"'$\\]""", "", command.split("\n")[0])[:50]


def _unwrapped(part: str) -> str:
    text = _NOT_THE_COMMAND.sub("", part).strip()
    if not text.endswith(_GOES_ON):
        return text
    text = text.removesuffix(_GOES_ON)
    try:
        return (shell.unwrap(text, "(") or shell.unwrap(text, "{") or text).strip()
    except shell.ShellSyntaxError:
        return text[1:-1].strip()
