"""A step's Buildkite plugins, which run in every shard's job."""

import re
from collections.abc import Iterator

from shardplan.config import as_list, matches
from shardplan.model.step import Obstacle, Plugin, Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.safety.advice import AFTER, EVERY_SHARD, add_to_settings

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


def is_listed(plugin: Plugin, patterns: list[str]) -> bool:
    """A setting may name a plugin with or without its version."""
    return matches(plugin.name, patterns) or matches(plugin.name.partition("#")[0], patterns)


def plugins_for_after(step: Step) -> list[Plugin]:
    return [plugin for plugin in step.plugins if is_listed(plugin, step.settings.after)]


def containers_of(step: Step) -> list[Plugin]:
    """The plugins that run the step's commands in a container."""
    found = []
    for plugin in step.plugins:
        name = short_name(plugin)
        if name == "docker" or (name == "docker-compose" and "run" in plugin.options):
            found.append(plugin)
    return found


def passes_everything(container: Plugin) -> bool:
    return str(container.options.get("propagate-environment")).lower() == "true"


def plugin_dropping_variables(step: Step) -> str | None:
    """The name of a container plugin that would not pass the shard variables in."""
    for container in containers_of(step):
        listed = [*as_list(container.options.get("environment")), *as_list(container.options.get("env"))]
        if not passes_everything(container) and not {INDEX, COUNT} <= set(map(str, listed)):
            return short_name(container)
    return None


def plugin_obstacles(step: Step) -> Iterator[Obstacle]:
    line = step.line_of("plugins")
    if name := plugin_dropping_variables(step):
        yield Obstacle(line, f"the {name} plugin drops the shard variables; give it `propagate-environment: true`")
    for plugin in step.plugins:
        is_container = plugin in containers_of(step)
        if is_container and ("push" in plugin.options or is_listed(plugin, step.settings.after)):
            why = "both runs the tests and publishes; give the publishing a step of its own"
            yield Obstacle(line, f"the {short_name(plugin)} plugin {why}")
        elif not serves_one_job(plugin) and not is_listed(plugin, step.settings.after + step.settings.setup):
            advice = add_to_settings(step, plugin.name.partition("#")[0], AFTER, EVERY_SHARD)
            yield Obstacle(line, f"the plugin {plugin.name} may publish, or run tests, from each shard. {advice}")
