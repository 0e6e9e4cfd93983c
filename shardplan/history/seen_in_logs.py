"""The commands that could not be read, but that a job's log shows to run tests."""

from collections.abc import Iterable

from shardplan.history.lanes import History
from shardplan.model import Command, Step, command_name

_FROM_A_LOG = ("log", "buildkite")


def tests_seen_in_logs(steps: Iterable[Step], history: History) -> dict[str, list[str]]:
    """The text of each such command, by step key."""
    found = {}
    for step in steps:
        candidates = [command for command in step.commands if _could_be_a_test(command)]
        if not candidates or not _sessions_have_one_owner(step):
            continue
        names: set[str] = set()
        for job in history.records_of(step).jobs:
            if job.source in _FROM_A_LOG and job.step:
                names.update(command_name(run.command) for run in job.runs if run.tests or run.skipped)
        if seen := [command.text for command in candidates if command_name(command.text) in names]:
            found[step.key] = seen
    return found


def _could_be_a_test(command: Command) -> bool:
    """What was read of it must show nothing that a guard would hide, and nothing that follows its tests."""
    effects = command.effects
    if command.role != "unclear" or not effects.doubt:
        return False
    return not (effects.changes_shell or effects.after_its_tests or effects.prepares or effects.writes_outside)


def _sessions_have_one_owner(step: Step) -> bool:
    """With no headers in the log, a session could be that of any command that does not name its own tests."""
    opaque = [command for command in step.commands if command.role != "setup" and not command.calls]
    return step.prints_headers or len(opaque) == 1
