"""How a refusal is worded, and the setting that would settle it."""

import json

from shardplan.config import SETTINGS_PATH
from shardplan.model import Command, Obstacle, Step

ONE_SHARD = "tests (one shard)"
EVERY_SHARD = "setup (every shard)"
AFTER = "after (once, when all shards have passed)"
INSIDE = "inside (its pytest sessions are split)"


def about(command: Command, why: str) -> Obstacle:
    """`why` completes a sentence about the command."""
    return Obstacle(command.line, f"`{command.text}` {why}")


def add_to_settings(step: Step, entry: str, *choices: str) -> str:
    quoted = json.dumps(entry, ensure_ascii=False)
    return f"In {SETTINGS_PATH}, add {quoted} to steps.{step.key}.{' or '.join(choices)}"


def line_to_add(step: Step, name: str, entries: list[str]) -> str:
    listed = json.dumps(entries, ensure_ascii=False)
    if name in step.settings.own:
        return f"In {SETTINGS_PATH}, add `{listed[1:-1]}` to steps.{step.key}.{name}"
    return f"In {SETTINGS_PATH}, under steps.{step.key}, add `{name}: {listed}`"


def one_step(step: Step) -> str:
    """How to avoid named jobs. It ends a remedy."""
    if not step.matrix:
        return "or use `style: guards`"
    if step.matrix.most_shards < 2:
        return f"as it can only be named jobs: {step.matrix.why_no_more}"
    return f"or use `style: guards` with at most {step.matrix.most_shards} shards"
