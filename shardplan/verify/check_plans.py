"""Checks what was written beside a step: do its frozen plan, claims, runtime and follow-up job still fit it?"""

from collections import defaultdict
from collections.abc import Iterator

from shardplan.commands import (
    checkout,
    dropped_by,
    drops,
    features_for,
    follow_up_work,
    hides_the_checkout,
    obstacle_to_planning,
    obstacle_to_sharding,
    pinned_claim_variables,
    worded,
)
from shardplan.config import may_part
from shardplan.model import STEP_KEY, STORE, Command, Split, Step, file_of, is_within_a_file
from shardplan.pipeline import has_the_steps_setup, runtime_problem
from shardplan.plan import safety_fields
from shardplan.quantities import plural
from shardplan.verify.results import Finding

# A plan is stale once this fraction of its files has come or gone. New files go by a hash, so the balance drifts.
_STALE_ABOVE = 0.1
_MOST_SHARDS_NAMED = 16


def faults_of_plan(step: Step) -> Iterator[Finding]:
    for entry in step.entries:
        if entry.loader and entry.loader.plan and hides_the_checkout(step):
            message = "it loads a checked-in plan, but its job has no full checkout"
            yield Finding(entry.line, "stale-plan", message, "Run `shardplan balance --write --inline`.")
    lacks_its_plan = False
    for command in step.commands:
        if command.split:
            yield from _faults_of_split(step, command, command.split)
        elif command.split_problem and not (lacks_its_plan and command.is_claimed):
            yield Finding(command.line, "stale-plan", command.split_problem)
            lacks_its_plan = True  # Every further claim would say the same.
    if step.follow_up and not has_the_steps_setup(step):
        yield Finding(step.follow_up.line, "stale-follow-up", "its follow-up job no longer has the step's set-up")
    elif step.follow_up and step.follow_up.stale:
        yield Finding(step.follow_up.line, "stale-follow-up", step.follow_up.stale)
    if step.shares_today:
        yield from _faults_of_claims(step)
        yield from _moved_tests(step)
        yield from _lost_claim_variables(step)


def _faults_of_split(step: Step, command: Command, split: Split) -> Iterator[Finding]:
    problem = (
        command.split_problem
        or _mismatch(step, command, split)
        or _mismatch_of_claim(command, split)
        or _drift(step, command, split)
    )
    if problem:
        yield Finding(command.line, "stale-plan", problem)
    if file := _parted_without_consent(step, command, split):
        fix = "Run `shardplan balance --write`, or list it under `split_within` if no test there relies on another."
        yield Finding(command.line, "stale-plan", f"its plan parts the tests of {file}, which must stay whole", fix)


def _mismatch(step: Step, command: Command, split: Split) -> str:
    planned = split.planned
    shards = list(command.guard.shards if command.guard else range(step.count))
    if split.count != step.count or shards != planned.shards:
        written = f"{shards[:_MOST_SHARDS_NAMED]} of {step.count}"
        return f"its plan is for shards {planned.shards} of {split.count}, not {written}"
    if not set(planned.units.values()) <= set(planned.shards):
        return "its plan gives tests to a shard that does not run the command"
    if planned.id != command.id:
        return f"its plan was made for `{planned.command}`"
    return ""


def _mismatch_of_claim(command: Command, split: Split) -> str:
    planned = split.planned
    if not command.guard or not command.is_claimed:
        return "its plan is for shards that share work" if planned.takers else ""
    if not planned.takers:
        return "its plan is not for shards that share work"
    if command.guard.marker != planned.id:
        return f"it claims {command.guard.marker}, but splits {planned.id}"
    if planned.plugin != bool(command.plan_reference):
        return f"its plan runs it {'with' if planned.plugin else 'without'} `shardplan_split`"
    if not set(planned.shards) <= set(planned.takers) <= set(range(split.count)):
        return f"its plan lets shards {planned.takers} take what shards {planned.shards} of {split.count} own"
    if sorted(planned.order) != sorted(planned.units):
        return "its plan does not claim each of its units once"
    for unit, owner in planned.units.items():
        if owner not in planned.only.get(unit, planned.takers):
            return "its plan keeps a unit from its owner"
    return ""


def _drift(step: Step, command: Command, split: Split) -> str:
    folder = command.folder
    if not split.planned.units or any(len(each.calls) != 1 for _, each in step.in_each_combination(command)):
        return ""
    if not all(checkout.is_visible(folder, call) for call in command.calls):
        return ""
    files = set(map(file_of, split.planned.units))
    gone = {file for file in files if not folder.locate(file).exists()}
    new = {file for call in command.calls for file in checkout.selected_files(folder, call)} - files
    # If all are missing, they were more likely recorded from another folder than deleted.
    if gone != files and len(gone | new) > _STALE_ABOVE * len(files):
        return f"{plural(len(new), 'file')} came and {len(gone)} went since its plan was made, so its balance is off"
    return ""


def _parted_without_consent(step: Step, command: Command, split: Split) -> str | None:
    """With no history, any file counts as long enough for a step that has agreed to parting long ones."""
    if step.inherits_commands:
        return None
    owners_of = defaultdict(set)
    for unit, owner in split.planned.units.items():
        if is_within_a_file(unit):
            owners_of[file_of(unit)].add(owner)
    is_agreed = step.parts_files_over_s is not None
    for file, owners in owners_of.items():
        is_parted = len(owners) > 1 or command.is_claimed
        if is_parted and not may_part(step.settings, command.folder, file, is_agreed=is_agreed):
            return file
    return None


