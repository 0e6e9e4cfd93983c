"""The rules on what passes from one of a step's commands to another.

Only an exit status may leave a test, since on the other shards it leaves nothing at all. Where shards share work, the
tests between two set-up commands also change places, and a shard may take none of them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath

from shardplan.commands import shell
from shardplan.commands.advice import about
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step

_STATUS_VARIABLES = {"?": "$?", "PIPESTATUS": "PIPESTATUS", "!": "$!"}
_READS_THE_LAST_RUN = re.compile(r"\s--(lf|last-failed|sw|stepwise)\b")
# Most tests are one plain call, and this spares them a closer look.
_MAY_WRITE_A_VARIABLE = re.compile(r"[=(]|\b(for|select|read|mapfile|readarray|let|printf|getopts|unset)\b")
_GOES_ON_WITHOUT_THE_FILE = re.compile(r"\|\||\bif\b")
_OR_GUARDS = "or use `share: false`"


def state_left_by_tests(step: Step) -> Iterator[Obstacle]:
    for test in step.tests:
        # Parentheses show that its author meant it to keep its variables.
        if shell.unwrap(test.text, "(") is None and (name := variable_set_for_another(step, test)):
            why = f"sets {name} for another command, and the other shards would not see it"
            yield about(test, f"{why}; let it fail by itself instead")

        is_last = test is step.commands[-1]
        stays_isolated = step.needs_index and test.guard and test.guard.subshell
        if test.changes_shell and not is_last and not stays_isolated:
            why = "changes the shell's state for the commands after it"
            yield about(test, f"{why}; list that part apart, or put it all in ( )")
        if test.effects.ends_the_job and not is_last:
            yield about(test, "can end the job before the commands after it; let it go on")
        if test is not step.tests[0] and _reads_the_last_run(test):
            yield about(test, "depends on the run before it; join the two with `||`")


def statuses_read_later(step: Step) -> Iterator[Obstacle]:
    """Where one of two neighbours is skipped, the status is some other command's."""
    for before, command in pairwise(step.commands):
        if "test" in (before.role, command.role) and (name := _status_read_by(command)):
            why = f"reads {name} from the command before it"
            yield about(command, f"{why}; put the two in one list item, or on one line")


def tests_that_prepare(step: Step) -> Iterator[Obstacle]:
    """A test may prepare the machine, if each test after it does the same for itself."""
    for test, what in _preparing_for_those_before(step, step.tests[::-1]):
        if not (test.guard and test.guard.is_settled):
            why = f"is a test that also prepares the machine, with `{what}`, which later tests may need"
            yield about(test, f"{why}. List that part apart", "tests", condition="If they do not")


def commands_after_the_tests(step: Step) -> Iterator[Obstacle]:
    """A shard reaches them once its own tests have passed, while another's may fail."""
    trailing = after_the_last_test(step)
    for command in step.commands:
        if command.role == "after" and command not in trailing:
            why = "must wait for all the shards, but a test comes after it"
            yield about(command, f"{why}; move it to the end of the step")

    for command in trailing:
        if command.role == "setup" and command.effects.writes_files and not matches(command.text, step.settings.setup):
            why = "writes a file once the tests have passed, which one shard cannot know"
            yield about(command, why, "after", "setup")


def waits_for_some_tests(step: Step) -> Iterator[Obstacle]:
    """A shard starts only some of the background tests, so it can only wait for all that it has."""
    if not any(shell.ends_in_background(test.text) for test in step.tests):
        return
    for command in step.commands:
        for call in shell.calls(command.text):
            if call.program != "wait":
                continue
            if command.role == "after":
                why = "would leave the shards with the commands that run after them"
                yield about(command, f"{why}; put it before those")
            elif any(word.startswith(("%", "-")) for word in call.words[1:]):
                why = "picks among background tests that each shard has only some of"
                yield about(command, f"{why}; run them in the foreground")


def tests_in_several_parts(step: Step) -> Iterator[Obstacle]:
    """A guard keeps a test's parts together in a subshell under `-e`.

    A later `wait` cannot see into a subshell, and `-e` has no effect in a command that ` && ` follows.
    """
    for test in step.tests:
        if shell.ends_in_background(test.text) and len(shell.statements(test.text, ("\n", ";"))) > 1:
            yield about(test, "ends in a background job; list its parts apart")
        if step.joined and shell.is_sequence(test.text):
            yield about(test, "can hide a failure where a job joins its commands with ` && `; list its parts apart")


