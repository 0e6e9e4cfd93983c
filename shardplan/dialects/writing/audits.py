"""Adds the audit steps to a sharded pipeline that is about to be uploaded."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardplan.config import as_list
from shardplan.dialects.reading.fields import agent_tags, is_barrier
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.model.step import Step
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.yamltext.dump import as_written, dump
from shardplan.yamltext.tree import Node

AuditStepFor = Callable[[list[Step]], dict[str, Any]]

# Steps that agree in these run together or not at all, so one audit can serve them.
_CONDITIONS = ("if", "if_changed", "branches", "skip")
_INHERITED_FROM_THE_TOP = ("agents", "image")
_RUNS_ON_AN_AGENT = {"command", "commands", "plugins", "script"}
_MANIFESTS = f"**/{MANIFEST_FOLDER}/*.json"


@dataclass
class _Batch:
    """Sharded steps that share an audit."""

    conditions: dict[str, Any]
    steps: list[Step] = field(default_factory=list)


def with_audits(file: PipelineFile, sharded: Sequence[Step], audit_step_for: AuditStepFor) -> str:
    """The text to upload. It goes nowhere else, so comments and anchors are not kept."""
    root = file.document.root
    assert root
    top = {key: as_written(node) for key, node in root.merged().items() if key != "steps"}
    defaults = {key: top.pop(key) for key in _INHERITED_FROM_THE_TOP if key in top}
    sharded_at = {file.sources[step.key].node: step for step in sharded}
    steps = _Auditor(sharded_at, defaults, audit_step_for).steps_with_audits(root.merged().get("steps", root))
    return dump(top | {"steps": steps})


@dataclass(frozen=True)
class _Auditor:
    sharded_at: dict[Node, Step]
    defaults: dict[str, Any]
    audit_step_for: AuditStepFor

    def steps_with_audits(self, listed: Node) -> list[Any]:
        """An audit goes before the next `wait`, which a failed shard would keep it from passing."""
        found: list[Any] = []
        batches: dict[str, _Batch] = {}
        for item in listed.real.items:
            if is_barrier(item):
                found += map(self._audit_of, batches.values())
                batches = {}
            data = self._step(item)
            found.append(data)
            if item in self.sharded_at:
                conditions = {key: data[key] for key in _CONDITIONS if key in data}
                batch_name = json.dumps([conditions, data.get("depends_on")])
                batches.setdefault(batch_name, _Batch(conditions)).steps.append(self.sharded_at[item])
        found += map(self._audit_of, batches.values())
        return found

    def _step(self, item: Node) -> Any:
        nodes = item.merged()
        data = as_written(item)
        if "steps" in nodes:
            return data | {"steps": self.steps_with_audits(nodes["steps"])}
        if _RUNS_ON_AN_AGENT & nodes.keys():
            data = self._with_defaults(data)
        step = self.sharded_at.get(item)
        if step and not step.has_key:
            data["key"] = step.key
        if step and step.leaves_manifests:
            data["artifact_paths"] = [*as_list(data.get("artifact_paths") or []), _MANIFESTS]
        return data

    def _with_defaults(self, data: dict[str, Any]) -> dict[str, Any]:
        """The pipeline's own defaults move into its steps, so that the audit inherits none."""
        merged = data | {key: value for key, value in self.defaults.items() if key not in data}
        if "agents" in self.defaults:
            merged["agents"] = agent_tags(self.defaults["agents"]) | agent_tags(data.get("agents"))
        return merged

    def _audit_of(self, batch: _Batch) -> dict[str, Any]:
        keys = [step.key for step in batch.steps]
        return {
            **self.audit_step_for(batch.steps),
            "key": "shardplan-audit-" + hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:8],
            "depends_on": keys,
            "allow_dependency_failure": True,
            **batch.conditions,
        }
