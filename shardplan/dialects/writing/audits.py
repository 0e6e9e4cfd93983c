"""Adds the audit steps to a sharded pipeline that is about to be uploaded."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardplan.config import as_list
from shardplan.dialects.reading.fields import agent_tags, dependency_key, is_barrier, mapping
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.dialects.writing.follow_up import on_another_key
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
    sharded_at = {node: step for step in sharded for node in file.sources[step.key].nodes}
    auditor = _Auditor(sharded_at, {file.sources[step.key].nodes[-1] for step in sharded}, defaults, audit_step_for)
    steps = auditor.steps_with_audits(root.merged().get("steps", root))
    auditor.make_dependents_wait(steps, frozenset())
    return dump(top | {"steps": steps})


@dataclass(frozen=True)
class _Auditor:
    sharded_at: dict[Node, Step]
    last_jobs: set[Node]  # An audit comes after all of a step's named jobs, even if block steps stand between them.
    defaults: dict[str, Any]
    audit_step_for: AuditStepFor
    audit_key_of: dict[str, str] = field(default_factory=dict)  # By the key of a sharded step.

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
            if item in self.last_jobs:
                step = self.sharded_at[item]
                conditions = {key: data[key] for key in _CONDITIONS if key in data}
                # A follow-up waits for its step's audit, so that audit must not wait for other steps.
                batch_name = json.dumps([conditions, data.get("depends_on"), step.follow_up and step.key])
                batches.setdefault(batch_name, _Batch(conditions)).steps.append(step)
        found += map(self._audit_of, batches.values())
        return found

    def make_dependents_wait(self, steps: list[Any], behind_a_wait: frozenset[str]) -> None:
        """Whatever depends on a sharded step also depends on its audit, unless a `wait` sees to that."""
        audit_keys = set(self.audit_key_of.values())
        passed: set[str] = set()
        for data in steps:
            fields = mapping(data)
            if data == "wait" or ("wait" in fields and fields.keys() <= {"wait", "key", "label"}):
                behind_a_wait |= passed
            if fields.get("key") in audit_keys:
                passed.add(fields["key"])
            elif fields.get("depends_on"):
                fields["depends_on"] = self._with_audits_of(fields["depends_on"], behind_a_wait)
            if isinstance(fields.get("steps"), list):
                self.make_dependents_wait(fields["steps"], behind_a_wait)

    def _with_audits_of(self, depends_on: Any, behind_a_wait: frozenset[str]) -> Any:
        added = {}
        for item in as_list(depends_on):
            audit_key = self.audit_key_of.get(dependency_key(item))
            if audit_key and audit_key not in behind_a_wait:
                added[audit_key] = on_another_key(item, audit_key)
        return [*as_list(depends_on), *added.values()] if added else depends_on

    def _step(self, item: Node) -> Any:
        nodes = item.merged()
        data = as_written(item)
        if "steps" in nodes:
            return data | {"steps": self.steps_with_audits(nodes["steps"])}
        if _RUNS_ON_AN_AGENT & nodes.keys():
            data = self._with_defaults(data)
        step = self.sharded_at.get(item)
        if step and not step.has_key and not step.jobs:
            data["key"] = step.key
        if step and step.leaves_manifests:
            data.pop("artifacts", None)
            data["artifact_paths"] = [*step.artifact_paths, _MANIFESTS]
        return data

    def _with_defaults(self, data: dict[str, Any]) -> dict[str, Any]:
        """The pipeline's own defaults move into its steps, so that the audit inherits none."""
        merged = data | {key: value for key, value in self.defaults.items() if key not in data}
        if "agents" in self.defaults:
            own_agents = merged.pop("agent_query_rules", None) or data.get("agents")
            merged["agents"] = agent_tags(self.defaults["agents"]) | agent_tags(own_agents)
        return merged

    def _audit_of(self, batch: _Batch) -> dict[str, Any]:
        keys = [key for step in batch.steps for key in step.keys]
        audit_key = "shardplan-audit-" + hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:8]
        self.audit_key_of.update(dict.fromkeys(keys, audit_key))
        return {
            **self.audit_step_for(batch.steps),
            "key": audit_key,
            "depends_on": keys,
            "allow_dependency_failure": True,
            **batch.conditions,
        }
