"""The reasons why a step cannot be sharded safely."""

import json
import re
from collections.abc import Iterator

from shardplan import shell
from shardplan.config import SETTINGS_PATH, matches
from shardplan.files import MIB
from shardplan.model.command import Command
from shardplan.model.step import Obstacle, Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.runners import calls_in
from shardplan.safety.dependence import picks_by_index, reads_the_last_run, variable_for_others
from shardplan.safety.roles import scripts_run
from shardplan.sharding.guards.reading import mentions_shard

_SELF_SHARDING = re.compile(r"\b(bktec|knapsack(_pro)?|shardplan split)\b")


def obstacle_to_planning(step: Step) -> Obstacle | None:
    """What keeps us from knowing the step's units."""
    return next(_planning_obstacles(step), None)


def obstacle_to_sharding(step: Step) -> Obstacle | None:
    """What would make more than one shard unsafe."""
    return next(_sharding_obstacles(step), None)


def pinned_variables(step: Step) -> list[str]:
    return [name for name in (INDEX, COUNT) if name in step.env]


def plugin_dropping_variables(step: Step) -> str | None:
    """The name of a container plugin that would not pass the shard variables in."""
    for plugin in step.plugins:
        name, options = plugin.name, plugin.options
        kind = re.search(r"(?:^|/)(docker(?:-compose)?)(?:-buildkite-plugin)?(?:\.git)?(?:#|$)", name)
        if not kind or (kind[1] == "docker-compose" and "run" not in options):
            continue
        listed = [options.get(key) for key in ("environment", "env")]
        passed = {str(item) for items in listed if isinstance(items, list) for item in items}
        if str(options.get("propagate-environment")).lower() != "true" and not {INDEX, COUNT} <= passed:
            return kind[1]
    return None


def shards_itself(step: Step, command: Command) -> bool:
    """Whether the command, or a script of the checkout that it runs, picks its tests by the index."""
    by_env = any(mentions_shard(str(value)) for name, value in step.env.items() if name != "COVERAGE_FILE")
    if by_env or _SELF_SHARDING.search(command.text) or picks_by_index(command.text):
        return True
    for script in scripts_run(command.text) if command.role != "setup" else ():
        try:
            with command.folder.locate(script).open("rb") as file:
                if INDEX.encode() in file.read(MIB):
                    return True
        except (OSError, ValueError):
            continue
    return False


def _planning_obstacles(step: Step) -> Iterator[Obstacle]:
    if step.cannot_be_parallel:
        yield step.cannot_be_parallel
    if not step.count_is_known:
        yield Obstacle(step.line_of("parallelism"), "its `parallelism` is not a whole number")
    if step.unreadable:
        yield step.unreadable
    for command in step.commands:
        if shards_itself(step, command):
            yield Obstacle(command.line, f"`{command.text}` already shards by {INDEX}; remove that to plan the step")
        elif command.role == "unclear":
            choices = "tests" if command.why.startswith("is a test") else "tests (one shard) or setup (every shard)"
            yield Obstacle(command.line, f"`{command.text}` {command.why}. {_setting(step, command, choices)}")
        elif command.role == "setup" and command.guard and not matches(command.text, step.settings.setup):
            why = f"`{command.text}` is set-up behind a guard, so only some tests meet it"
            yield Obstacle(command.line, f"{why}. {_setting(step, command, 'setup (every shard)')}")
        elif step.count > 1 and _may_shard_unseen(step, command):
            why = f"`{command.text}` has no guard in a parallel step, so it may pick its own tests"
            yield Obstacle(command.line, f"{why}. If it does not: {_setting(step, command, 'tests')}")


def _sharding_obstacles(step: Step) -> Iterator[Obstacle]:
    if pinned := pinned_variables(step):
        yield Obstacle(step.line_of("env"), f"`env` pins {pinned[0]}; remove it there")
    if plugin := plugin_dropping_variables(step):
        why = f"the {plugin} plugin drops the shard variables; give it `propagate-environment: true`"
        yield Obstacle(step.line_of("plugins"), why)
    for command in step.tests:
        if shell.ends_in_background(command.text) and len(shell.statements(command.text, ("\n", ";"))) > 1:
            yield Obstacle(command.line, f"`{command.text}` ends in a background job; list its parts apart")
        if name := variable_for_others(step, command) if command.changes_shell else None:
            why = f"sets {name} for another command, which a guard would hide; let it fail by itself instead"
            yield Obstacle(command.line, f"`{command.text}` {why}")
        if reads_the_last_run(command) and command is not step.tests[0]:
            yield Obstacle(command.line, f"`{command.text}` depends on the run before it; join the two with `||`")
        if step.joined and shell.is_sequence(command.text):
            why = "can hide a failure where a mirror joins commands with ` && `; list its parts apart"
            yield Obstacle(command.line, f"`{command.text}` {why}")


def _may_shard_unseen(step: Step, command: Command) -> bool:
    unguarded = command.role == "test" and not command.guard and not calls_in(command.text)
    return unguarded and not matches(command.text, step.settings.tests)


def _setting(step: Step, command: Command, choices: str) -> str:
    return f"In {SETTINGS_PATH}, add {json.dumps(command.text, ensure_ascii=False)} to steps.{step.key}.{choices}"
