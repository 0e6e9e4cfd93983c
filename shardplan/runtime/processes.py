"""Keeps track of the command's running pytests, to tell one that a test started and one that lost the runtime."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .job import Job, digest_of


def is_nested(job: Job) -> bool:
    """Whether a running pytest started this one, with an environment that it saved before the runtime was hidden."""
    return any((job.sessions / f"{process}.running").exists() for process in _ancestry())


def enter(job: Job) -> Callable[[], None]:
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
