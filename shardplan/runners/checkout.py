"""Looks at the test files in the checkout. It never imports them."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from shardplan.model.folder import Folder
from shardplan.runners.pytest import TestCall

_NOT_SEARCHED = {"build", "dist", "node_modules", "venv", "__pycache__"}


def is_visible(folder: Folder, call: TestCall) -> bool:
    """Whether this checkout holds what the command runs, so that a file's absence means that it was deleted."""
    if call.by_package:
        return False
    if not call.targets:
        return any(_walk(folder.path))
    return all(folder.locate(target.partition("::")[0]).exists() for target in call.targets)


def selected_files(folder: Folder, call: TestCall) -> list[str]:
    """The files that pytest's default patterns find under the command's targets, as the command spells them.

    None where a filter may leave them empty, or where pytest's `testpaths` may choose the targets.
    """
    found: set[str] = set()
    for target in () if call.filtered else call.targets:
        path = target.partition("::")[0]
        if folder.locate(path).is_file():
            found.add(path)
        else:
            names = (posixpath.normpath(f"{path}/{name}") for name in _walk(folder.locate(path)))
            found.update(name for name in names if not call.leaves_out(name))
    return sorted(found)


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED]
        tests = (n for n in names if n.endswith(".py") and (n.startswith("test_") or n.endswith("_test.py")))
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in tests)
