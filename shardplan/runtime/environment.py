"""Switches the runtime on for another process, and hides it from tests."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

PLUGIN = "shardplan_runtime.plugin"
# The folder that is on PYTHONPATH. start.sh makes it, inside the folder of one command.
IMPORT_FOLDER = Path(__file__).parent.parent
# job.sh spells the folder so when it takes the place of an empty PYTHONPATH.
_STAND_IN = f"{IMPORT_FOLDER}/"
# A step that says `set -a` exports job.sh's own variables too.
_OWN_VARIABLES = ("SHARDPLAN_PATH", "_shardplan_")


def switched_on(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to set so that a pytest with this environment loads the runtime."""
    path = environ.get("PYTHONPATH", "")
    if not path:
        path = _STAND_IN
    elif str(IMPORT_FOLDER) not in path:
        path = f"{path}:{IMPORT_FOLDER}"
    plugins = [name for name in environ.get("PYTEST_PLUGINS", "").split(",") if name not in ("", PLUGIN)]
    return {"PYTHONPATH": path, "PYTEST_PLUGINS": ",".join([*plugins, PLUGIN]), "SHARDPLAN_PATH": str(IMPORT_FOLDER)}


def hide() -> Callable[[], None]:
    """Takes the runtime out of this process's environment. The result puts it back, for a second `pytest.main()`."""
    shown_path = os.environ.get("PATH", "")
    _hide_from_imports(sys.path)
    # xdist keeps a copy of sys.path for its workers.
    _hide_from_imports(getattr(sys.modules.get("xdist.plugin"), "_sys_path", []))

    command_folder = IMPORT_FOLDER.parent
    _remove("PATH", ":", [f"{command_folder}/shims", f"{command_folder}/docker-shims"])
    _remove("PYTEST_PLUGINS", ",", [PLUGIN])
    if "PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(_STAND_IN, "")
    _remove("PYTHONPATH", ":", [str(IMPORT_FOLDER)])
    for name in list(os.environ):
        if name.startswith(_OWN_VARIABLES):
            del os.environ[name]
    hidden_path = os.environ.get("PATH")

    def show() -> None:
        os.environ.update(switched_on(os.environ))
        if hidden_path is not None and os.environ.get("PATH") == hidden_path:
            os.environ["PATH"] = shown_path
        sys.path.append(str(IMPORT_FOLDER))

    return show


def _hide_from_imports(import_path: list[str]) -> None:
    # `PYTHONPATH=$PYTHONPATH:src` would have left an empty entry, which means the current folder.
    entries = os.environ.get("PYTHONPATH", "").split(":")
    has_current_folder = any(Path(entry).absolute() == Path.cwd() for entry in entries)
    if _STAND_IN in entries and len(entries) > 1 and not has_current_folder and str(IMPORT_FOLDER) in import_path:
        import_path[import_path.index(str(IMPORT_FOLDER))] = str(Path.cwd())
    import_path[:] = [entry for entry in import_path if entry != str(IMPORT_FOLDER)]


def _remove(name: str, separator: str, ours: list[str]) -> None:
    entries = [entry for entry in os.environ.get(name, "").split(separator) if entry not in ours]
    if separator.join(entries):
        os.environ[name] = separator.join(entries)
    else:
        os.environ.pop(name, None)
