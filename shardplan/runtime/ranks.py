"""The ranks that mpirun or torchrun starts. Each is a session, and finish.sh calls this to join them."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from .job import Job, JobError, read_json, write
from .manifest import save_manifest
from .session import Feature, Session

# The variables with each launcher's rank, its number of ranks, and the number of them on this machine.
# A launcher that another may have started comes later, and wins.
_LAUNCHERS = (
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"),
    ("RANK", "WORLD_SIZE", "LOCAL_SIZE"),
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)
_WORST_LAST = ("skipped", "xfailed", "passed", "not run", "crashed", "failed")


class Ranks(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        return True  # The job that combines coverage names its sessions as the shards did.

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # What the job was given does not count, since its agent may itself run under a launcher.
        given = self.job.facts["rank_variables"].splitlines()
        for names in _LAUNCHERS:
            number, size, here = (os.environ.get(name, "") for name in names)
            is_new = any(f"{name}={os.environ[name]}" not in given for name in names if name in os.environ)
            if not (is_new and number.isdecimal() and size.isdecimal() and int(size) > 1):
                continue
            if here not in ("", size) and len(self.job.shards) > 1:
                why = "some ranks run on other machines, which would not be split"
                raise JobError(f"{why}. List the command under `never_split`.")
            session.rank = int(number)
            session.rank_count = int(size)

    def start(self) -> None:
        if self.session.rank_count > 1:
            self.job.note("ranks", self.session.file("").name)

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        if self.session.rank:
            manifest["rank"] = self.session.rank


def join_ranks(job: Job, _: Path) -> None:
    """Leaves one session for each launch, so that its tests and their times count once."""
    launches: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for path in job.sessions.glob("[0-9]*.json"):
        found = read_json(path)
        launches[found["session_key"]].append(found)
    for ranks in launches.values():
        ranks.sort(key=lambda found: found.get("rank", 0))
        joined = _joined_manifest(ranks)
        stem, *others = (job.sessions / f"{found['session']:04}" for found in ranks)
        save_manifest(job, stem, joined)
        if joined["exit_status"] is None:
            stem.with_suffix(".finished").unlink(missing_ok=True)
        else:
            write(stem.with_suffix(".finished"), "")
        for other in others:
            other.with_suffix(".claim").unlink()


def _joined_manifest(ranks: list[dict[str, Any]]) -> dict[str, Any]:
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