def files_left_by_tests(step: Step) -> Iterator[Obstacle]:
    """A file that a test writes is on that test's shard alone, so no later command may need it."""
    downloads = any(command.role == "after" and "artifact download" in command.text for command in step.commands)
    for command, path, writer in _files_from_tests_before(step.commands):
        # A script that both writes and reads the file, in its branches, may only ever read its own.
        may_be_its_own = path in command.effects.outputs
        if may_be_its_own and matches(command.text, step.settings.tests):
            continue
        if command.role == "setup" and matches(command.text, step.settings.setup):
            continue

        why = f"uses {path}, which `{writer.text}` writes in what may be another job"
        if command.role == "after":
            remedy = "Put it in `artifact_paths`, and start `after` with `buildkite-agent artifact download`"
            if not downloads:
                yield about(command, f"{why}. {remedy}")
        elif may_be_its_own:
            yield about(command, why, "tests", condition="If it reads only its own")
        else:
            yield about(command, f"{why}. Join the two with `&&`")


def status_of_the_last_test(step: Step) -> Iterator[Obstacle]:
    """Under `set +e`, a job's status is that of whichever test it ran last."""
    ends_with_two_tests = [command.role for command in step.commands[-2:]] == ["test", "test"]
    if ends_with_two_tests and (off := errexit_turned_off(step)):
        why = "leaves the job with the status of its last test, and sharing changes which test that is"
        yield about(off, f"{why}; put `set -e` before the last test, {_OR_GUARDS}")


def tests_that_need_their_place(step: Step) -> Iterator[Obstacle]:
    """Where shards share work, a test may overtake those above it, up to the last set-up command."""
    for tests in step.stretches:
        if len(tests) < 2:
            continue
        for test, what in _preparing_for_those_before(step, tests):
            why = f"changes the machine, with `{what}`, and sharing may run it before the tests above it"
            yield about(test, f"{why}. List that part apart", "tests", condition="If that does no harm")

        for test, path, writer in _files_from_tests_before(tests[::-1]):
            if path not in test.effects.outputs:
                why = f"uses {path}, and sharing may run `{writer.text}`, which writes it, first"
                yield about(test, f"{why}. Join the two with `&&`, {_OR_GUARDS}")

        follows_a_foreground_test = False
        for test in tests:
            if _reads_the_last_run(test):
                why = "depends on the run before it, and sharing may put another test there"
                yield about(test, f"{why}; take that option away, {_OR_GUARDS}")
            if not shell.ends_in_background(test.text):
                follows_a_foreground_test = True
            elif follows_a_foreground_test:
                why = "goes on in the background, and sharing may start it before the tests above it have ended"
                yield about(test, f"{why}; run it in the foreground, {_OR_GUARDS}")


def set_up_that_needs_a_test(step: Step) -> Iterator[Obstacle]:
    """With guards each shard has a test. A shard that comes late to shared work finds none left."""
    for command, path, _ in _files_from_tests_before(step.commands):
        if command.role == "setup" and not _GOES_ON_WITHOUT_THE_FILE.search(command.text):
            why = f"uses {path}, which a shard that finds no test left never writes"
            yield about(command, f"{why}; let it go on without the file, {_OR_GUARDS}")


def after_the_last_test(step: Step) -> list[Command]:
    if not step.tests:
        return []
    return step.commands[step.commands.index(step.tests[-1]) + 1 :]


def errexit_turned_off(step: Step) -> Command | None:
    """The `set +e` that still holds at the last test."""
    found = None
    for command in step.commands:
        if command in step.tests[-1:]:
            break
        if command.role == "setup" and command.effects.sets_errexit is not None:
            found = None if command.effects.sets_errexit else command
    return found


def _reads_the_last_run(test: Command) -> bool:
    """Whether it picks its tests by how a run outside it went, as `--last-failed` does."""
    return bool(_READS_THE_LAST_RUN.search(test.text)) and "||" not in test.text


def _status_read_by(command: Command) -> str | None:
    """The status of the command before it that the command reads, such as `$?`."""
    statements = shell.statements(command.text, ("\n", ";", "&&", "||", "&"))
    if "$" not in command.text or not statements:
        return None
    start, end = statements[0]
    first = command.text[start:end]
    if first.startswith("trap ") or shell.function_names(first):
        return None  # That code runs later.
    read = shell.variables_read(first)
    return next((shown for name, shown in _STATUS_VARIABLES.items() if name in read), None)


