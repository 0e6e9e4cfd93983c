"""What a command may need from those before it, which a shard of its own would not have."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from shardplan.commands import shell
from shardplan.commands.safety.advice import AFTER, EVERY_SHARD, ONE_SHARD, add_to_settings
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step


def order_obstacles(step: Step) -> Iterator[Obstacle]:
    yield from _tests_that_prepare(step)
    yield from _trailing_commands(step)
    yield from _waits(step)
    for test in step.tests:
        in_background = "&" in test.text and shell.ends_in_background(test.text)
        if in_background and len(shell.statements(test.text, ("\n", ";"))) > 1:
            yield Obstacle(test.line, f"`{test.text}` ends in a background job; list its parts apart")
        if step.joined and shell.is_sequence(test.text):
            why = "can hide a failure where a mirror joins commands with ` && `; list its parts apart"
            yield Obstacle(test.line, f"`{test.text}` {why}")


def follows_the_tests(step: Step) -> list[Command]:
    """The commands after the last test."""
    if not step.tests:
        return []
    return step.commands[step.commands.index(step.tests[-1]) + 1 :]


def _tests_that_prepare(step: Step) -> Iterator[Obstacle]:
    """A test may prepare the machine, if each test after it does the same for itself."""
    done_by_all_later: frozenset[str] | None = None
    later: list[Command] = []
    for test in reversed(step.tests):
        prepares = test.effects.prepares
        later.append(test)
        if done_by_all_later is None:
            done_by_all_later = prepares
            continue
        missed = [what for what in prepares - done_by_all_later if may_be_needed(what, later)]
        is_vouched_for = matches(test.text, step.settings.tests) or matches(test.text, step.settings.inside)
        if missed and not is_vouched_for and not (test.guard and test.guard.is_settled):
            what = min(missed).partition(", in ")[0]
            why = f"is a test that also prepares the machine, with `{what}`, which later tests may need"
            advice = add_to_settings(step, test.text, ONE_SHARD)
            yield Obstacle(test.line, f"`{test.text}` {why}. List that part apart. If they do not: {advice}")
        done_by_all_later &= prepares


def may_be_needed(preparation: str, tests: list[Command]) -> bool:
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


def _waits(step: Step) -> Iterator[Obstacle]:
    """A shard starts only some of the background tests, so it can only wait for all that it has."""
    if not any("&" in test.text and shell.ends_in_background(test.text) for test in step.tests):
        return
    for command in step.commands:
        for call in shell.calls(command.text):
            if call.words[:1] != ("wait",):
                continue
            if command.role == "after":
                why = "would leave the shards with the commands that run after them; put it before those"
                yield Obstacle(command.line, f"`{command.text}` {why}")
            elif any(word.startswith(("%", "-")) for word in call.words[1:]):
                why = "picks among background tests that each shard has only some of; run them in the foreground"
                yield Obstacle(command.line, f"`{command.text}` {why}")


def _trailing_commands(step: Step) -> Iterator[Obstacle]:
    trailing = follows_the_tests(step)
    for command in step.commands:
        if command.role == "after" and command not in trailing:
            why = "must wait for all the shards, but a test comes after it; move it to the end of the step"
            yield Obstacle(command.line, f"`{command.text}` {why}")
    for command in trailing:
        if command.role == "setup" and command.effects.writes_files and not matches(command.text, step.settings.setup):
            why = "writes a file once the tests have passed, which one shard cannot know"
            yield Obstacle(
                command.line, f"`{command.text}` {why}. {add_to_settings(step, command.text, AFTER, EVERY_SHARD)}"
            )
