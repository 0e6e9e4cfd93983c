"""The rules on a step's Buildkite plugins, which run in every shard's job, and on what their containers get."""

import re
from collections.abc import Iterator
from typing import Any

from shardplan.commands import shell
from shardplan.commands.advice import answers
from shardplan.config import as_list, matches
from shardplan.model import COUNT, INDEX, JOB_IDENTITY, STORE, Obstacle, Plugin, Step

# These give a job its container, its secrets or its tools, or pass on its own results. Any other may publish.
_SERVE_ONE_JOB = frozenset(
    "docker docker-compose kubernetes docker-login ecr gcr artifacts cache test-collector secrets cluster-secrets "
    "vault-secrets vault-docker-login aws-ssm aws-sm aws-assume-role aws-assume-role-with-web-identity "
    "gcp-workload-identity-federation julia mise".split()
)


def publishers(step: Step) -> Iterator[Obstacle]:
    """Each shard would do again what a plugin does, unless it is known to serve its own job alone."""
    for plugin in step.plugins:
        if plugin.is_container and ("push" in plugin.options or is_listed(plugin, step.settings.after)):
            yield about_plugin(step, plugin, "both runs the tests and publishes; give the publishing a step of its own")
        elif not _serves_one_job(plugin) and not is_listed(plugin, step.settings.after + step.settings.setup):
            why = f"the plugin {plugin.name} may publish, or run tests, from each shard"
            settling = answers(plugin.name.partition("#")[0], "after", "setup")
            yield Obstacle(step.line_of("plugins"), why, answers=settling)


def lost_shard_variables(step: Step) -> Iterator[Obstacle]:
    """What keeps the job's own index and count from the step's container."""
    line = step.line_of("plugins")
    for name in sorted(container_variables(step).keys() & {INDEX, COUNT}):
        yield Obstacle(line, f"its plugin pins {name} in the container; take its value away there")
    for container in step.containers if step.needs_index else []:
        if lacks_the_index(step, container) and not key_for_names(container):
            why = f"drops the shard variables; make its `environment` a list, so that {INDEX} can be passed by name"
            yield about_plugin(step, container, why)


def lost_claim_variables(step: Step) -> Iterator[Obstacle]:
    """What keeps a shared step's jobs from finding their store, and their own claims in it."""
    for pinned in pinned_claim_variables(step):
        yield Obstacle(pinned.line, f"{pinned.why}; remove that")
    for container in step.containers:
        if (dropped := dropped_by(container)) and not key_for_names(container):
            why = f"must pass {', '.join(dropped)} by name"
            yield about_plugin(step, container, f"{why}; make its `environment` a list")


def needing_a_report(step: Step) -> Iterator[Obstacle]:
    """A shard that comes late to shared work runs no test, and so writes no report."""
    for plugin in step.plugins:
        if plugin.needs_tests and str(plugin.options.get("missing-error")) != "0":
            why = "fails a job with no report, and a late shard may find no test left"
            yield about_plugin(step, plugin, f"{why}; give it `missing-error: 0`")


def about_plugin(step: Step, plugin: Plugin, why: str) -> Obstacle:
    return Obstacle(step.line_of("plugins"), f"the {plugin.short_name} plugin {why}")


def is_listed(plugin: Plugin, patterns: list[str]) -> bool:
    """A setting may name a plugin with or without its version."""
    return matches(plugin.name, patterns) or matches(plugin.name.partition("#")[0], patterns)


def belongs_in_the_follow_up(step: Step, plugin: Plugin) -> bool:
    """Whether it may publish, or is listed under `after`."""
    return not _serves_one_job(plugin) or is_listed(plugin, step.settings.after)


def _serves_one_job(plugin: Plugin) -> bool:
    is_vendored = plugin.name.startswith((".", "/", "file:"))
    return plugin.short_name in _SERVE_ONE_JOB and "push" not in plugin.options and not is_vendored


