"""finish.sh runs this module when a cut command ends, to tell the store what a retry may leave out."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ..job import Job
from .claims import Claims
from .planned import SharedCommand
from .shard import Shard

_CANCELED = (130, 143)  # As job.sh ends on SIGINT and SIGTERM.


def end_command(job: Job, status: int) -> None:
    job.read_plan()
    claims = Claims(Shard.of_session(job), SharedCommand(job.plan, job.command))
    endings = [json.loads(path.read_text()) for path in job.sessions.glob("*.ending")]
    a_session_died = len(endings) < len(list(job.sessions.glob("*.claim")))
    a_test_failed = any(ending["failed"] for ending in endings)
    if any(ending["distrust"] for ending in endings) or (job.sessions / "fault").exists():
        claims.distrust_passes()
    elif status == 0 or a_test_failed or a_session_died:
        for ending in endings:
            for name in ending["passes"]:
                claims.record_pass(name)
    elif status not in _CANCELED:
        claims.distrust_passes()
    if status == 0 and not (job.sessions / "failed").exists():
        claims.record_drained()


if __name__ == "__main__":
    end_command(Job(Path.cwd()), int(sys.argv[1]))
