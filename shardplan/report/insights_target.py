"""The answer to `--target`, in the words that every form shares."""

import re

from shardplan.config import SETTINGS_PATH
from shardplan.insights.analysis import Insights
from shardplan.insights.build import Outcome
from shardplan.insights.target import OutOfReach, Reached
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report.summary import show_number
from shardplan.report.text import visible

_PLAIN_KEY = re.compile(r"[a-z][a-z0-9_-]*")
_NOT_TEXT_IN_YAML = frozenset("y n yes no on off true false null".split())
_WHY_BUDGETS_ARE_HIGHER = "The finish is a typical build's, while a budget must also hold in a slow one."
_MOST_FLOORS_NAMED = 8  # More would not fit on the screen. The JSON has them all.


def figures(outcome: Outcome) -> str:
    words = f"{plural(outcome.jobs, 'job')} and {show_number(outcome.gpu_minutes)} GPU-minutes"
    if outcome.cost is None:
        return words
    return f"{words}, at a cost of {outcome.cost:,.2f}"


def target_verdict(insights: Insights) -> str:
    target = insights.target
    assert target
    wanted = show_budget(target.target_s)
    if isinstance(target, Reached):
        return f"{wanted} is within reach: {show_time(target.outcome.finish_s)}, with {figures(target.outcome)}."
    if not insights.today.finish_s:
        return f"Whether {wanted} is within reach is not known."
    if not insights.curve:
        return f"{wanted} is out of reach: no counts were found that stay within `--max-gpus`."
    return f"{wanted} is out of reach: the soonest finish is {show_time(insights.curve[-1].finish_s)}."


def target_lines(insights: Insights) -> list[str]:
    """What to do, or what is in the way."""
    target = insights.target
    if isinstance(target, OutOfReach):
        return _obstacles(target, insights)
    if not settings_yaml(target):
        return ["No setting needs to change."]
    return [f"Merge these into {SETTINGS_PATH}, then run `shardplan balance --write`.", _WHY_BUDGETS_ARE_HIGHER]


def settings_yaml(target: Reached | OutOfReach | None) -> str:
    if not isinstance(target, Reached) or not target.budgets:
        return ""
    counts = {plan.step.key: plan.count for plan in target.plans}
    lines = ["steps:"]
    for key, own in target.budgets.items():
        settings = f"budget: {_duration(own.budget_s)}"
        if own.max_shards:
            settings += f", max_shards: {own.max_shards}"
        lines.append(f"  {_yaml_key(key)}: {{{settings}}}  # {plural(counts[key], 'shard')}")
    return "\n".join(lines) + "\n"


def _obstacles(target: OutOfReach, insights: Insights) -> list[str]:
    if not insights.today.finish_s:
        return ["No step has a time."]
    if not insights.curve:
        return ["Raise `--max-gpus`, or make steps take turns with `depends_on`."]
    if not target.floors:
        return ["No one step is in the way: jobs wait for agents, for a `concurrency` limit, or for `--max-gpus`."]
    lines = []
    for floor in target.floors[:_MOST_FLOORS_NAMED]:
        times = f"takes {show_time(floor.wall_s)} on a path of {show_time(floor.finish_s)}"
        lines.append(f"`{floor.step}` {times}: {floor.why.removesuffix('.')}.")
    if more := len(target.floors[_MOST_FLOORS_NAMED:]):
        lines.append(f"`--json` lists {more:,} more.")
    return lines


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{rest}s"
    return f"{minutes}m{rest}s" if rest else f"{minutes}m"


def _yaml_key(key: str) -> str:
    """YAML's double quotes read the same escapes that `visible` writes."""
    if _PLAIN_KEY.fullmatch(key) and key not in _NOT_TEXT_IN_YAML:
        return key
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{visible(escaped)}"'