def _preparing_for_those_before(step: Step, tests: Sequence[Command]) -> Iterator[tuple[Command, str]]:
    """Each test that does to the machine what not all before it in the list do, unless a setting vouches for it."""
    done_by_all = tests[0].effects.prepares if tests else set()
    for at, test in enumerate(tests):
        new = [what for what in test.effects.prepares - done_by_all if _may_matter_to(what, tests[:at])]
        if new and not matches(test.text, step.settings.tests + step.settings.inside):
            yield test, min(new).partition(", in ")[0]
        done_by_all = done_by_all & test.effects.prepares


def _may_matter_to(preparation: str, tests: Iterable[Command]) -> bool:
    """An empty folder is of use only to a test that names it, and does not make it for itself."""
    program, *arguments = preparation.partition(", in ")[0].split() or [""]
    if program != "mkdir" or "$" in "".join(arguments):
        return True
    folders = [PurePosixPath(word).name for word in arguments if not word.startswith("-")]
    for test in tests:
        effects = test.effects
        named = " ".join((test.text, *effects.inputs, *effects.outputs, *effects.prepares))
        if preparation not in effects.prepares and any(folder in named for folder in folders):
            return True
    return False


def _files_from_tests_before(commands: Iterable[Command]) -> Iterator[tuple[Command, str, Command]]:
    """Each command that may read what a test before it in the list writes, with the file and that test."""
    writer_of: dict[str, Command] = {}
    for command in commands:
        inputs = command.effects.inputs
        globs = [name for name in inputs if "*" in name and name != "*"]
        for path, writer in writer_of.items():
            if path in inputs or any(fnmatchcase(path, glob) for glob in globs):
                yield command, path, writer
        if command.role == "test":
            writer_of |= dict.fromkeys(sorted(command.effects.outputs), command)


def variable_set_for_another(step: Step, command: Command) -> str | None:
    """A variable that the command writes and another reads, such as a count of failures."""
    written = set()
    if _MAY_WRITE_A_VARIABLE.search(command.text):
        written = shell.variables_written(command.text)
    for text in command.effects.sourced:
        with suppress(shell.ShellSyntaxError):
            written |= shell.variables_written(text, interpolated=False)
    if written_by := _written_by_functions(step):
        for call in shell.calls(command.text):
            written |= written_by.get(call.program, set())

    for name in sorted(written):
        for reader in _readers_of_variables(step).get(name, []):
            is_its_own_loop = re.match(rf"for\s+{name}\s+in\s+[^$;\n]*[;\n]", reader.text)
            if reader is not command and not is_its_own_loop:
                return name
    return None


# A step's commands are asked about one after another, so these two keep their answer for the last step.
@lru_cache(maxsize=1)
def _readers_of_variables(step: Step) -> dict[str, list[Command]]:
    readers: dict[str, list[Command]] = {}
    for command in step.commands:
        for text, interpolated in _run_in_the_steps_shell(command):
            with suppress(shell.ShellSyntaxError):
                for name in shell.variables_read(text, interpolated=interpolated):
                    readers.setdefault(name, []).append(command)
    return readers


@lru_cache(maxsize=1)
def _written_by_functions(step: Step) -> dict[str, set[str]]:
    written: dict[str, set[str]] = {}
    for command in step.commands:
        if command.changes_shell:
            for text, interpolated in _run_in_the_steps_shell(command):
                with suppress(shell.ShellSyntaxError):
                    written.update(_functions_in(text, interpolated=interpolated))
    return written


def _run_in_the_steps_shell(command: Command) -> Iterator[tuple[str, bool]]:
    """Each text, and whether an upload has interpolated it."""
    yield command.text, True
    for text in command.effects.sourced:
        yield text, False


def _functions_in(text: str, *, interpolated: bool) -> Iterator[tuple[str, set[str]]]:
    """Each with the variables that it sets for its caller."""
    for start, end in shell.statements(text):
        statement = text[start:end]
        for name in shell.function_names(statement):
            written = shell.variables_written(statement, interpolated=interpolated)
            for call in shell.calls(statement):
                if call.program == "local":
                    written -= {word.partition("=")[0] for word in call.words[1:]}
            yield name, written
