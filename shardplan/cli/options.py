"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shardplan.cli.parsed import DURATION, SHARE, Parsed
from shardplan.config import MAX_SHARDS, STORE_PATH
from shardplan.history import Exclusion

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

COUNT = click.IntRange(1, MAX_SHARDS)
PATH = click.Path(path_type=Path)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    """One decorator that does the same as these, written one above the other."""

    def apply(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


step_option = click.option("--step", "steps", multiple=True, metavar="KEY", help="Only this step. Repeatable.")
settings_option = click.option("--settings", type=PATH, help="Settings file.  [default: .buildkite/shardplan.yml]")
timings_option = click.option(
    "--timings", type=PATH, multiple=True, help="A store or any importable file. Repeatable.  [default: timing_data]"
)
store_option = click.option("--timings", "store", type=PATH, default=STORE_PATH, show_default=True, help="The store.")
exclude_option = click.option(
    "--exclude",
    type=Parsed("rule", Exclusion.parse),
    multiple=True,
    help="Leave out builds: build=N, build=N..M, branch=GLOB or env.NAME=VALUE. Repeatable.",
)
fleet_option = click.option("--fleet", type=PATH, help="A fleet file: the queues, their agents and their GPUs.")
max_gpus_option = click.option("--max-gpus", type=click.IntRange(1), help="Most GPUs that the build may hold at once.")
interpolation_option = click.option(
    "--no-interpolation", is_flag=True, help="The pipeline is uploaded with --no-interpolation, so it takes $, not $$."
)
strictness_options = stacked(
    click.option("--confidence", type=SHARE, help="Chance that all shards meet the budget.  [default: 0.9]"),
    click.option("--margin", type=SHARE, help="Share of the budget kept free on a slow set-up.  [default: 5%]"),
)
gate_options = stacked(
    click.option("--budget", type=DURATION, help="Wall time for each step, such as 20m."),
    strictness_options,
    click.option("--max-shards", type=COUNT, help="Most shards for a step.  [default: 16]"),
    click.option("--shards", type=COUNT, help="Use this many shards. 1 restores the plain step."),
)
# Each of these reaches the command under the name of a field of `Workspace`.
planning_options = stacked(
    click.argument("pipelines", nargs=-1, type=PATH, metavar="[PIPELINE]..."),
    step_option,
    gate_options,
    timings_option,
    exclude_option,
    click.option("--take-over", is_flag=True, help="Opt steps out of vLLM's automatic_shard when writing them."),
    click.option(
        "--style",
        type=click.Choice(["guards", "jobs"]),
        help="One parallel step, or a named step for each shard.  [default: as the step is, or guards]",
    ),
    click.option(
        "--share/--no-share",
        default=None,
        help="Let a free shard claim the next unit as the build runs.  [default: as the step is, or no]",
    ),
    click.option("--fresh", is_flag=True, help="Ignore the present assignment."),
    interpolation_option,
    settings_option,
)
