"""A step's Buildkite plugins, which run in every shard's job."""

import re
from collections.abc import Iterator
from typing import Any

from shardplan.commands.safety.advice import AFTER, EVERY_SHARD, add_to_settings
from shardplan.config import as_list, matches
from shardplan.model import COUNT, INDEX, Obstacle, Plugin, Step

# These give a job its container, its secrets or its tools, or pass on its own results. Any other may publish.
_SERVE_ONE_JOB = frozenset(
    "docker docker-compose kubernetes docker-login ecr gcr artifacts cache test-collector secrets cluster-secrets "
    "vault-secrets vault-docker-login aws-ssm aws-sm aws-assume-role aws-assume-role-with-web-identity "
    "gcp-workload-identity-federation julia mise".split()
)


def short_name(plugin: Plugin) -> str:
    """`docker` for `docker#v5`, and for its full URL."""
    repository = plugin.name.partition("#")[0].rstrip("/").rpartition("/")[2]
    return re.sub(r"(-buildkite-plugin)?(\.git)?$", "", repository)


def serves_one_job(plugin: Plugin) -> bool:
    is_vendored = plugin.name.startswith((".", "/", "file:"))
    return short_name(plugin) in _SERVE_ONE_JOB and "push" not in plugin.options and not is_vendored


def needs_tests(plugin: Plugin) -> bool:
    """Whether it fails a job that has no test report."""
    return short_name(plugin) == "test-collector"


def is_listed(plugin: Plugin, patterns: list[str]) -> bool:
    """A setting may name a plugin with or without its version."""
    return matches(plugin.name, patterns) or matches(plugin.name.partition("#")[0], patterns)


def plugins_for_after(step: Step) -> list[Plugin]:
    return [plugin for plugin in step.plugins if is_listed(plugin, step.settings.after)]


def containers_of(step: Step) -> list[Plugin]:
    """The plugins that run the step's commands in a container."""
    return list(filter(is_container, step.plugins))


def is_container(plugin: Plugin) -> bool:
    """A Kubernetes pod is none, since the agent runs within it, and gives the commands the job's whole environment."""
    name = short_name(plugin)
    return name == "docker" or (name == "docker-compose" and "run" in plugin.options)


def is_named_like_a_test_runner(plugin: Plugin) -> bool:
    return bool(re.search(r"(^|-)tests?$", short_name(plugin)))


def hides_the_checkout(step: Step) -> bool:
    """Whether the step says that its commands get no checkout, or a part. An image may hold a copy, of any age."""
    for plugin in step.plugins:
        if short_name(plugin) in ("skip-checkout", "sparse-checkout"):
            return True
        checkout = plugin.options.get("checkout")
        if short_name(plugin) == "kubernetes" and isinstance(checkout, dict) and _is_on(checkout.get("skip")):
            return True
        is_mounted = _is_on(plugin.options.get("mount-checkout", True)) or _mounts_it_by_hand(plugin)
        if short_name(plugin) == "docker" and not is_mounted:
            return True
    return not step.has_full_checkout


def may_hide_the_checkout(step: Step) -> bool:
    """The docker-compose plugin mounts no checkout unasked, but the service's own file or image may provide one."""
    for container in containers_of(step):
        is_mounted = _is_on(container.options.get("mount-checkout")) or _mounts_it_by_hand(container)
        if short_name(container) == "docker-compose" and not is_mounted:
            return True
    return False


def container_variables(step: Step) -> dict[str, str]:
    """The variables that the step's plugins give a value in its containers."""
    found = {}
    for container in containers_of(step):
        for item in listed_variables(container):
            name, equals, value = item.partition("=")
            if equals:
                found[name] = value
    for plugin in step.plugins:
        if short_name(plugin) == "kubernetes":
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


def environment_keys(container: Plugin) -> tuple[str, ...]:
    return ("environment", "env") if short_name(container) == "docker-compose" else ("environment",)


def listed_variables(container: Plugin) -> list[str]:
    """Each is `NAME` or `NAME=value`. Only docker-compose also takes `env`, or a mapping."""
    listed = []
    for key in environment_keys(container):
        given = container.options.get(key) or []
        if isinstance(given, dict):
            listed += [f"{name}={value}" for name, value in given.items()]
        else:
            listed += map(str, as_list(given))
    return listed


def _mounts_it_by_hand(container: Plugin) -> bool:
    volumes = as_list(container.options.get("volumes") or [])
    return any(re.match(r"(\./?|\$+\{?PWD\}?):", str(volume)) for volume in volumes)


def _is_on(option: object) -> bool:
    return str(option).lower() in ("true", "on", "1")


def passes_everything(container: Plugin) -> bool:
    return _is_on(container.options.get("propagate-environment"))


def plugin_dropping_variables(step: Step) -> str | None:
    """The name of a container plugin that would not pass the shard variables in."""
    for container in containers_of(step):
        if not passes_everything(container) and not {INDEX, COUNT} <= set(listed_variables(container)):
            return short_name(container)
    return None


def plugin_obstacles(step: Step) -> Iterator[Obstacle]:
    if step.limits.no_guards:
        yield step.limits.no_guards
    yield from variable_obstacles(step)
    yield from publishing_obstacles(step)


def variable_obstacles(step: Step) -> Iterator[Obstacle]:
    """What keeps the job's own index and count from the step's container."""
    line = step.line_of("plugins")
    for name in sorted(container_variables(step).keys() & {INDEX, COUNT}):
        yield Obstacle(line, f"its plugin pins {name} in the container; take its value away there")
    if step.needs_index and (plugin := plugin_dropping_variables(step)):
        lines = f"`propagate-environment: true`, or `environment: [{INDEX}, {COUNT}]`"
        yield Obstacle(line, f"the {plugin} plugin drops the shard variables; give it {lines}")


def publishing_obstacles(step: Step) -> Iterator[Obstacle]:
    line = step.line_of("plugins")
    for plugin in step.plugins:
        if is_container(plugin) and ("push" in plugin.options or is_listed(plugin, step.settings.after)):
            why = "both runs the tests and publishes; give the publishing a step of its own"
            yield Obstacle(line, f"the {short_name(plugin)} plugin {why}")
        elif not serves_one_job(plugin) and not is_listed(plugin, step.settings.after + step.settings.setup):
            advice = add_to_settings(step, plugin.name.partition("#")[0], AFTER, EVERY_SHARD)
            yield Obstacle(line, f"the plugin {plugin.name} may publish, or run tests, from each shard. {advice}")


def belongs_in_the_follow_up(step: Step, plugin: Plugin) -> bool:
    return not serves_one_job(plugin) or is_listed(plugin, step.settings.after)
