"""What a step's commands allow, where its shards share work."""

from collections import Counter
from collections.abc import Sequence

from shardplan.commands import follow_up_work, launches_in, shell
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step, file_of
from shardplan.plan.packing.problem import Sharing
from shardplan.plan.step_plan import Unit
from shardplan.plan.written_claims import written_claims


def sharing_of(step: Step, units: Sequence[Unit], present: Sequence[int]) -> Sharing:
    """`present` is each unit's shard today. It is empty to plan from scratch."""
    stretch_of = {test: number for number, stretch in enumerate(step.stretches) for test in stretch}
    number_of = {command: number for number, command in enumerate(step.tests)}
    cut = {unit.command for unit in units if unit.part}
    return Sharing(
        command_of=[number_of[unit.command] for unit in units],
        stretch_of=[stretch_of[test] for test in step.tests],
        owners_only=frozenset(number_of[command] for command in _left_to_their_owners(step, units)),
        # Ranks work in step, so each must know its files from the start.
        static=frozenset(number_of[test] for test in cut if launches_in(test.effects)),
        file_of=[file_of(unit.part) for unit in units],
        today=written_claims(step, units, present),
    )


def obstacle_to_sharing(step: Step) -> Obstacle | None:
    if not step.shares or step.style != "jobs":
        return None
    why = "`share` needs one parallel step, but its style is `jobs`, where each job lists its own tests"
    return Obstacle(
        step.line, f"{why}. Pass --style guards or --no-share, or change `style` or `share` in the settings"
    )


def _left_to_their_owners(step: Step, units: Sequence[Unit]) -> list[Command]:
    unit_counts = Counter(unit.command for unit in units)
    cut = [command for command in step.tests if unit_counts[command] > 1]
    follow_up = follow_up_work(step, cut)
    found = []
    for command in step.tests:
        # The follow-up job expects coverage from each owner, and from no other shard.
        has_combined_coverage = follow_up is not None and command.id in follow_up.combined
        # The rest of a script runs on every shard that starts it.
        is_a_cut_script = unit_counts[command] > 1 and matches(command.text, step.settings.inside)
        # A shard is free again at once after it starts a background test, so it would take them all.
        is_in_background = "&" in command.text and shell.ends_in_background(command.text)
        if has_combined_coverage or is_a_cut_script or is_in_background:
            found.append(command)
    return found
