"""pytest's reports name files from its rootdir, which need not be the folder that it runs in."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from shardplan.model import Folder, TestCall, file_of

_MARKS_OF_A_ROOTDIR = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


def respell_from_rootdir(recorded: Iterable[str], call: TestCall, folder: Folder) -> dict[str, str]:
    """Each recorded file that is in the checkout under the rootdir and that the call runs, in the call's spelling."""
    targets = {target: folder.locate(target) for target in map(file_of, call.targets or ["."])}
    rootdir = _rootdir(call, folder, list(targets.values()))
    if rootdir is None:
        return {}
    spelled = {}
    for name in recorded:
        path = Path(os.path.normpath(rootdir / name))
        for target, place in targets.items():
            if path.is_relative_to(place) and is_file(path):
                spelled[name] = posixpath.normpath(f"{target}/{path.relative_to(place).as_posix()}")
    return {name: path for name, path in spelled.items() if not call.leaves_out(path)}


def _rootdir(call: TestCall, folder: Folder, targets: list[Path]) -> Path | None:
    """The rootdir, unless it is the call's own folder or the checkout's. Paths from those are matched as text."""
    if call.rootdir:
        return folder.locate(call.rootdir)
    if any(target.is_absolute() for target in targets):
        return None
    shared = Path(os.path.commonpath(targets))
    for place in (shared, *shared.parents):
        if any(is_file(place / name) for name in _MARKS_OF_A_ROOTDIR):
            return None if place in (Path(), folder.path) else place
    return None


def is_file(path: Path) -> bool:
    """A recorded name may be too long for a path, where `Path.is_file` would raise."""
    return os.path.isfile(path)  # noqa: PTH113
