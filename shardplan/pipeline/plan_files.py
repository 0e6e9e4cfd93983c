"""Gives each checked-in plan a file that no other pipeline loads, since two pipelines may share a step key."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import MIB, read_bytes
from shardplan.model import Step
from shardplan.pipeline.forms.frozen_plan import FOLDER, path_of

_PLAN_NAME = re.compile(rf"\b{FOLDER.name}/([\w.-]+\.json)")
_MAX_PIPELINE_BYTES = 32 * MIB  # No larger file is read as a pipeline.


class PlanFiles:
    """Which pipelines of the checkout load which plans, before this run writes anything."""

    def path_for(self, step: Step) -> Path:
        """`KEY.json`, or else `KEY.2.json` and so on. A step keeps the number that it has."""
        plain = path_of(step.key)
        for path in sorted(plans_of(step)):
            is_its_own = re.fullmatch(rf"{re.escape(plain.stem)}(\.\d+)?\.json", path.name)
            if is_its_own and not self.is_loaded_elsewhere(path, step.path):
                return path
        path = plain
        number = 1
        while self.is_loaded_elsewhere(path, step.path):
            number += 1
            path = plain.with_suffix(f".{number}.json")
        return path

    def is_loaded_elsewhere(self, plan: Path, pipeline: Path) -> bool:
        if not plan.exists():
            return False
        own = pipeline.resolve()
        return any(plan in plans for other, plans in self._plans_by_pipeline.items() if other != own)

    @cached_property
    def _plans_by_pipeline(self) -> dict[Path, set[Path]]:
        found = {}
        for path in _yaml_files():
            with suppress(InputError, OSError):
                if path.is_file():
                    text = read_bytes(path, _MAX_PIPELINE_BYTES).decode(errors="replace")
                    found[path.resolve()] = plans_named_in(text)
        return found


def plans_of(step: Step) -> set[Path]:
    return plans_named_in("\n".join(entry.text for entry in step.entries))


def plans_named_in(text: str) -> set[Path]:
    return {FOLDER / name for name in _PLAN_NAME.findall(text)}


def _yaml_files() -> Iterator[Path]:
    for folder, inner, names in os.walk("."):
        inner[:] = [name for name in inner if _may_hold_pipelines(Path(folder, name))]
        for name in names:
            if name.endswith((".yml", ".yaml")):
                yield Path(folder, name)


def _may_hold_pipelines(folder: Path) -> bool:
    """A folder with plans of its own is another project's."""
    if folder.name in (".git", "node_modules"):
        return False
    try:
        return not (folder / "pyvenv.cfg").exists() and not (folder / FOLDER).exists()
    except OSError:
        return False
