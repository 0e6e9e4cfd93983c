"""The variables by which a shared step's jobs find their store, and their own claims in it."""

from collections.abc import Iterator

from shardplan.commands import shell
from shardplan.commands.safety.plugins import (
    container_variables,
    containers_of,
    environment_keys,
    listed_variables,
    passes_everything,
    short_name,
)
from shardplan.model import JOB_IDENTITY, STORE, Obstacle, Plugin, Step


def dropped_by(container: Plugin) -> list[str]:
    """Those that the container does not get.

    `propagate-environment` passes what Buildkite gives the job, and nothing that an agent's hook sets. So the store,
    which may hold a password, is always passed by its name.
    """
    needed = [STORE] if passes_everything(container) else [*JOB_IDENTITY, STORE]
    listed = {item.partition("=")[0] for item in listed_variables(container)}
    return [name for name in needed if name not in listed]


def key_for_names(container: Plugin) -> str | None:
    """The option under which more names can be listed. A mapping cannot pass a variable by its name alone."""
    keys = [key for key in environment_keys(container) if not isinstance(container.options.get(key), dict)]
    present = [key for key in keys if key in container.options]
    return next(iter(present or keys), None)


def claim_variable_obstacles(step: Step) -> Iterator[Obstacle]:
    for pinned in pinned_claim_variables(step):
        yield Obstacle(pinned.line, f"{pinned.why}; remove that")
    for container in containers_of(step):
        if (dropped := dropped_by(container)) and not key_for_names(container):
            why = f"the {short_name(container)} plugin must pass {', '.join(dropped)} by name"
            yield Obstacle(step.line_of("plugins"), f"{why}; make its `environment` a list")


def pinned_claim_variables(step: Step) -> Iterator[Obstacle]:
    """With another job's identity, a job would skip tests for what an earlier build or attempt recorded."""
    why = "by which shared work tells builds and attempts apart"
    in_containers = container_variables(step)
    for name in JOB_IDENTITY:
        if name in step.env:
            yield Obstacle(step.line_of("env"), f"`env` sets {name}, {why}")
        if name in in_containers:
            yield Obstacle(step.line_of("plugins"), f"its plugin gives {name} a value, {why}")
    for command in step.commands:
        if command.role == "setup" and "BUILDKITE_" in command.text:
            for name in sorted(shell.variables_written(command.text) & set(JOB_IDENTITY)):
                yield Obstacle(command.line, f"a command sets {name}, {why}")
