"""The lines that a job of a shared step prints about each test command."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from shardplan.history.logs.manifests import ClaimResult

CLAIM_START = "shardplan claim "

_LINE = re.compile(
    re.escape(CLAIM_START) + r"(?P<id>\w{1,64}) shard (?P<shard>\d{1,6})/(?P<count>\d{1,6}) retry (?P<retry>\d{1,9}): "
    r"(?:ended with (?P<status>\d{1,3})|(?P<outcome>claimed|unclaimed|taken|left|passed))\b(?P<remark>.*)"
)
_HOLDER = re.compile(r"shard (\d{1,6}) holds it")
_LEFT_BY_THE_PLAN = "it is for other shards"  # Any other remark on such a line is the store's fault.
_LONGEST_REMARK = 300  # It may be quoted in each of thousands of findings.


class SharedJob(NamedTuple):
    shard: int
    shards: int
    retry: int


@dataclass
class LoggedClaim:
    result: ClaimResult
    start: float
    first_session: int  # Its position in `Log.sessions`. The order is used, since many lines can share one timestamp.
    end: float | None = None  # None if the log ends in the command.
    end_session: int | None = None


@dataclass
class LogClaims:
    job: SharedJob | None = None  # None in the log of a job that shared no work, or that failed before its first test.
    by_command: dict[str, LoggedClaim] = field(default_factory=dict)  # By id, in the order of the log.

    @property
    def latest(self) -> LoggedClaim | None:
        return next(reversed(self.by_command.values()), None)

    def read(self, time: float, text: str, sessions_so_far: int) -> bool:
        """Returns whether it is a line of this job. A test may print those of another."""
        line = _LINE.match(text)
        if not line:
            return False
        job = SharedJob(int(line["shard"]), int(line["count"]), int(line["retry"]))
        if job.shard >= job.shards or self.job not in (None, job):
            return False
        claim = self.by_command.get(line["id"])
        if line["outcome"] and claim is None:
            self.job = job
            self._end_latest(time, sessions_so_far)
            self.by_command[line["id"]] = LoggedClaim(_result_in(line), time, sessions_so_far)
            return True
        if line["status"] and claim is not None and claim is self.latest:
            self._end_latest(time, sessions_so_far)
            claim.result.status = int(line["status"])
            return True
        return False

    def note_marker(self, command_id: str, time: float) -> None:
        """The command's time starts at its marker, so that no part of the claim counts."""
        claim = self.by_command.get(command_id)
        if claim and claim.end is None:
            claim.start = time

    def has_left_behind(self, session: int) -> bool:
        """Whether the command that started the session at this position is over."""
        claim = self.latest
        return claim is not None and session < (claim.end_session or claim.first_session)

    def _end_latest(self, time: float, sessions_so_far: int) -> None:
        claim = self.latest
        if claim and claim.end is None:
            claim.end = time
            claim.end_session = sessions_so_far


def _result_in(line: re.Match[str]) -> ClaimResult:
    result = ClaimResult.model_validate({"outcome": line["outcome"]})
    remark = line["remark"].strip().removeprefix("(").removesuffix(")")[:_LONGEST_REMARK]
    if holder := _HOLDER.fullmatch(remark):
        result.holder = int(holder[1])
    elif result.outcome in ("unclaimed", "left") and remark != _LEFT_BY_THE_PLAN:
        result.fault = remark
    return result
