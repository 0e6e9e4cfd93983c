"""Reads pipeline files together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardplan import yamltree
from shardplan.commands import forget_the_checkout
from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import STORE, OtherStep, Step, assigns_password, has_password
from shardplan.pipeline import vllm
from shardplan.pipeline.frozen_plan import FOLDER
from shardplan.pipeline.steps import Keys, PipelineFile, read_file
from shardplan.progress import track
from shardplan.yamltree import Node


@dataclass(frozen=True)
class Pipelines:
    """Files that were read together. Two of them may give steps the same `key`, if they are separate builds."""

    files: list[PipelineFile]
    settings: Settings

    @cached_property
    def steps(self) -> list[Step]:
        return [step for file in self.files for step in file.steps]

    @cached_property
    def others(self) -> list[OtherStep]:
        return [other for file in self.files for other in file.others]

    def with_the_build_of(self, step: Step) -> "Pipelines":
        """Without the other files that have a step of its key."""
        others = [file for file in self.files if step.key in file.sources and file.path != step.path]
        return Pipelines([file for file in self.files if file not in others], self.settings) if others else self

    def require_one_build(self) -> None:
        """Raises InputError if two steps have the same key."""
        by_key: dict[str, Step] = {}
        for step in self.steps:
            first = by_key.setdefault(step.key, step)
            if first is not step:
                message = f"duplicate step key {step.key!r}, first used at {first.path}:{first.line}"
                raise InputError(message, place=f"{step.path}:{step.line}", hint="Name one pipeline at a time.")


def read_pipelines(paths: Sequence[Path], settings: Settings) -> Pipelines:
    forget_the_checkout()
    documents = [yamltree.load(path, allow_repeats=True) for path in paths]
    keys = Keys()
    files = [read_file(document, settings, keys) for document in track(documents, "Reading pipelines")]
    return Pipelines(files, settings)


def is_read_with_pipelines(path: Path) -> bool:
    """Whether reading a pipeline may open this file too."""
    return path.parent == FOLDER or path.name == vllm.CONFIG_FILE


def lines_with_a_password(file: PipelineFile) -> list[int]:
    """Where it spells out that of the store of claims: in any `env`, in a container's variables, or in a command."""
    if STORE not in file.document.text:
        return []
    lines = set()
    for node in file.root.and_within():
        value = _value_of_the_store(node)
        if value and has_password(value.real.text):
            lines.add(value.real.line)
        if assigns_password(node.text):
            lines.add(node.line)
    return sorted(lines)


def _value_of_the_store(node: Node) -> Node | None:
    """Kubernetes gives a variable as a `name` and a `value`."""
    if node.kind != "map":
        return None
    fields = node.merged()
    if "name" in fields and fields["name"].real.text == STORE:
        return fields.get("value")
    return fields.get(STORE)
