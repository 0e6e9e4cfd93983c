"""Switches the runtime on for another process, and hides it from tests and from their pytests."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .job import Job
from .plans import digest_of

PLUGIN = "shardplan_runtime"
# The folder that is on PYTHONPATH. start.sh makes it, inside the folder of one command.
IMPORT_FOLDER = Path(__file__).parent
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


def hide_from_tests() -> Callable[[], None]:
    """Takes the runtime out of this process's environment. The result puts it back, for a second `pytest.main()`."""
    shown_path = os.environ.get("PATH", "")
    _hide_from_imports(sys.path)
    # xdist keeps a copy of sys.path for its workers.
    _hide_from_imports(getattr(sys.modules.get("xdist.plugin"), "_sys_path", []))

    _remove_entries("PATH", ":", [f"{IMPORT_FOLDER.parent}/{name}" for name in ("shims", "docker-shims")])
    _remove_entries("PYTEST_PLUGINS", ",", [PLUGIN])
    if "PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(_STAND_IN, "")
    _remove_entries("PYTHONPATH", ":", [str(IMPORT_FOLDER)])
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


def _remove_entries(name: str, separator: str, ours: list[str]) -> None:
    entries = [entry for entry in os.environ.get(name, "").split(separator) if entry not in ours]
    if separator.join(entries):
        os.environ[name] = separator.join(entries)
    else:
        os.environ.pop(name, None)


def is_nested(job: Job) -> bool:
    """Whether a running pytest started this one, with an environment that it saved before the runtime was hidden."""
    return any((job.sessions / f"{process}.running").exists() for process in _ancestry())


def mark_as_running(job: Job) -> Callable[[], None]:
    """Marks this pytest as running, until the result is called."""
    _look_for_strays(job)
    marker = f"{_ancestry()[0]}.running"
    job.note(marker)

    def leave() -> None:
        job.note("quiet")
        (job.sessions / marker).unlink(missing_ok=True)

    return leave


def _look_for_strays(job: Job) -> None:
    """A cache that was written while no pytest was marked shows one that lost the runtime. finish.sh looks too."""
    quiet = job.sessions / "quiet"
    quiet_since = quiet.stat().st_mtime_ns
    if job.facts["shared_checkout"] or any(job.sessions.glob("*.running")):
        return
    search = ["find", str(job.root), "-maxdepth", "7", "-name", ".git", "-prune", "-o"]
    search += ["-path", "*/.pytest_cache/v/cache/nodeids", "-newer", str(quiet), "-print"]
    with suppress(OSError):
        found = subprocess.run(search, capture_output=True, check=False).stdout
        # Another pytest may have started during the search.
        if found and not any(job.sessions.glob("*.running")) and quiet.stat().st_mtime_ns == quiet_since:
            job.note("stray", found.decode(errors="replace"))


def _ancestry() -> list[str]:
    """This process and, where Linux tells, those above it. Containers reuse process ids, so more goes with each."""
    processes = []
    pid = str(os.getpid())
    with suppress(OSError, IndexError):
        namespace = str(Path("/proc/self/ns/pid").readlink())
        while pid != "0":
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            parent = fields[1]
            started = fields[19]
            processes.append(digest_of([namespace, pid, started]))
            pid = parent
    return processes or [pid]


def running_coverage() -> Any:
    """The Coverage object that measures now, or None."""
    coverage_class: Any = getattr(sys.modules.get("coverage"), "Coverage", None)
    return coverage_class.current() if hasattr(coverage_class, "current") else None
