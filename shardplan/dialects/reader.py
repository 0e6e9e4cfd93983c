"""Finds pipeline files and reads their command steps, in plain Buildkite YAML or vLLM's dialect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardplan.config import Settings, as_list
from shardplan.dialects.commands import read_commands
from shardplan.errors import InputError
from shardplan.model.names import key_from_label
from shardplan.model.step import Step
from shardplan.runtime.plans import PlanError
from shardplan.sharding.frozen_plan import follow
from shardplan.yamltext import tree as yaml_tree
from shardplan.yamltext.tree import Document, Node

_VLLM_KEYS = frozenset(
    "device num_devices num_gpus num_nodes working_dir source_file_dependencies mirror automatic_shard".split()
)
_NOT_INHERITED = ("device", "gpu", "agents", "automatic_shard", "mirror", "label")
_BARRIERS = ("wait", "waiter", "block")


def default_pipelines() -> list[Path]:
    if found := _yaml_files(Path("pipelines")):
        return found
    single = [Path(".buildkite", name) for name in ("pipeline.yml", "pipeline.yaml")]
    return [path for path in single if path.is_file()][:1] + _yaml_files(Path(".buildkite/test_areas"))


def find_pipelines(given: Sequence[Path]) -> list[Path]:
    paths = [file for path in given for file in (_yaml_files(path) if path.is_dir() else [path])]
    paths = paths if given else default_pipelines()
    if not paths:
        where = ", ".join(map(str, given)) or "pipelines/, .buildkite/pipeline.yml or .buildkite/test_areas/"
        raise InputError(f"no pipeline in {where}", hint="Name a file, or try `shardplan example demo`.")
    return list({path.resolve(): path for path in paths}.values())


def read_pipelines(paths: Sequence[Path], settings: Settings) -> list[Step]:
    """Every command step, each mirror after its step. Keys are unique over all the files."""
    documents = [yaml_tree.load(path) for path in paths]
    keys: dict[str, str] = {}
    steps = [step for document in documents for step in _Reader(document, settings, keys).read()]
    for step in steps:
        for command in (command for command in step.commands if command.plan_reference):
            try:
                command.split = follow(command.plan_reference or "", [Path(), *step.document.path.parents])
            except PlanError as error:
                command.split_problem = str(error)
    return steps


def read_again(edited: Document, settings: Settings, before: Sequence[Step]) -> list[Step]:
    """An edited document's steps, under the keys that they had among all the documents."""
    return _Reader(edited, settings, {}, former_keys=[step.key for step in before]).read()


def is_barrier(item: Node) -> bool:
    return item.real.text in _BARRIERS or any(name in item.merged() for name in _BARRIERS)


def _yaml_files(folder: Path) -> list[Path]:
    files = [path for pattern in ("*.yml", "*.yaml") for path in folder.glob(pattern)]
    return sorted(path for path in files if path.name not in ("shardplan.yml", "ci_config.yaml"))