def hides_the_checkout(step: Step) -> bool:
    """Whether the step says that its commands get no checkout, or a part. An image may hold a copy, of any age."""
    for plugin in step.plugins:
        if plugin.short_name in ("skip-checkout", "sparse-checkout"):
            return True
        if plugin.short_name == "docker" and not _mounts_the_checkout(plugin, by_default=True):
            return True
        checkout = plugin.options.get("checkout")
        if plugin.short_name == "kubernetes" and isinstance(checkout, dict) and _is_on(checkout.get("skip")):
            return True
    return not step.has_full_checkout


def may_hide_the_checkout(step: Step) -> bool:
    """The docker-compose plugin mounts no checkout unasked, but the service's own file or image may provide one."""
    for container in step.containers:
        if container.short_name == "docker-compose" and not _mounts_the_checkout(container, by_default=False):
            return True
    return False


def _mounts_the_checkout(container: Plugin, *, by_default: bool) -> bool:
    if _is_on(container.options.get("mount-checkout", by_default)):
        return True
    volumes = as_list(container.options.get("volumes") or [])
    return any(re.match(r"(\./?|\$+\{?PWD\}?):", str(volume)) for volume in volumes)


def _is_on(option: object) -> bool:
    return str(option).lower() in ("true", "on", "1")


def plugin_dropping_variables(step: Step) -> str | None:
    """The name of a container plugin that would not pass the shard variables in."""
    return next((container.short_name for container in step.containers if lacks_the_index(step, container)), None)


def lacks_the_index(step: Step, container: Plugin) -> bool:
    """A matrix step sets the index and count in its own lines."""
    is_passed = container.passes_everything or {INDEX, COUNT} <= set(_listed_variables(container))
    return not is_passed and not step.matrix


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


def dropped_by(container: Plugin) -> list[str]:
    """The variables that claims need and that the container does not get.

    `propagate-environment` passes what Buildkite gives the job, and nothing that an agent's hook sets. So the store,
    which may hold a password, is always passed by its name.
    """
    return [name for name in (*JOB_IDENTITY, STORE) if drops(container, name)]


def drops(container: Plugin, name: str) -> bool:
    if container.passes_everything and name != STORE:
        return False
    return all(item.partition("=")[0] != name for item in _listed_variables(container))


def key_for_names(container: Plugin) -> str | None:
    """The option under which more names can be listed. A mapping cannot pass a variable by its name alone."""
    keys = [key for key in _environment_keys(container) if not isinstance(container.options.get(key), dict)]
    present = [key for key in keys if key in container.options]
    return next(iter(present or keys), None)


def container_variables(step: Step) -> dict[str, str]:
    """The variables that the step's plugins give a value in its containers."""
    found = {}
    for container in step.containers:
        for item in _listed_variables(container):
            name, equals, value = item.partition("=")
            if equals:
                found[name] = value
    for plugin in step.plugins:
        if plugin.short_name == "kubernetes":
            found |= _pod_variables(plugin)
    return found


def _pod_variables(plugin: Plugin) -> dict[str, str]:
    found = {}
    for pod in _mappings([plugin.options.get("podSpec"), plugin.options.get("podSpecPatch")]):
        for container in _mappings(pod.get("containers")):
            for variable in _mappings(container.get("env")):
                found[str(variable.get("name"))] = str(variable.get("value", ""))
    return found


def _mappings(given: Any) -> list[dict[str, Any]]:
    return [item for item in as_list(given) if isinstance(item, dict)]


def _environment_keys(container: Plugin) -> tuple[str, ...]:
    return ("environment", "env") if container.short_name == "docker-compose" else ("environment",)


def _listed_variables(container: Plugin) -> list[str]:
    """Each is `NAME` or `NAME=value`. Only docker-compose also takes `env`, or a mapping."""
    listed = []
    for key in _environment_keys(container):
        given = container.options.get(key) or []
        if isinstance(given, dict):
            listed += [f"{name}={value}" for name, value in given.items()]
        else:
            listed += map(str, as_list(given))
    return listed
