"""All of a step's doubts at once, each with the answer that its evidence speaks for, if any.

A doubt often hides others, so answers are tried in memory, and the step is read again until nothing new comes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from shardplan.commands import shell
from shardplan.commands.advice import about, citing
from shardplan.commands.obstacles import obstacles_of, what_it_runs
from shardplan.commands.reader import is_named_like_a_test
from shardplan.commands.selection import has_pytest_inside
from shardplan.config import matches
from shardplan.model import Answer, Command, Obstacle, Step

_MOST_READINGS = 5


def doubts_of(
    step: Step, shards: int, cut: Collection[Command], with_answers: Callable[[Step, list[Answer]], Step]
) -> list[Obstacle]:
    """What keeps the step from having so many shards. `cut` are the commands that a plan is known to cut."""
    is_short_of_tests = sum(map(_runs_tests, step.commands)) < shards
    to_be_cut = {command.text for command in (step.commands if is_short_of_tests else cut)}
    vouched_for = {test.text for test in step.tests if test.can_be_cut}
    found: dict[str, Obstacle] = {}
    for _ in range(_MOST_READINGS):
        cut = [test for test in step.tests if test.text in to_be_cut and _may_be_cut(step, test)]
        doubts = [*obstacles_of(step, cut), *(_whole_scripts(step) if is_short_of_tests else [])]
        doubts += _against_cutting(step, [test for test in cut if test.text not in vouched_for])
        assumed: list[Answer] = []
        for doubt in doubts:
            if _subject(doubt) not in found:
                found[_subject(doubt)] = new = _with_proposal(step, doubt)
                # With no proposal, the last answer is the one that leaves the most to be sharded.
                assumed += [new.proposal] if new.proposal else new.answers[-1:]
        if not assumed:
            break
        to_be_cut |= {entry for setting, entry in assumed if setting == "inside"}
        step = with_answers(step, assumed)
    return [_unless_contradicted(doubt, found.values()) for doubt in found.values()]


def _subject(doubt: Obstacle) -> str:
    """A doubt may be worded anew once another is answered, but it is the same if the same entry settles it."""
    return doubt.answers[0].entry if doubt.answers else doubt.why


def _runs_tests(command: Command) -> bool:
    return command.role == "test" or (command.role == "unclear" and bool(command.effects.reached_runner_calls))


def _may_be_cut(step: Step, test: Command) -> bool:
    return test.can_be_cut and not matches(test.text, step.settings.never_split)


def _whole_scripts(step: Step) -> Iterator[Obstacle]:
    for test in step.tests:
        is_settled = matches(test.text, step.settings.tests + step.settings.never_split)
        if has_pytest_inside(test) and not (test.can_be_cut or test.changes_shell or is_settled):
            yield citing(about(test, "runs pytest within it", "inside"), step, what_it_runs(test))


def _against_cutting(step: Step, scripts: Iterable[Command]) -> Iterator[Obstacle]:
    """What speaks against `inside`, though a user who has given that answer is taken to have weighed it."""
    for script in scripts:
        for code, purpose in script.effects.unknown_calls:
            if purpose == "tests" and code not in script.effects.after_its_tests:
                why = f"runs `{code.text}`, which may be tests that every shard would repeat"
                yield citing(about(script, why), step, [code])
        for each, own in step.in_each_combination(script):
            if each.combination and not has_pytest_inside(own):
                yield about(script, f"is not seen to run pytest with {each.combination.name}")
                break
        # A shard that gets none of its tests does not run it.
        for later in step.tests[step.tests.index(script) + 1 :]:
            if missing := _preparations(script) - _preparations(later):
                yield about(script, f"runs `{min(missing)}`, which `{later.text}` may need on another shard")
                break


def _with_proposal(step: Step, doubt: Obstacle) -> Obstacle:
    """For a doubt about a command's role. One with a condition asks what no evidence can show."""
    if doubt.condition or not doubt.answers:
        return doubt
    command = next((command for command in step.commands if command.text == doubt.answers[0].entry), None)
    setting = _role_by_evidence(step, command) if command and not command.guard else None
    return replace(doubt, proposal=next((answer for answer in doubt.answers if answer.setting == setting), None))


def _role_by_evidence(step: Step, command: Command) -> str | None:
    effects = command.effects
    purposes = {call.purpose for call in effects.unknown_calls}
    at = step.commands.index(command)
    follows_a_test = any(map(_runs_tests, step.commands[:at]))
    later_tests = list(filter(_runs_tests, step.commands[at + 1 :]))
    if has_pytest_inside(command):
        return None if shell.ends_in_background(command.text) else "inside"
    if effects.reached_runner_calls or "tests" in purposes:
        return None
    if "publishes" in purposes:
        return "after" if follows_a_test and not later_tests else None
    if follows_a_test:
        # What is not known may publish, and what reads or writes a file may rely on the tests.
        is_known = purposes and "unknown" not in purposes and not effects.after_its_tests
        return "setup" if is_known and not (effects.reads_files or effects.writes_files) else None
    # A script that only uses the shell may still check things, and then every shard would repeat it.
    names = [file.name.rpartition("/")[2] for file in effects.files_read[:1]]
    return "setup" if later_tests and not any(map(is_named_like_a_test, names)) else None


def _preparations(command: Command) -> set[str]:
    effects = command.effects
    unknown = {call.code.text for call in effects.unknown_calls if call.purpose in ("service", "unknown")}
    return unknown | {what.partition(", in ")[0] for what in effects.prepares}


def _unless_contradicted(doubt: Obstacle, doubts: Iterable[Obstacle]) -> Obstacle:
    """`inside` is no proposal for a command that has another doubt which the evidence does not settle."""
    is_inside = doubt.proposal is not None and doubt.proposal.setting == "inside"
    if is_inside and any(other.line == doubt.line and not other.proposal for other in doubts):
        return replace(doubt, proposal=None)
    return doubt
