"""Plain Buildkite YAML, which `pipeline upload` takes as it is."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from shardplan.model import Step
from shardplan.pipeline.dialects.base import CommandHeader, Dialect, Fields, JobText, MirrorName, WrittenMirror
from shardplan.yamltree import Node


class Buildkite(Dialect):
    """`reading/` reads Buildkite's own fields for every dialect, so there is nothing to add to them here."""

    name = "Buildkite"
    precedence = 100
    side_files: tuple[str, ...] = ()
    command_header: CommandHeader | None = None
    upload_hint = ""
    lone_block_is_a_script = True
    take_over_fields: Fields = MappingProxyType({})
    take_over_env: Mapping[str, str] = MappingProxyType({})

    def default_paths(self) -> list[Path]:
        for name in ("pipeline.yml", "pipeline.yaml"):
            path = Path(".buildkite", name)
            if path.is_file():
                return [path]
        return []

    def recognises(self, top: Fields, step_keys: set[str]) -> bool:
        return True

    def describe(self, step: Step, fields: Fields) -> Step:
        return step

    def mirrors(self, key: str, node: Node) -> list[WrittenMirror]:
        return []

    def mirror_in(self, job_name: str) -> MirrorName | None:
        return None

    def as_generated(self, text: str) -> str:
        return text

    def read_job(self, command: str, env: Mapping[str, object]) -> JobText | None:
        return None


DIALECT = Buildkite()