@dataclass
class _Reader:
    document: Document
    settings: Settings
    keys: dict[str, str]
    former_keys: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    top: dict[str, Any] = field(default_factory=dict)
    vllm: bool = False
    automatic_default: bool = False

    def read(self) -> list[Step]:
        root = self.document.root
        listed = root if root is None or root.kind == "list" else root.merged().get("steps")
        if root is None or listed is None or listed.real.kind != "list":
            place = f"{self.document.path}:{listed.line if listed else 1}"
            raise InputError("has no list of `steps`", place=place, hint="Name a Buildkite pipeline file.")
        self.top = {key: node.data() for key, node in root.merged().items() if key != "steps"}
        self.vllm = "group" in self.top or any(_VLLM_KEYS & item.merged().keys() for item in listed.real.items)
        self.automatic_default = self.vllm and _automatic_by_default(self.document.path)
        self._read_list(listed, _dependencies(self.top), "")
        return self.steps

    def _read_list(self, listed: Node, after: list[str], group_key: str) -> None:
        first = len(self.steps)
        barrier: list[str] = []
        for item in listed.real.items:
            nodes = item.merged()
            if "steps" in nodes:
                fields = {key: node.data() for key, node in nodes.items() if key != "steps"}
                self._read_list(nodes["steps"], after + barrier + _dependencies(fields), _explicit_key(fields))
            elif "command" in nodes or "commands" in nodes:
                self._read_step(item, after, barrier, group_key)
            elif is_barrier(item):
                barrier = [step.key for step in self.steps[first:]]

    def _read_step(self, node: Node, after: list[str], barrier: list[str], group_key: str) -> None:
        fields = node.data()
        label = _label(fields)
        key = self._claim(_explicit_key(fields), key_from_label(label) or f"step-{len(self.steps) + 1}", node)
        step = Step(key, label, self.document, node, fields, self.settings.for_step(key), self.vllm)
        step.queue = queue_of(fields) or queue_of(self.top)
        step.env = _mapping(self.top.get("env")) | _mapping(fields.get("env"))
        step.automatic_shard = bool(fields.get("automatic_shard", self.automatic_default))
        opts_out = fields.get("depends_on", True) in (None, [])
        step.group_key, step.after = group_key, after + ([] if opts_out else barrier) + _dependencies(fields)
        self._add(step, node)
        mirrors = node.merged().get("mirror")
        for name, mirror in mirrors.merged().items() if mirrors else ():
            if mirror.real.kind == "map":
                self._read_mirror(step, name, mirror)

    def _read_mirror(self, parent: Step, name: str, node: Node) -> None:
        own = _mapping(node.data())
        fields = {key: value for key, value in parent.fields.items() if key not in _NOT_INHERITED} | own
        key = self._claim(f"{name}-{parent.key}", "", node)
        settings = self.settings.for_step(key)
        inherits = not (own.get("commands") or own.get("command"))
        settings.tests = parent.settings.tests + ([] if inherits else settings.tests)
        settings.setup = parent.settings.setup + ([] if inherits else settings.setup)
        mirror = Step(key, _label(own) or parent.label, self.document, node, fields, settings, True, parent=parent)
        mirror.env = parent.env | _mapping(own.get("env"))
        mirror.automatic_shard = bool(own.get("automatic_shard", self.automatic_default))
        mirror.after = _dependencies(own) or parent.after
        mirror.inherits_commands = inherits
        parent.mirrors.append(mirror)
        self._add(mirror, parent.node if mirror.inherits_commands else node)

    def _add(self, step: Step, holder: Node) -> None:
        nodes = holder.merged()
        step.commands_key = "commands" if "commands" in nodes else "command"
        if "commands" in nodes and "command" in nodes:
            step.unreadable = nodes["command"].line, "it has both `command` and `commands`; keep one"
        else:
            read_commands(step, nodes[step.commands_key])
        self.steps.append(step)

    def _claim(self, explicit: str, derived: str, node: Node) -> str:
        if len(self.steps) < len(self.former_keys):
            return self.former_keys[len(self.steps)]
        place = self.document.place(node)
        if explicit in self.keys:
            message = f"duplicate step key {explicit!r}, first used at {self.keys[explicit]}"
            raise InputError(message, place=place, hint="Rename one, or name one pipeline at a time.")
        key, repeat = explicit or derived, 1
        while key in self.keys:
            repeat += 1
            key = f"{derived}-{repeat}"
        self.keys[key] = place
        return key


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _label(fields: dict[str, Any]) -> str:
    return str(fields.get("label") or fields.get("name") or "")


def _explicit_key(fields: dict[str, Any]) -> str:
    return next((str(fields[name]) for name in ("key", "id", "identifier") if fields.get(name) is not None), "")


def queue_of(fields: dict[str, Any]) -> str:
    return str(agent_tags(fields.get("agents")).get("queue") or "")


def agent_tags(agents: Any) -> dict[str, Any]:
    return dict(str(rule).partition("=")[::2] for rule in agents) if isinstance(agents, list) else _mapping(agents)


def _dependencies(fields: dict[str, Any]) -> list[str]:
    given = fields.get("depends_on") or []
    return [str(d.get("step") if isinstance(d, dict) else d) for d in as_list(given)]


def _automatic_by_default(path: Path) -> bool:
    folder = path.parent
    for config in (folder / ".." / "ci_config.yaml", folder / "ci_config.yaml", Path(".buildkite/ci_config.yaml")):
        if config.is_file():
            root = yaml_tree.load(config).root
            return bool(_mapping(root.data() if root else None).get("automatic_shard_default"))
    return False
