"""What a command's text shows that it depends on: the shard index, or another command."""

import re

from shardplan import shell
from shardplan.model.command import Command
from shardplan.model.step import Step
from shardplan.model.variables import INDEX

_INDEX = re.compile(rf"{INDEX}(?!_COUNT)")
_NAMES_AN_OUTPUT = re.compile(
    r"(--(junit-?xml|junit-prefix|cov-report|html|log-file|basetemp|report-log|json-report-file|alluredir|data-file)"
    r"|COVERAGE_FILE)(=|$)"
)
_READS_THE_LAST_RUN = re.compile(r"\s--(lf|last-failed|sw|stepwise)\b")


def picks_by_index(text: str) -> bool:
    """Naming a report or a log after the index picks no test."""
    if not _INDEX.search(text):
        return False
    if _compares_index(text):
        return True
    for call in shell.calls(text):
        words = (*call.assignments, *call.words)
        only_prints = call.words[:1] == ("tee",) or (
            call.words[:1] in (("echo",), ("printf",)) and "|" not in shell.operators(text)
        )
        for before, word in zip(("", *words), words, strict=False):
            is_output = _NAMES_AN_OUTPUT.match(word) or _NAMES_AN_OUTPUT.fullmatch(before)
            if _INDEX.search(word) and not only_prints and not is_output:
                return True
    return any(
        _INDEX.search(token.text) for token in shell.tokens(text) if token.kind == "redirect" and "<" in token.text[:3]
    )


def has_unknown_guard(command: Command) -> bool:
    """It decides by the index, in a form that we cannot read."""
    return not command.guard and command.role != "setup" and _compares_index(command.text)


def variable_for_others(step: Step, command: Command) -> str | None:
    """A variable that the command sets and another reads, such as a flag that remembers a failure."""
    for call in shell.calls(command.text):
        assigned = call.assignments if not call.words else call.words[1:] if call.words[0] in ("export", "let") else ()
        for name in (re.split(r"\W", word)[0] for word in assigned):
            read = re.compile(rf"\$\{{?{name}\b")
            if name and any(other is not command and read.search(other.text) for other in step.commands):
                return name
    return None


def reads_the_last_run(command: Command) -> bool:
    return bool(_READS_THE_LAST_RUN.search(command.text)) and "||" not in command.text


def _compares_index(text: str) -> bool:
    tested = [
        word for call in shell.calls(text) if call.words[:1] in (("test",), ("[",), ("[[",)) for word in call.words
    ]
    tested += [token.text for token in shell.tokens(text) if token.kind == "pattern"]
    return any(map(_INDEX.search, tested)) or bool(re.search(rf"(?<!\$)\(\([^)]*{_INDEX.pattern}", text))
