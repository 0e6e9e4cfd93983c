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
    all_steps,
    dependency_key,
    dependency_keys,
    is_barrier,
    key_of,
    kind_of,
    mapping,
    on_another_key,
    steps_in,
    with_defaults,
)
from shardplan.pipeline.spelling import as_written
from shardplan.pipeline.steps import PipelineFile
from shardplan.pipeline.writable import MAX_VARIABLE_BYTES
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


def with_audits(file: PipelineFile, sharded: Sequence[Step], audit_step_for: AuditStepFor) -> dict[str, Any]:
    """The pipeline to upload. It goes nowhere else, so comments and anchors are not kept."""
    root = file.root
    top = _own_fields(root)
    last_jobs = {file.sources[step.key].nodes[-1] for step in sharded}
    sharded_at = {node: step for step in sharded for node in file.sources[step.key].nodes}
    waited_for = {key for item in all_steps(root) for key in dependency_keys(item)}
    auditor = _Auditor(sharded_at, last_jobs, waited_for, top, audit_step_for)
    steps = auditor.steps_with_audits(root.merged().get("steps", root))
    auditor.make_dependents_wait(steps)
    # The pipeline's defaults have moved into its steps, so that no audit inherits them.
    return {key: value for key, value in top.items() if key not in DEFAULTS} | {"steps": steps}


@dataclass(frozen=True)
class _Auditor:
    sharded_at: dict[Node, Step]
    last_jobs: set[Node]  # An audit comes after all of a step's named jobs, even if block steps stand between them.
    waited_for: set[str]  # The keys that some step depends on.
    top: dict[str, Any]
    audit_step_for: AuditStepFor
    audit_key_of: dict[str, str] = field(default_factory=dict)  # By the key of a sharded step.

    def steps_with_audits(self, listed: Node) -> list[Any]:
        """An audit goes before the next `wait`, which a failed shard would keep it from passing."""
        batches: dict[str, _Batch] = {}
        found = self._steps_of(listed, batches, gate=0)
        return found + self._audits_of(batches)

    def _steps_of(self, listed: Node, batches: dict[str, _Batch], gate: int) -> list[Any]:
        """Adds their sharded steps to `batches`. `gate` is the place of the last `block` that they come after."""
        found: list[Any] = []
        for item in listed.real.items:
            if _waits_for_all_before_it(item):
                found += self._audits_of(batches)
            elif is_barrier(item):
                gate = item.start
            if self._is_only_a_heading(item):
                found.append(_own_fields(item) | {"steps": self._steps_of(item.merged()["steps"], batches, gate)})
                continue
            data = self._step(item)
            found.append(data)
            if item in self.last_jobs:
                step = self.sharded_at[item]
                conditions = {key: data[key] for key in _CONDITIONS if key in data}
                # A follow-up waits for its step's audit, so that audit must not wait for other steps.
                batch_name = json.dumps([conditions, data.get("depends_on", gate), step.follow_up and step.key])
                batches.setdefault(batch_name, _Batch(conditions)).steps.append(step)
        return found

    def _is_only_a_heading(self, item: Node) -> bool:
        """Nothing depends on how such a group ends, so its steps can share an audit with those of others."""
        nodes = item.merged()
        if "steps" not in nodes or nodes.keys() - {"group", "label", "key", "steps"} or key_of(item) in self.waited_for:
            return False
        return not any(map(_waits_for_all_before_it, steps_in(item)))

    def _audits_of(self, batches: dict[str, _Batch]) -> list[dict[str, Any]]:
        """Leaves `batches` empty."""
        audits = [audit for batch in batches.values() for audit in self._audits_that_fit(batch)]
        batches.clear()
        return audits

    def _audits_that_fit(self, batch: _Batch) -> list[dict[str, Any]]:
        audit = self._audit_of(batch)
        half = len(batch.steps) // 2
        if not half or max(len(str(value)) for value in audit["env"].values()) <= MAX_VARIABLE_BYTES:
            return [audit]
        halves = batch.steps[:half], batch.steps[half:]
        return [audit for steps in halves for audit in self._audits_that_fit(_Batch(batch.conditions, steps))]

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
        if "steps" in nodes:
            return _own_fields(item) | {"steps": self.steps_with_audits(nodes["steps"])}
        data = as_written(item)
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


def _waits_for_all_before_it(item: Node) -> bool:
    """A `block` with a `depends_on` of its own waits for that alone."""
    return is_barrier(item) and not (kind_of(item) == "block" and "depends_on" in item.merged())


def _own_fields(group: Node) -> dict[str, Any]:
    return {key: as_written(node) for key, node in group.merged().items() if key != "steps"}
