"""The answer to `--target`, in the words that every form shares."""

import re

from shardplan.build import Insights, Outcome, OutOfReach, Reached
from shardplan.config import SETTINGS_PATH
from shardplan.plan import Options
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report.summary import show_number
from shardplan.text import visible

_PLAIN_KEY = re.compile(r"[a-z][a-z0-9_-]*")
_NOT_TEXT_IN_YAML = frozenset("y n yes no on off true false null".split())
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
        finish = show_time(target.outcome.finish_s)
        return f"{wanted} is within reach: {finish} in a typical build, with {figures(target.outcome)}."
    if not insights.today.finish_s:
        return f"Whether {wanted} is within reach is not known."
    if target.needed_s is None:
        return f"{wanted} is out of reach: no counts were found that stay within `--max-gpus`."
    return f"{wanted} is out of reach: the fastest counts need {show_time(target.needed_s)} to pass the gates."


def target_lines(insights: Insights) -> list[str]:
    """What to do, or what is in the way."""
    target = insights.target
    if isinstance(target, OutOfReach):
        return _obstacles(target, insights)
    if not settings_yaml(target):
        return ["No setting needs to change."]
    assert target
    lines = [f"Merge these into {SETTINGS_PATH}, then run `shardplan balance --write`."]
    for plan in target.plans:
        if plan.forecast and not plan.forecast.knows_the_chance:
            lines.append(f"`{plan.step.key}` never ran on so many shards, so its chance is not known.")
    return lines


def settings_yaml(target: Reached | OutOfReach | None) -> str:
    """It also has the flags that were given, since `balance` would plan otherwise without them."""
    if not isinstance(target, Reached) or not target.budgets:
        return ""
    flags = _as_settings(target.options)
    counts = {plan.step.key: plan.count for plan in target.plans}
    lines = ["steps:"]
    for key, own in target.budgets.items():
        settings = _as_settings(Options(budget_s=own.budget_s, max_shards=own.max_shards))
        if target.options.steps:
            settings = flags | settings
        text = ", ".join(f"{name}: {value}" for name, value in settings.items())
        lines.append(f"  {_yaml_key(key)}: {{{text}}}  # {plural(counts[key], 'shard')}")
    if not target.options.steps:
        lines += [f"{name}: {value}" for name, value in flags.items()]
    return "\n".join(lines) + "\n"


def _as_settings(options: Options) -> dict[str, object]:
    settings = {
        "budget": options.budget_s and _duration(options.budget_s),
        "confidence": options.confidence,
        "margin": options.margin,
        "max_shards": options.max_shards,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _obstacles(target: OutOfReach, insights: Insights) -> list[str]:
    if not insights.today.finish_s:
        return ["No step has a time."]
    if target.needed_s is None:
        return ["Raise `--max-gpus`, or make steps take turns with `depends_on`."]
    if not target.floors:
        return ["No one step is in the way: jobs wait for agents, for a `concurrency` limit, or for `--max-gpus`."]
    lines = []
    for floor in target.floors[:_MOST_FLOORS_NAMED]:
        times = f"is on a path that needs {show_time(floor.finish_s)}"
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
