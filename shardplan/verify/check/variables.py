"""Whether the index and count reach the step's shell as Buildkite sets them."""

import re
from collections.abc import Iterator

from shardplan.commands import pinned_variables, plugin_dropping_variables
from shardplan.model import INDEX, Step
from shardplan.verify.check.fault import Fault

_WITH_ONE_DOLLAR = re.compile(rf"(?<![$\\])(?:\$\$)*\$\{{?{INDEX}")
_WITH_TWO_DOLLARS = re.compile(rf"\$\$\{{?{INDEX}")


def faults(step: Step, dollar: str) -> Iterator[Fault]:
    for entry in step.entries:
        if dollar == "$$" and _WITH_ONE_DOLLAR.search(entry.text):
            yield Fault("single-dollar", entry.line, f"the upload replaces ${INDEX} with nothing", f"Write $${INDEX}.")
        elif dollar == "$" and _WITH_TWO_DOLLARS.search(entry.text):
            message = "with no interpolation, $$ is the shell's process id"
            yield Fault("double-dollar", entry.line, message, f"Write ${INDEX}.")
    for name in pinned_variables(step):
        holder = step.head if name in step.head.env else step
        message = f"`env` sets {name}, so every job is the same shard"
        yield Fault("pinned-index", holder.line_of("env"), message, "Remove it from `env`.")
    if any(INDEX in entry.text for entry in step.entries):
        yield from _dropped_variables(step)


def _dropped_variables(step: Step) -> Iterator[Fault]:
    if plugin := plugin_dropping_variables(step):
        message = f"the {plugin} plugin does not pass the shard variables in"
        yield Fault("dropped-variables", step.line_of("plugins"), message, "Give it `propagate-environment: true`.")
    if dropped := step.limits.drops_variables:
        yield Fault("dropped-variables", dropped.line, dropped.why, "Make it several steps instead.")