def _faults_of_claims(step: Step) -> Iterator[Finding]:
    ids: set[str | None] = {test.id for test in step.tests}
    for command in step.commands:
        if not command.guard:
            continue
        if command.guard.damage:
            yield Finding(command.line, "broken-claim", f"`{command.text}` {command.guard.damage}")
        if command.is_claimed:
            ids.add(command.guard.marker)
        else:
            message = f"`{command.text}` has a guard among claims, so no record shows that it ran"
            yield Finding(command.line, "mixed-guards", message)
    whole_plan = next(
        (command.split.whole_plan for command in step.commands if command.is_claimed and command.split), ()
    )
    for planned in whole_plan:
        if planned.id not in ids:
            yield Finding(step.line, "stale-plan", f"its plan still holds `{planned.command}`, which no line claims")


def _moved_tests(step: Step) -> Iterator[Finding]:
    """Tests may change places, but not across set-up, and not within what a `together` rule makes one claim."""
    if test := _first_moved_across_setup(step):
        message = f"a set-up command now stands between `{test.text}` and tests that it was planned with"
        fix = "Put each test on its own side of that command, and run `shardplan balance --write`."
        yield Finding(test.line, "moved-test", message, fix)
    position = {test: at for at, test in enumerate(step.tests)}
    last_of: dict[str, Command] = {}
    for test in step.tests_as_written:
        claim = test.split.planned.claim if test.split else ""
        above = last_of.get(claim)
        if claim and above and position[above] > position[test]:
            yield Finding(
                test.line, "moved-test", f"`{test.text}` is kept together with `{above.text}`, and goes first"
            )
        last_of[claim] = test


def _first_moved_across_setup(step: Step) -> Command | None:
    """The plan numbers the sections of tests that have no set-up between them."""
    above = -1  # The highest number of a test above the latest set-up command.
    for section in step.stretches:
        numbers = [above]
        for test in sorted(section, key=step.tests_as_written.index):
            if test.split and test.split.planned.takers:
                if test.split.planned.stretch <= above:
                    return test
                numbers.append(test.split.planned.stretch)
        above = max(numbers)
    return None


def _lost_claim_variables(step: Step) -> Iterator[Finding]:
    for pinned in pinned_claim_variables(step):
        yield Finding(pinned.line, "pinned-index", pinned.why, "Remove that.")
    for container in step.containers:
        dropped = dropped_by(container) + ([STEP_KEY] if step.jobs and drops(container, STEP_KEY) else [])
        if STORE in dropped and STORE in step.env and container.passes_everything:
            dropped.remove(STORE)
        if dropped:
            message = f"the {container.short_name} plugin does not pass in {', '.join(dropped)}, which claims need"
            yield Finding(step.line_of("plugins"), "dropped-variables", message)


def changes_since_planning(step: Step) -> Iterator[Finding]:
    """Would `balance` still write the step as it stands, with today's checkout and this release?"""
    loaders = {entry.line: entry.loader for entry in step.entries if entry.loader}
    for line, loader in loaders.items():
        if problem := runtime_problem(step, loader):
            yield Finding(line, "stale-runtime", problem)
    cut = [test for test in step.tests if _is_cut(test)]
    if obstacle := obstacle_to_planning(step) or obstacle_to_sharding(step, cut):
        fix = (
            "Settle that with `shardplan init`, "
            if obstacle.answers
            else "Mend that and run `shardplan balance --write`, "
        )
        fix += "or take the shards off with `shardplan balance --shards 1 --write`."
        yield Finding(obstacle.line, "unsafe", f"it would not be sharded today: {worded(step, obstacle)}", fix)
        return
    work = follow_up_work(step, cut)
    for test in step.tests:
        if test.plan_reference and not loaders:
            yield Finding(test.line, "stale-runtime", f"`{test.text}` loads a pytest plugin of an older release")
        elif test in cut and test.plan_reference and not test.can_be_cut:
            why = "is cut, but is neither a plain call of pytest nor listed under `inside`"
            yield Finding(test.line, "unsafe", f"`{test.text}` {why}")
        elif any(loader.is_older for loader in loaders.values()):
            continue  # Its plan is written anew with its runtime.
        elif change := _change_of_command(step, test, is_combined=work is not None and test.id in work.combined):
            yield Finding(test.line, "stale-plan", f"`{test.text}` {change}")


def _is_cut(test: Command) -> bool:
    """Where shards share work, others may take parts of a command that one shard owns."""
    if test.split and test.split.planned.order:
        return True
    return test.guard is not None and len(test.guard.shards) > 1


def _change_of_command(step: Step, test: Command, *, is_combined: bool) -> str:
    if not test.split or not test.split.planned.plugin:
        return ""
    planned = test.split.planned
    if test.route.problem:
        return test.route.problem
    if is_combined and not planned.coverage:
        return "has come to need its coverage combined over the shards"
    for name, value in safety_fields(step, test, is_cut=_is_cut(test)).items():
        if getattr(planned, name) != value:
            return f"would now get another `{name}` in its plan"
    if missing := features_for(step, test, is_cut=_is_cut(test)) - set(planned.features):
        return f"has come to need the runtime's feature `{min(missing)}`"
    return ""
