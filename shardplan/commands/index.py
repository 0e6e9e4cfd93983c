"""What reads the names that tell a step's jobs apart: the shard index, and in named jobs the step's key and label."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from shardplan.commands import shell
from shardplan.commands.advice import one_step
from shardplan.commands.hooks import a_hook_reads_the_index, read_hooks, unless_vouched_for
from shardplan.commands.selection import selections_of
from shardplan.commands.tasks import PACKAGE_MANAGERS
from shardplan.commands.texts import text_of
from shardplan.model import COUNT, INDEX, Command, Obstacle, Step, file_of

THE_INDEX = re.compile(rf"{INDEX}(?!_COUNT)")
_IN_ARITHMETIC = re.compile(rf"(?<!\$)\(\([^)]*{THE_INDEX.pattern}")
_NAMES_AN_OUTPUT = re.compile(
    r"(--(junit-?xml|junit-prefix|cov-report|html|log-file|basetemp|report-log|json-report-file|alluredir|data-file)"
    r"|COVERAGE_FILE)(=|$)"
)
SHARDER = re.compile(r"\b(bktec|bktest|knapsack(_pro)?|shardplan (split|exec))\b")
# These reach the index without naming it: the agent's file of variables, a prefix of the name, and the shell's list.
_READS_IT_UNNAMED = re.compile(r"BUILDKITE_ENV(_JSON)?_FILE|\$\{!B|(\$\(|`)\s*(set|declare -p|readonly( -p)?)\s*[|)`]")
_STEPS_NAME = re.compile(r"BUILDKITE_(STEP_KEY|STEP_IDENTIFIER|LABEL)\b")


def unknown_count(step: Step) -> Iterator[Obstacle]:
    if not step.count_is_known:
        yield Obstacle(step.line_of("parallelism"), "its `parallelism` is not a whole number")


def pinned_in_env(step: Step) -> Iterator[Obstacle]:
    for name in pinned_variables(step):
        yield Obstacle(step.line_of("env"), f"`env` pins {name}; remove it there")


def readers_of_the_steps_name(step: Step) -> Iterator[Obstacle]:
    """Each named job has a key and a label of its own, so whatever picks tests by the step's would pick others."""
    readers = [(step.line_of("env"), "`env`", "\n".join(step.env.values()))]
    for command in step.commands:
        readers.append((command.line, f"`{command.text}`", "\n".join(command.texts)))
    for test in step.tests:
        readers += [(test.line, str(conftest), text_of(conftest)) for conftest in _conftests_of(test)]

    for line, what, text in readers:
        if name := _STEPS_NAME.search(text):
            why = f"{what} reads {name[0]}, which is another in each named job"
            yield Obstacle(line, f"{why}; give it a variable of your own, {one_step(step)}")
    for hook, effects in read_hooks():
        if name := _STEPS_NAME.search("\n".join(effects.sourced)):
            yield from unless_vouched_for(step, hook, f"reads {name[0]}, which is another in each named job")


def picks_by_index(text: str) -> bool:
    """Naming a report or a log after the index picks no test."""
    if not THE_INDEX.search(text):
        return False
    if _compares_index(text):
        return True
    has_pipe = "|" in shell.operators(text)
    for call in shell.calls(text):
        only_prints = call.program == "tee" or (call.program in ("echo", "printf") and not has_pipe)
        if _is_given_the_index(call) and not only_prints:
            return True
        for operator, target, body in call.redirections:
            if "<" in operator and THE_INDEX.search(body or target):
                return True
    return False


def has_unknown_guard(command: Command) -> bool:
    """Whether it decides by the index, in a form that we cannot read."""
    return not command.guard and command.role != "setup" and INDEX in command.text and _compares_index(command.text)


def shards_itself(step: Step, command: Command) -> bool:
    """Whether the command, or a script of the checkout that it runs, may pick its tests by the index."""
    if any(INDEX in value for name, value in step.env.items() if name != "COVERAGE_FILE"):
        return True
    if SHARDER.search(command.text) or _READS_IT_UNNAMED.search(command.text) or picks_by_index(command.text):
        return True
    # A script that is executed never gets the index from a generated step, so in set-up it does no harm.
    is_executed_setup = command.role == "setup" and not command.effects.sourced
    return bool(command.effects.reads_index) and not is_executed_setup


def is_shown_to_repeat(step: Step, test: Command) -> bool:
    """Whether all that the test runs was read, and none of it picks tests by the index."""
    if test.foreign_flags or test.effects.doubt or shards_itself(step, test) or step.settings.shards_itself:
        return False
    # These start whatever the project has configured, which may be a runner that shards by the index.
    if any(call.words[0] in PACKAGE_MANAGERS for call in test.effects.runner_calls):
        return False
    return not a_hook_reads_the_index() and not a_conftest_reads_the_index(test)


def a_conftest_reads_the_index(test: Command) -> bool:
    return any(INDEX in text_of(path) for path in _conftests_of(test))


def pinned_variables(step: Step) -> list[str]:
    return [name for name in (INDEX, COUNT) if name in step.env]


def _conftests_of(test: Command) -> list[Path]:
    """The places where pytest looks for a conftest.py as it starts."""
    folders = {test.folder.path, *test.folder.path.parents}
    for call in test.effects.runner_calls:
        for selection in selections_of(call):
            for target in selection.targets or ("tests", "test"):
                path = (call.folder or test.folder).locate(file_of(target))
                folders |= {path, *path.parents}
    return sorted(folder / "conftest.py" for folder in folders)


def _is_given_the_index(call: shell.Call) -> bool:
    for previous, word in pairwise(("", *call.assignments, *call.words)):
        names_an_output = _NAMES_AN_OUTPUT.match(word) or _NAMES_AN_OUTPUT.fullmatch(previous)
        if THE_INDEX.search(word) and not names_an_output:
            return True
    return False


def _compares_index(text: str) -> bool:
    compared = [token.text for token in shell.tokens(text) if token.kind == "pattern"]
    for call in shell.calls(text):
        if call.program in ("test", "[", "[["):
            compared += call.words
    return any(map(THE_INDEX.search, compared)) or bool(_IN_ARITHMETIC.search(text))
