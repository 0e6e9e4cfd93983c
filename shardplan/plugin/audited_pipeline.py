"""Adds the audit steps to a sharded pipeline that is about to be uploaded."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from shardplan.config import as_list
from shardplan.dialects.reader import agent_tags, is_barrier
from shardplan.model.step import Step
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.yamltext.tree import Document, Node

# Steps that agree in these run together or not at all, so one audit can serve them.
_CONDITIONS = ("if", "if_changed", "branches", "skip")
_INHERITED_FROM_THE_TOP = ("agents", "image")
_MANIFESTS = f"**/{MANIFEST_FOLDER}/*.json"


class _Plain(str):
    """A scalar that was written with no quotes, which must mean to the agent what it meant before."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _plain_node(dumper: Any, value: _Plain) -> Any:
    return dumper.represent_scalar(dumper.resolve(yaml.ScalarNode, value, (True, False)), str(value))


_Dumper.add_representer(_Plain, _plain_node)
_Dumper.add_representer(str, lambda dumper, value: dumper.represent_scalar("tag:yaml.org,2002:str", value, style='"'))


def with_audits(document: Document, sharded: list[Step], audit_step: Callable[[list[Step]], dict[str, Any]]) -> str:
    assert document.root
    root = document.root
    top = {key: _data(node) for key, node in root.merged().items() if key != "steps"}
    defaults = {key: top.pop(key) for key in _INHERITED_FROM_THE_TOP if key in top}
    builder = _Builder({step.node: step for step in sharded}, defaults, audit_step)
    steps = builder.steps(root.merged().get("steps", root))
    return yaml.dump(top | {"steps": steps}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)


def count_jobs(text: str) -> int:
    def jobs(steps: list[Any]) -> Iterator[int]:
        for step in steps:
            fields = step if isinstance(step, dict) else {}
            count = str(fields.get("parallelism"))
            yield (
                sum(jobs(fields["steps"]))
                if isinstance(fields.get("steps"), list)
                else int(count)
                if count.isdecimal()
                else _matrix_size(fields.get("matrix"))
            )

    data = yaml.safe_load(text)
    return sum(jobs(data if isinstance(data, list) else data["steps"]))


def _matrix_size(matrix: Any) -> int:
    setup = matrix.get("setup") if isinstance(matrix, dict) else matrix
    size = 1
    for values in setup.values() if isinstance(setup, dict) else [setup]:
        size *= len(values) if isinstance(values, list) else 1
    return size + (len(matrix.get("adjustments") or []) if isinstance(matrix, dict) else 0)


@dataclass
class _Builder:
    sharded: dict[Node, Step]
    defaults: dict[str, Any]
    audit_step: Callable[[list[Step]], dict[str, Any]]
    _waiting: dict[str, tuple[dict[str, Any], list[Step]]] = field(default_factory=dict)

    def steps(self, listed: Node) -> list[Any]:
        """An audit goes before the next `wait`, which a failed shard would keep it from passing."""
        outer, self._waiting = self._waiting, {}
        found: list[Any] = []
        for item in listed.real.items:
            found += self._audits() if is_barrier(item) else []
            found.append(self._step(item))
        found += self._audits()
        self._waiting = outer
        return found

    def _step(self, item: Node) -> Any:
        nodes, data = item.merged(), _data(item)
        if "steps" in nodes:
            return data | {"steps": self.steps(nodes["steps"])}
        if not {"command", "commands", "plugins", "script"} & nodes.keys():
            return data
        # The pipeline's own defaults move into its steps, so that the audit inherits none.
        agents = agent_tags(self.defaults.get("agents")) | agent_tags(data.get("agents"))
        data = data | {key: value for key, value in self.defaults.items() if key not in data}
        data |= {"agents": agents} if "agents" in self.defaults else {}
        if step := self.sharded.get(item):
            data |= {} if {"key", "id", "identifier"} & data.keys() else {"key": step.key}
            if step.leaves_manifests:
                data["artifact_paths"] = [*as_list(data.get("artifact_paths") or []), _MANIFESTS]
            conditions = {key: data[key] for key in _CONDITIONS if key in data}
            self._waiting.setdefault(json.dumps([conditions, data.get("depends_on")]), (conditions, []))[1].append(step)
        return data

    def _audits(self) -> list[dict[str, Any]]:
        audits = []
        for conditions, steps in self._waiting.values():
            keys = [step.key for step in steps]
            key = "shardplan-audit-" + hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:8]
            audits.append(
                {
                    **self.audit_step(steps),
                    "key": key,
                    "depends_on": keys,
                    "allow_dependency_failure": True,
                    **conditions,
                }
            )
        self._waiting = {}
        return audits


def _data(node: Node) -> Any:
    real = node.real
    if real.kind == "map":
        return {_Plain(key) if key.isidentifier() else key: _data(value) for key, value in real.merged().items()}
    if real.kind == "list":
        return [_data(item) for item in real.items]
    return real.text if real.style else None if real.data() is None else _Plain(real.text)
