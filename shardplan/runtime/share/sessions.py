"""A pytest session's way to the claims of its command."""

from __future__ import annotations

from typing import Any

from .. import reruns
from ..job import Job, Session, write
from .claims import Claims
from .planned import SharedCommand
from .shard import Shard
from .variants import variant_of_session


class SessionClaims:
    def __init__(self, config: Any, job: Job, session: Session) -> None:
        shard = Shard.of_session(job)
        config.add_cleanup(shard.close)
        self.command = SharedCommand(job.plan, job.command)
        self.claims = Claims(shard, self.command)
        self._name = session.key
        if self.command.is_script:
            variant = session.file(".variant")
            if not variant.exists():  # xdist's workers go by their controller's.
                write(variant, variant_of_session(shard.memory, job, config.invocation_params.args))
            self._name += f"/{variant.read_text()}"
        # A session that repeats an earlier one may exist on this shard alone, so the two have the same claims.
        self.selection = session.key.partition("-")[0] if self.command.is_script else ""
        # Such a session selects other tests each time, or runs each on every worker.
        self.records_passes = not reruns.is_rerun(config) and getattr(config.option, "dist", "") != "each"

    def pass_name(self, work: str, contents: str) -> str:
        return f"{self.command.id}/{self._name}/{contents}/{work}"
