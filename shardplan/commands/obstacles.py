"""Every reason why a step cannot be sharded safely, in the order that they are given. docs/safety.md explains them.

A rule is a function that yields a step's obstacles of one kind. To add one, list it here.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shardplan.commands import follow_up, hooks, index, order, plugins, reports, sessions
from shardplan.commands.advice import about, citing
from shardplan.commands.reader import is_named_like_a_test
from shardplan.commands.selection import has_pytest_inside, pytest_calls
from shardplan.commands.texts import remembered
from shardplan.config import matches
from shardplan.model import INDEX, CodeLine, Command, Obstacle, Step

_WEIGHTIEST_FIRST = ("publishes", "tests", "own logs", "service", "unknown", "own job")


def obstacles_of(step: Step, cut: Collection[Command] = ()) -> Iterator[Obstacle]:
    """All that stands in the way of more than one shard, with these commands cut across shards."""
    yield from _to_planning(step, only_to_restore=False)
    yield from _to_sharding(step, cut)


def obstacle_to_planning(step: Step, *, only_to_restore: bool = False) -> Obstacle | None:
    """The first that keeps us from knowing the step's units."""
    return next(_to_planning(step, only_to_restore=only_to_restore), None)


def obstacle_to_sharding(step: Step, cut: Collection[Command]) -> Obstacle | None:
    """The first that makes it unsafe to part them."""
    return _first_to_sharding(step, tuple(cut))


@remembered
def _first_to_sharding(step: Step, cut: tuple[Command, ...]) -> Obstacle | None:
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
                yield replace(obstacle, why=f"with {each.combination.name}, {obstacle.why}")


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
            yield about(command, why, "tests", condition="If it does not")
        elif command.role == "unclear":
            yield citing(_unclear_role(step, command), step, what_it_runs(command))
        elif command.role == "setup" and command.guard and not matches(command.text, step.settings.setup):
            why = "is set-up behind a guard, so only some tests meet it"
            yield about(command, why, "setup")


def _may_shard_unseen(step: Step, command: Command) -> bool:
    """Whether it is an unguarded test whose runner may read the index unasked, for all that we can tell."""
    is_a_test = command.role == "test" or (command.role == "unclear" and is_named_like_a_test(command.text))
    if not is_a_test or command.guard or command.can_be_cut or command.foreign_flags or step.is_generated:
        return False
    return not command.calls and not matches(command.text, step.settings.tests)


def _unclear_role(step: Step, command: Command) -> Obstacle:
    doubt = about(command, command.why, *_fitting_roles(step, command))
    if has_pytest_inside(command) and command.effects.unknown_calls and not command.effects.after_its_tests:
        return replace(doubt, why=f"`{command.text}` runs pytest, and other things that could be tests or set-up")
    if command.effects.runs_tests or command.why.startswith(("could be", "may ", "writes ")):
        return doubt
    return replace(doubt, why=f"`{command.text}` could be a test or set-up", detail=f"It {command.why}")


def _fitting_roles(step: Step, command: Command) -> list[str]:
    if has_pytest_inside(command):
        return ["tests"] if command.changes_shell else ["tests", "inside"]
    if command.effects.reached_runner_calls:
        return ["tests"]
    if _is_past_all_runners(step, command):
        return ["tests", "after", "setup"]
    return ["tests", "setup"]


def _is_past_all_runners(step: Step, command: Command) -> bool:
    """The command that runs the tests may itself be in doubt."""
    runners = [at for at, other in enumerate(step.commands) if other.role == "test" or other.effects.runs_tests]
    return bool(runners) and step.commands.index(command) > runners[-1]


def what_it_runs(command: Command) -> list[CodeLine]:
    """The lines that bear on its role: its pytest, and then the calls that could not be seen into."""
    effects = command.effects
    unknown = sorted(effects.unknown_calls, key=lambda call: _WEIGHTIEST_FIRST.index(call.purpose))
    return [*(call.code for call in pytest_calls(command)), *effects.after_its_tests, *(call.code for call in unknown)]
