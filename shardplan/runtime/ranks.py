"""The ranks that mpirun or torchrun starts. Each is a session, and finish.sh runs this module to join them."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from . import manifest
from .job import Job, write

# The variables with each launcher's rank, its number of ranks, and the number of them on this machine.
# A launcher that another may have started comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("RANK", "WORLD_SIZE", "LOCAL_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
)
_WORST_LAST = ("skipped", "xfailed", "passed", "not run", "crashed", "failed")


class Rank(NamedTuple):
    number: int = 0
    of: int = 1
    all_are_here: bool = True


def of_this_process(job: Job) -> Rank:
    """What the job was given does not count, since its agent may itself run under a launcher."""
    given = job.facts["rank_variables"].splitlines()
    ranks = []
    for names in _LAUNCHERS:
        number, size, here = (os.environ.get(name, "") for name in names)
        is_new = any(f"{name}={os.environ[name]}" not in given for name in names if name in os.environ)
        if is_new and number.isdecimal() and size.isdecimal() and int(size) > 1:
            ranks.append(Rank(int(number), int(size), all_are_here=here in ("", size)))
    if not ranks:
        return Rank()
    return ranks[0]._replace(all_are_here=all(rank.all_are_here for rank in ranks))


def join_manifests(job: Job) -> None:
    """Leaves one session for each launch, so that its tests and their times count once."""
    launches: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for path in job.sessions.glob("[0-9]*.json"):
        if not path.with_suffix(".finished").exists():
            manifest.complete(path)
        found = json.loads(path.read_text())
        launches[found["session_key"]].append(found)
    for ranks in launches.values():
        ranks.sort(key=lambda found: found.get("rank", 0))
        joined = _joined(ranks)
        stem, *others = (job.sessions / f"{found['session']:04}" for found in ranks)
        manifest.save(job, stem, joined)
        write(stem.with_suffix(".journal"), "")
        if joined["exit_status"] is None:
            stem.with_suffix(".finished").unlink(missing_ok=True)
        else:
            write(stem.with_suffix(".finished"), "")
        for other in others:
            other.with_suffix(".claim").unlink()


def _joined(ranks: list[dict[str, Any]]) -> dict[str, Any]:
    """Each test has its worst outcome on any rank. The times are those of the slowest rank."""
    statuses = [found.get("exit_status") for found in ranks]
    status = next(filter(None, statuses), None if None in statuses else 0)
    # A launcher stops the other ranks when one has failed, so how far those got says nothing.
    telling = [found for found in ranks if not status or found.get("exit_status") is not None]
    telling.sort(key=lambda found: -(found.get("seconds") or 0))

    joined = dict(next((found for found in ranks if found["collected"]), ranks[0]))
    joined.update({key: ranks[0][key] for key in ("run", "session")}, exit_status=status, ranks=len(ranks))
    joined.update({key: telling[0][key] for key in ("seconds", "startup_s", "fixtures") if key in telling[0]})
    joined.pop("rank", None)
    tests = {}
    for name, own in joined["tests"].items():
        results = [found["tests"].get(name, own) for found in telling]
        results += [result for found in ranks if (result := found["tests"].get(name, own))[0] == "failed"]
        tests[name] = max(results, key=lambda result: _WORST_LAST.index(result[0]))
    return joined | {"tests": tests}


if __name__ == "__main__":
    join_manifests(Job(Path.cwd()))
