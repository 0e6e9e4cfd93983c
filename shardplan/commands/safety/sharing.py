"""What would make shared work unsafe where guards are safe.

A shared step's tests change places between two set-up commands. A shard may take none of them.
"""

import re
from collections.abc import Iterator

from shardplan.commands import shell
from shardplan.commands.safety.advice import ONE_SHARD, add_to_settings
from shardplan.commands.safety.claim_variables import claim_variable_obstacles
from shardplan.commands.safety.follow_up import errexit_turned_off
from shardplan.commands.safety.order import may_be_needed
from shardplan.commands.safety.outputs import outputs_read_by
from shardplan.commands.safety.plugins import needs_tests, short_name
from shardplan.commands.safety.state import reads_the_last_run
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step

_OR_GUARDS = "or use `share: false`"
_GOES_ON_WITHOUT_THE_FILE = re.compile(r"\|\||\bif\b")


def sharing_obstacles(step: Step) -> Iterator[Obstacle]:
    yield from claim_variable_obstacles(step)
    yield from _status_of_the_last_test(step)
    for stretch in step.stretches:
        if len(stretch) > 1:
            yield from _tests_that_prepare(step, stretch)
            yield from _files_read_before_they_are_written(stretch)
            yield from _tests_that_need_their_place(stretch)
    yield from _what_needs_a_test_to_have_run(step)


def _is_in_background(test: Command) -> bool:
    return "&" in test.text and shell.ends_in_background(test.text)


def _status_of_the_last_test(step: Step) -> Iterator[Obstacle]:
    ends_with_tests = bool(step.tests) and step.tests[-1] is step.commands[-1]
    if ends_with_tests and len(step.stretches[-1]) > 1 and (off := errexit_turned_off(step)):
        why = "leaves the job with the status of its last test, and sharing changes which test that is"
        yield Obstacle(off.line, f"`{off.text}` {why}; put `set -e` before the last test, {_OR_GUARDS}")


def _tests_that_prepare(step: Step, stretch: list[Command]) -> Iterator[Obstacle]:
    """A test may prepare the machine, if each test that it could overtake does the same for itself."""
    done_by_all_earlier = stretch[0].effects.prepares
    for at, test in enumerate(stretch):
        prepares = test.effects.prepares
        new = [what for what in prepares - done_by_all_earlier if may_be_needed(what, stretch[:at])]
        if new and not matches(test.text, [*step.settings.tests, *step.settings.inside]):
            what = min(new).partition(", in ")[0]
            why = f"changes the machine, with `{what}`, and sharing may run it before the tests above it"
            advice = add_to_settings(step, test.text, ONE_SHARD)
            yield Obstacle(test.line, f"`{test.text}` {why}. List that part apart. If that does no harm: {advice}")
        done_by_all_earlier &= prepares


def _files_read_before_they_are_written(stretch: list[Command]) -> Iterator[Obstacle]:
    writer_of: dict[str, Command] = {}
    for test in reversed(stretch):
        for path in outputs_read_by(test, writer_of):
            if path not in test.effects.outputs:
                why = f"uses {path}, and sharing may run `{writer_of[path].text}`, which writes it, first"
                yield Obstacle(test.line, f"`{test.text}` {why}. Join the two with `&&`, {_OR_GUARDS}")
        writer_of |= dict.fromkeys(sorted(test.effects.outputs), test)


def _tests_that_need_their_place(stretch: list[Command]) -> Iterator[Obstacle]:
    follows_a_foreground_test = False
    for test in stretch:
        if reads_the_last_run(test):
            why = "depends on the run before it, and sharing may put another test there"
            yield Obstacle(test.line, f"`{test.text}` {why}; take that option away, {_OR_GUARDS}")
        if not _is_in_background(test):
            follows_a_foreground_test = True
        elif follows_a_foreground_test:
            why = "goes on in the background, and sharing may start it before the tests above it have ended"
            yield Obstacle(test.line, f"`{test.text}` {why}; run it in the foreground, {_OR_GUARDS}")


def _what_needs_a_test_to_have_run(step: Step) -> Iterator[Obstacle]:
    """With guards each shard has a test. A shard that comes late to shared work finds none left."""
    for plugin in filter(needs_tests, step.plugins):
        if str(plugin.options.get("missing-error")) != "0":
            why = f"the {short_name(plugin)} plugin fails a job with no report, and a late shard may find no test left"
            yield Obstacle(step.line_of("plugins"), f"{why}; give it `missing-error: 0`")
    written: set[str] = set()
    for command in step.commands:
        if command.role == "test":
            written |= command.effects.outputs
        elif command.role == "setup" and not _GOES_ON_WITHOUT_THE_FILE.search(command.text):
            for path in outputs_read_by(command, sorted(written)):
                why = f"uses {path}, which a shard that finds no test left never writes"
                yield Obstacle(command.line, f"`{command.text}` {why}; let it go on without the file, {_OR_GUARDS}")
