"""Finds pipeline files, and reads them together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardplan import yamltree
from shardplan.config import SETTINGS_PATH, Settings
from shardplan.errors import InputError
from shardplan.model import STORE, OtherStep, Step, assigns_password, has_password
from shardplan.pipeline import vllm
from shardplan.pipeline.frozen_plan import FOLDER
from shardplan.pipeline.steps import Keys, PipelineFile, read_file
from shardplan.runtime.judges import forget_the_checkout
from shardplan.yamltree import Node


@dataclass(frozen=True)
class Pipelines:
    """Files that were read together, so that their steps' keys are unique over all of them."""

    files: list[PipelineFile]
    settings: Settings

    @cached_property
    def steps(self) -> list[Step]:
        return [step for file in self.files for step in file.steps]

    @cached_property
    def others(self) -> list[OtherStep]:
        return [other for file in self.files for other in file.others]


def default_pipelines() -> list[Path]:
    if found := _yaml_files(Path("pipelines")):
        return found
    plain = [path for path in (Path(".buildkite/pipeline.yml"), Path(".buildkite/pipeline.yaml")) if path.is_file()]
    return plain[:1] + _yaml_files(vllm.USUAL_FOLDER)


def find_pipelines(given: Sequence[Path]) -> list[Path]:
    paths = _files_in(given) if given else default_pipelines()
    if not paths:
        where = ", ".join(map(str, given)) or "pipelines/, .buildkite/pipeline.yml or .buildkite/test_areas/"
        raise InputError(f"no pipeline in {where}", hint="Name a file, or try `shardplan example demo`.")
    return paths


def read_pipelines(paths: Sequence[Path], settings: Settings) -> Pipelines:
    forget_the_checkout()
    documents = [yamltree.load(path, allow_repeats=True) for path in paths]
    keys = Keys()
    return Pipelines([read_file(document, settings, keys) for document in documents], settings)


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


def _files_in(paths: Sequence[Path]) -> list[Path]:
    """The files, and those in the folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _yaml_files(path) if path.is_dir() else [path]
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def _yaml_files(folder: Path) -> list[Path]:
    not_pipelines = (SETTINGS_PATH.name, vllm.CONFIG_FILE)
    files = [*folder.glob("*.yml"), *folder.glob("*.yaml")]
    return sorted(path for path in files if path.name not in not_pipelines)
