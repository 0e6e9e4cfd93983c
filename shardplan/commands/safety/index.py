"""Whether something in a step, other than a guard, reads the shard index."""

import re
import shlex
from pathlib import Path

from shardplan.commands import shell
from shardplan.commands.effects.scope import read_script
from shardplan.commands.runners import calls_in
from shardplan.commands.safety.hooks import hook_reading_the_index
from shardplan.model import COUNT, INDEX, Command, Step, file_of

_INDEX = re.compile(rf"{INDEX}(?!_COUNT)")
_IN_ARITHMETIC = re.compile(rf"(?<!\$)\(\([^)]*{_INDEX.pattern}")
_NAMES_AN_OUTPUT = re.compile(
    r"(--(junit-?xml|junit-prefix|cov-report|html|log-file|basetemp|report-log|json-report-file|alluredir|data-file)"
    r"|COVERAGE_FILE)(=|$)"
)
SHARDER = re.compile(r"\b(bktec|bktest|knapsack(_pro)?|shardplan (split|exec))\b")
# These reach the index without naming it: the agent's file of variables, a prefix of the name, and the shell's list.
_READS_IT_UNNAMED = re.compile(r"BUILDKITE_ENV(_JSON)?_FILE|\$\{!B|(\$\(|`)\s*(set|declare -p|readonly( -p)?)\s*[|)`]")


def picks_by_index(text: str) -> bool:
    """Naming a report or a log after the index picks no test."""
    if not _INDEX.search(text):
        return False
    if _compares_index(text):
        return True
    has_pipe = "|" in shell.operators(text)
    for call in shell.calls(text):
        program = call.words[0] if call.words else ""
        only_prints = program == "tee" or (program in ("echo", "printf") and not has_pipe)
        if _is_given_the_index(call) and not only_prints:
            return True
        if any("<" in given.operator and _INDEX.search(given.body or given.target) for given in call.redirections):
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


def conftest_reading_the_index(test: Command) -> Path | None:
    """A conftest.py that pytest would load for the test, and that names the index."""
    return next((path for path in conftests_of(test) if INDEX in (read_script(path) or "")), None)


def conftests_of(test: Command) -> list[Path]:
    """The places where pytest looks for a conftest.py as it starts."""
    folders = {test.folder.path, *test.folder.path.parents}
    for call in test.effects.runner_calls:
        for selection in calls_in(shlex.join(call.words)):
            for target in selection.targets or ("tests", "test"):
                path = (call.folder or test.folder).locate(file_of(target))
                folders |= {path, *path.parents}
    return sorted(folder / "conftest.py" for folder in folders)


def pinned_variables(step: Step) -> list[str]:
    return [name for name in (INDEX, COUNT) if name in step.env]


def _is_given_the_index(call: shell.Call) -> bool:
    previous = ""
    for word in (*call.assignments, *call.words):
        names_an_output = _NAMES_AN_OUTPUT.match(word) or _NAMES_AN_OUTPUT.fullmatch(previous)
        if _INDEX.search(word) and not names_an_output:
            return True
        previous = word
    return False


def _compares_index(text: str) -> bool:
    compared = [token.text for token in shell.tokens(text) if token.kind == "pattern"]
    for call in shell.calls(text):
        if call.words[:1] in (("test",), ("[",), ("[[",)):
            compared += call.words
    return any(map(_INDEX.search, compared)) or bool(_IN_ARITHMETIC.search(text))


def is_shown_to_repeat(step: Step, test: Command) -> bool:
    """Whether all that the test runs was read, and none of it picks tests by the index."""
    if test.foreign_flags or test.effects.doubt or shards_itself(step, test) or step.settings.shards_itself:
        return False
    if any(call.words[0] in ("npm", "yarn", "pnpm") for call in test.effects.runner_calls):
        return False
    return not hook_reading_the_index() and not conftest_reading_the_index(test)
