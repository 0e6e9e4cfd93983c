"""Looks at the test files in the checkout. It never imports them."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from shardplan.pipeline import shell
from shardplan.pipeline.pytest_call import PytestCall
from shardplan.pipeline.step import Command, Step

_VLLM_ROOT = "/vllm-workspace"
_NOT_SEARCHED = {"build", "dist", "node_modules", "venv", "__pycache__"}


def starting_folder(step: Step) -> Path:
    """Where the step's first command runs, relative to the checkout."""
    if not step.vllm:
        return Path()
    return located(Path(), str(step.fields.get("working_dir") or f"{_VLLM_ROOT}/tests"))


def working_folder(step: Step, command: Command) -> Path:
    folder = starting_folder(step)
    for earlier in step.commands:
        if earlier is command:
            break
        for call in shell.calls(earlier.text) if earlier.changes_shell else ():
            if call.words[:1] == ("cd",) and len(call.words) == 2 and not call.in_subshell:
                folder = located(folder, call.words[1])
    return folder


def is_visible(folder: Path, call: PytestCall) -> bool:
    """Whether this checkout holds what the command runs, so that a file's absence means that it was deleted."""
    if call.by_package:
        return False
    if not call.targets:
        return any(_walk(folder))
    return all(located(folder, target.partition("::")[0]).exists() for target in call.targets)


def selected_files(folder: Path, call: PytestCall) -> list[str]:
    """The files that pytest's default patterns find under the command's targets, as the command spells them.

    None where a filter may leave them empty, or where pytest's `testpaths` may choose the targets.
    """
    found: set[str] = set()
    for target in () if call.filtered else call.targets:
        path = target.partition("::")[0]
        if located(folder, path).is_file():
            found.add(path)
        else:
            names = (posixpath.normpath(f"{path}/{name}") for name in _walk(located(folder, path)))
            found.update(name for name in names if not call.leaves_out(name))
    return sorted(found)


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED]
        tests = (n for n in names if n.endswith(".py") and (n.startswith("test_") or n.endswith("_test.py")))
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in tests)


def located(folder: Path, path: str) -> Path:
    if path == _VLLM_ROOT or path.startswith(_VLLM_ROOT + "/"):
        return Path(path.removeprefix(_VLLM_ROOT).strip("/"))
    return Path(os.path.normpath(folder / path))
