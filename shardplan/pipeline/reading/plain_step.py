"""A step as Buildkite's own fields describe it, with no commands yet."""

from collections.abc import Mapping
from pathlib import Path

from shardplan.config import StepSettings
from shardplan.model import Limits, Obstacle, Scheduling, Step
from shardplan.pipeline.dialects.base import Dialect, Fields
from shardplan.pipeline.reading import fields as field
from shardplan.yamltree import Node


def plain_step(key: str, node: Node, fields: Fields, settings: StepSettings, dialect: Dialect, path: Path) -> Step:
    lines = {name: written.line for name, (written, _) in node.real.entries.items()}
    count = field.whole_number(fields, "parallelism")
    priority = fields.get("priority")
    matrix = None
    if "matrix" in fields:
        matrix = Obstacle(lines.get("matrix", node.line), "Buildkite allows no `parallelism` on a matrix step")
    return Step(
        key,
        field.label_of(fields),
        settings,
        dialect.name,
        path,
        node.line,
        lines,
        has_key=bool(field.explicit_key(fields)),
        limits=Limits(
            ambiguous=_ambiguity(node), no_follow_up=_why_no_follow_up(fields, lines), cannot_be_parallel=matrix
        ),
        artifact_paths=field.artifact_paths_of(fields),
        plugins=field.plugins_in(fields.get("plugins")),
        count=count or 1,
        count_is_known=count is not None or fields.get("parallelism") is None,
        timeout_minutes=field.whole_number(fields, field.timeout_key(fields)),
        is_matrix=matrix is not None,
        stated_gpus=settings.gpus,
        may_fail_softly=field.may_fail_softly(fields),
        scheduling=Scheduling(
            is_optional=fields.get("skip") not in (None, False, "false", ""),
            priority=priority if isinstance(priority, int) else 0,
            concurrency=field.whole_number(fields, "concurrency"),
            concurrency_group=str(fields.get("concurrency_group") or key),
            starts_in_order=fields.get("concurrency_method") != "eager",
        ),
    )


def _ambiguity(node: Node) -> Obstacle | None:
    """The agent takes a repeated key, but its author may mean the value that the agent drops."""
    for written in (node, *node.merge_sources()):
        for name, line in written.repeated.items():
            return Obstacle(line, f"it gives `{name}` twice; keep one")
    if {"timeout", "timeout_in_minutes"} <= node.merged().keys():
        return Obstacle(node.line, "it has both `timeout` and `timeout_in_minutes`; keep one")
    return None


def _why_no_follow_up(fields: Fields, lines: Mapping[str, int]) -> Obstacle | None:
    if not field.may_fail_softly(fields):
        return None
    return Obstacle(min(lines.values()), "with `soft_fail` that job would also run when a shard has failed")
