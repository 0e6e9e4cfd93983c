"""Adds the audit steps to a sharded pipeline that is about to be uploaded."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardplan.config import as_list
from shardplan.model import Step
from shardplan.pipeline.fields import (
    DEFAULTS,
    WHOLE_CHECKOUT,
    dependency_key,
    is_barrier,
    kind_of,
    mapping,
    on_another_key,
    with_defaults,
)
from shardplan.pipeline.spelling import as_written, dump
from shardplan.pipeline.steps import PipelineFile
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.yamltree import Node

AuditStepFor = Callable[[list[Step]], dict[str, Any]]

# Steps that agree in these run together or not at all, and count alike when they fail, so one audit can serve them.
_CONDITIONS = ("if", "if_changed", "branches", "skip", "soft_fail")
_MANIFESTS = f"**/{MANIFEST_FOLDER}/*.json"


@dataclass
class _Batch:
    """Sharded steps that have one audit."""

    conditions: dict[str, Any]
    steps: list[Step] = field(default_factory=list)


def with_audits(file: PipelineFile, sharded: Sequence[Step], audit_step_for: AuditStepFor) -> str:
    """The text to upload. It goes nowhere else, so comments and anchors are not kept."""
    root = file.root
    top = {key: as_written(node) for key, node in root.merged().items() if key != "steps"}
    last_jobs = {file.sources[step.key].nodes[-1] for step in sharded}
    sharded_at = {node: step for step in sharded for node in file.sources[step.key].nodes}
    auditor = _Auditor(sharded_at, last_jobs, top, audit_step_for)
    steps = auditor.steps_with_audits(root.merged().get("steps", root))
    auditor.make_dependents_wait(steps)
    # The pipeline's defaults have moved into its steps, so that no audit inherits them.
    return dump({key: value for key, value in top.items() if key not in DEFAULTS} | {"steps": steps})


@dataclass(frozen=True)
class _Auditor:
    sharded_at: dict[Node, Step]
    last_jobs: set[Node]  # An audit comes after all of a step's named jobs, even if block steps stand between them.
    top: dict[str, Any]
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

    def make_dependents_wait(self, steps: list[Any]) -> None:
        """Whatever depends on a sharded step also depends on its audit. A `wait` between them need not hold it back."""
        for fields in map(mapping, steps):
            if fields.get("depends_on") and fields.get("key") not in self.audit_key_of.values():
                fields["depends_on"] = self._with_audits_of(fields["depends_on"])
            if isinstance(fields.get("steps"), list):
                self.make_dependents_wait(fields["steps"])

    def _with_audits_of(self, depends_on: Any) -> Any:
        added = {}
        for item in as_list(depends_on):
            if audit_key := self.audit_key_of.get(dependency_key(item)):
                added[audit_key] = on_another_key(item, audit_key)
        return [*as_list(depends_on), *added.values()] if added else depends_on

    def _step(self, item: Node) -> Any:
        nodes = item.merged()
        data = as_written(item)
        if "steps" in nodes:
            return data | {"steps": self.steps_with_audits(nodes["steps"])}
        if kind_of(item) == "command" and isinstance(data, dict):
            data = with_defaults(data, self.top)
        step = self.sharded_at.get(item)
        if step and not step.has_key and not step.jobs:
            data["key"] = step.key
        if step and step.leaves_manifests:
            data.pop("artifacts", None)
            data["artifact_paths"] = [*step.artifact_paths, _MANIFESTS]
        return data

    def _audit_of(self, batch: _Batch) -> dict[str, Any]:
        keys = [key for step in batch.steps for key in step.keys]
        audit_key = "shardplan-audit-" + hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:8]
        self.audit_key_of.update(dict.fromkeys(keys, audit_key))
        audit = self.audit_step_for(batch.steps)
        # The pipeline's `env` must stay at the top, where the upload fills variables in from it.
        undone = {name: value for name, value in WHOLE_CHECKOUT.items() if name in mapping(self.top.get("env"))}
        return {
            **audit,
            "env": undone | audit["env"],
            "key": audit_key,
            "depends_on": keys,
            "allow_dependency_failure": True,
            **batch.conditions,
        }
