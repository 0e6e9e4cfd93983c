"""The reasons why a step cannot be sharded safely. docs/safety.md gives the rules behind them."""

from collections.abc import Collection, Iterator

from shardplan.commands.safety.advice import AFTER, EVERY_SHARD, INSIDE, ONE_SHARD, add_to_settings
from shardplan.commands.safety.follow_up import follow_up_obstacles
from shardplan.commands.safety.hooks import hook_obstacles, startup_file_obstacles
from shardplan.commands.safety.index import pinned_variables, shards_itself
from shardplan.commands.safety.inside import has_pytest_inside, inside_obstacles
from shardplan.commands.safety.named_jobs import named_job_obstacles
from shardplan.commands.safety.order import follows_the_tests, order_obstacles
from shardplan.commands.safety.outputs import output_obstacles
from shardplan.commands.safety.plugins import plugin_obstacles
from shardplan.commands.safety.reports import report_obstacles
from shardplan.commands.safety.roles import is_named_like_a_test
from shardplan.commands.safety.sessions import session_obstacles
from shardplan.commands.safety.sharing import sharing_obstacles
from shardplan.commands.safety.state import state_obstacles
from shardplan.config import matches
from shardplan.model import INDEX, Command, Obstacle, Step


def obstacle_to_planning(step: Step, *, only_to_restore: bool = False) -> Obstacle | None:
    """What keeps us from knowing the step's units. Taking our own guards off needs no roles."""
    needs_index = step.needs_index and not (only_to_restore and step.jobs)
    obstacle = next(_obstacles_to_reading(step, needs_index=needs_index), None)
    if obstacle or (only_to_restore and step.is_generated):
        return obstacle
    return next(_obstacles_to_roles(step), None)


def obstacle_to_sharding(step: Step, cut: Collection[Command]) -> Obstacle | None:
    """What would make more than one shard unsafe, with these commands cut across shards."""
    return next(_obstacles_to_sharding(step, cut), None)


def _obstacles_to_reading(step: Step, *, needs_index: bool) -> Iterator[Obstacle]:
    if needs_index and (obstacle := step.limits.cannot_be_parallel or step.limits.not_posix):
        yield Obstacle(obstacle.line, f"{obstacle.why}; `style: jobs` needs no index")
    if not step.count_is_known:
        yield Obstacle(step.line_of("parallelism"), "its `parallelism` is not a whole number")
    if step.limits.unreadable:
        yield step.limits.unreadable
    if step.limits.unseen:
        yield step.limits.unseen
    if step.limits.ambiguous:
        yield step.limits.ambiguous


def _obstacles_to_roles(step: Step) -> Iterator[Obstacle]:
    for command in step.commands:
        if shards_itself(step, command):
            advice = f"Remove that to plan its tests, or set steps.{step.key}.shards_itself to plan only the count"
            yield Obstacle(command.line, f"`{command.text}` already shards by {INDEX}. {advice}")
        elif step.count > 1 and may_shard_unseen(step, command):
            why = f"`{command.text}` has no guard in a parallel step, so it may pick its own tests"
            yield Obstacle(command.line, f"{why}. If it does not: {add_to_settings(step, command.text, ONE_SHARD)}")
        elif command.role == "unclear":
            yield Obstacle(command.line, _why_unclear(step, command))
        elif command.role == "setup" and command.guard and not matches(command.text, step.settings.setup):
            why = f"`{command.text}` is set-up behind a guard, so only some tests meet it"
            yield Obstacle(command.line, f"{why}. {add_to_settings(step, command.text, EVERY_SHARD)}")


def may_shard_unseen(step: Step, command: Command) -> bool:
    """Whether it is an unguarded test whose runner may read the index unasked, for all that we can tell."""
    is_a_test = command.role == "test" or (command.role == "unclear" and is_named_like_a_test(command.text))
    if not is_a_test or command.guard or command.can_be_cut or command.foreign_flags or step.is_generated:
        return False
    return not command.calls and not matches(command.text, step.settings.tests)


def _why_unclear(step: Step, command: Command) -> str:
    advice = add_to_settings(step, command.text, *_fitting_roles(step, command))
    if command.effects.runs_tests or command.why.startswith(("could be", "may ", "writes ")):
        return f"`{command.text}` {command.why}. {advice}"
    return f"`{command.text}` could be a test or set-up. {advice}. It {command.why}"


def _fitting_roles(step: Step, command: Command) -> list[str]:
    if command.effects.runs_tests or has_pytest_inside(command):
        return [ONE_SHARD, INSIDE] if has_pytest_inside(command) and not command.changes_shell else [ONE_SHARD]
    if command in follows_the_tests(step):
        return [ONE_SHARD, AFTER, EVERY_SHARD]
    return [ONE_SHARD, EVERY_SHARD]


def _obstacles_to_sharding(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    if pinned := pinned_variables(step):
        yield Obstacle(step.line_of("env"), f"`env` pins {pinned[0]}; remove it there")
    yield from plugin_obstacles(step)
    yield from hook_obstacles(step)
    yield from startup_file_obstacles(step)
    yield from named_job_obstacles(step)
    yield from state_obstacles(step)
    yield from order_obstacles(step)
    yield from output_obstacles(step)
    yield from inside_obstacles(step, cut)
    yield from session_obstacles(step, cut)
    yield from report_obstacles(step, cut)
    yield from follow_up_obstacles(step, cut)
    if step.shares:
        yield from sharing_obstacles(step)
