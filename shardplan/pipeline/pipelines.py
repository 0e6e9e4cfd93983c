"""Finds pipeline files, and reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardplan import yamltree as tree
from shardplan.config import SETTINGS_PATH, Settings
from shardplan.errors import InputError
from shardplan.model import OtherStep, Step
from shardplan.pipeline.dialects.table import dialects, side_files
from shardplan.pipeline.reading.keys import Keys
from shardplan.pipeline.reading.steps import PipelineFile, read_file
from shardplan.runtime.judges import forget_the_checkout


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
    # Plain Buildkite is the last dialect, and its file comes first.
    usual = [path for dialect in reversed(dialects()) for path in dialect.default_paths() if path.exists()]
    return _files_in(usual)


def find_pipelines(given: Sequence[Path]) -> list[Path]:
    paths = _files_in(given) if given else default_pipelines()
    if not paths:
        where = ", ".join(map(str, given)) or "pipelines/, .buildkite/pipeline.yml or .buildkite/test_areas/"
        raise InputError(f"no pipeline in {where}", hint="Name a file, or try `shardplan example demo`.")
    return paths


def read_pipelines(paths: Sequence[Path], settings: Settings) -> Pipelines:
    forget_the_checkout()
    documents = [tree.load(path, allow_repeats=True) for path in paths]
    keys = Keys()
    return Pipelines([read_file(document, settings, keys) for document in documents], settings)


def read_again(document: tree.Document, before: PipelineFile, settings: Settings) -> PipelineFile:
    """A file's new text. Its steps keep their keys, even where an edit has changed a label."""
    return read_file(document, settings, Keys(step.key for step in before.steps))


def _files_in(paths: Sequence[Path]) -> list[Path]:
    """The files, and those in the folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _yaml_files(path) if path.is_dir() else [path]
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def _yaml_files(folder: Path) -> list[Path]:
    not_pipelines = (SETTINGS_PATH.name, *side_files())
    files = [*folder.glob("*.yml"), *folder.glob("*.yaml")]
    return sorted(path for path in files if path.name not in not_pipelines)
