"""Every reason why a step cannot be sharded safely, in the order that they are given. docs/safety.md explains them.

A rule is a function that yields a step's obstacles of one kind. To add one, list it here.
"""

from collections.abc import Collection, Iterator

from shardplan.commands import follow_up, hooks, index, order, plugins, reports, sessions
from shardplan.commands.advice import AFTER, EVERY_SHARD, INSIDE, ONE_SHARD, about, add_to_settings
from shardplan.commands.reader import is_named_like_a_test
from shardplan.commands.selection import has_pytest_inside
from shardplan.config import matches
from shardplan.model import INDEX, Command, Obstacle, Step


def obstacles_of(step: Step, cut: Collection[Command] = ()) -> Iterator[Obstacle]:
    """All that stands in the way of more than one shard, with these commands cut across shards."""
    yield from _to_planning(step, only_to_restore=False)
    yield from _to_sharding(step, cut)


def obstacle_to_planning(step: Step, *, only_to_restore: bool = False) -> Obstacle | None:
    """The first that keeps us from knowing the step's units."""
    return next(_to_planning(step, only_to_restore=only_to_restore), None)


def obstacle_to_sharding(step: Step, cut: Collection[Command]) -> Obstacle | None:
    """The first that makes it unsafe to part them."""
    return next(_to_sharding(step, cut), None)


def _to_planning(step: Step, *, only_to_restore: bool) -> Iterator[Obstacle]:
    if step.needs_index and not (only_to_restore and step.jobs):
        yield from _jobs_that_get_no_index(step)
    yield from index.unknown_count(step)
    yield from filter(None, (step.limits.unreadable, step.limits.unseen, step.limits.ambiguous))
    # Taking our own guards off needs no roles.
    if not (only_to_restore and step.is_generated):
        yield from _roles_in_doubt(step)


def _to_sharding(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """A matrix step is asked first, so that a remedy names a command as it is written."""
    if step.matrix and step.shares:
        why = "`share` would let one combination of its matrix claim another's tests"
        yield Obstacle(step.line_of("matrix"), f"{why}. Set steps.{step.key}.share to false, or pass --no-share")
    found = list(_by_the_rules(step, cut))
    yield from found
    lines = {obstacle.line for obstacle in found}
    for each in step.combinations:
        assert each.combination
        own_cut = [each.commands[step.commands.index(command)] for command in cut]
        for obstacle in _by_the_rules(each, own_cut):
            if obstacle.line not in lines:
                lines.add(obstacle.line)
                yield Obstacle(obstacle.line, f"with {each.combination.name}, {obstacle.why}")


def _by_the_rules(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    yield from index.pinned_in_env(step)
    yield from filter(None, [step.limits.no_guards])
    yield from plugins.lost_shard_variables(step)
    yield from plugins.publishers(step)
    yield from hooks.unsafe_hooks(step)
    yield from hooks.startup_files(step)
    if not step.needs_index:
        yield from index.readers_of_the_steps_name(step)

    yield from order.state_left_by_tests(step)
    yield from order.statuses_read_later(step)
    yield from order.tests_that_prepare(step)
    yield from order.commands_after_the_tests(step)
    yield from order.waits_for_some_tests(step)
    yield from order.tests_in_several_parts(step)
    yield from order.files_left_by_tests(step)

    yield from sessions.repeated_on_each_shard(step, cut)
    yield from sessions.cuts_of_whole_sessions(step, cut)
    yield from sessions.hooks_that_act_on_success(step)
    yield from reports.reports_of_one_name(step, cut)
    yield from follow_up.work_that_it_cannot_do(step, cut)

    if step.shares:
        yield from plugins.lost_claim_variables(step)
        yield from order.status_of_the_last_test(step)
        yield from order.tests_that_need_their_place(step)
        yield from plugins.needing_a_report(step)
        yield from order.set_up_that_needs_a_test(step)


def _jobs_that_get_no_index(step: Step) -> Iterator[Obstacle]:
    if obstacle := step.limits.cannot_be_parallel or step.limits.not_posix:
        yield Obstacle(obstacle.line, f"{obstacle.why}; `style: jobs` needs no index")


def _roles_in_doubt(step: Step) -> Iterator[Obstacle]:
    for command in step.commands:
        if any(index.shards_itself(*each) for each in step.in_each_combination(command)):
            advice = f"Remove that to plan its tests, or set steps.{step.key}.shards_itself to plan only the count"
            yield about(command, f"already shards by {INDEX}. {advice}")
        elif step.count > 1 and _may_shard_unseen(step, command):
            why = "has no guard in a parallel step, so it may pick its own tests"
            yield about(command, f"{why}. If it does not: {add_to_settings(step, command.text, ONE_SHARD)}")
        elif command.role == "unclear":
            advice = add_to_settings(step, command.text, *_fitting_roles(step, command))
            if command.effects.runs_tests or command.why.startswith(("could be", "may ", "writes ")):
                yield about(command, f"{command.why}. {advice}")
            else:
                yield about(command, f"could be a test or set-up. {advice}. It {command.why}")
        elif command.role == "setup" and command.guard and not matches(command.text, step.settings.setup):
            why = "is set-up behind a guard, so only some tests meet it"
            yield about(command, f"{why}. {add_to_settings(step, command.text, EVERY_SHARD)}")


def _may_shard_unseen(step: Step, command: Command) -> bool:
    """Whether it is an unguarded test whose runner may read the index unasked, for all that we can tell."""
    is_a_test = command.role == "test" or (command.role == "unclear" and is_named_like_a_test(command.text))
    if not is_a_test or command.guard or command.can_be_cut or command.foreign_flags or step.is_generated:
        return False
    return not command.calls and not matches(command.text, step.settings.tests)


def _fitting_roles(step: Step, command: Command) -> list[str]:
    if has_pytest_inside(command):
        return [ONE_SHARD] if command.changes_shell else [ONE_SHARD, INSIDE]
    if command.effects.runs_tests:
        return [ONE_SHARD]
    if command in order.after_the_last_test(step):
        return [ONE_SHARD, AFTER, EVERY_SHARD]
    return [ONE_SHARD, EVERY_SHARD]
