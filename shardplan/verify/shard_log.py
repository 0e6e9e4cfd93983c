"""What a shard's log shows that it ran."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardplan.config import StepSettings
from shardplan.dialects.job_script import Script
from shardplan.ingest.log import Log
from shardplan.ingest.log_job import fill_from_log
from shardplan.ingest.log_spans import find_spans, intervals
from shardplan.model.job import Job
from shardplan.runners import calls_in

_NO_PYTEST_IS_FASTER_S = 0.05


@dataclass
class ShardLog:
    job: Job  # its shard is the one that the job took itself for
    source: str
    script: Script | None
    ran: set[str] = field(default_factory=set)  # command ids
    cut_short: set[str] = field(default_factory=set)  # of those, the ones whose pytest never printed its last line
    tests: dict[str, set[str]] = field(default_factory=dict)  # the ids that pytest printed, by command id


def read_shard_log(job: Job, log: Log, scripts: Sequence[Script], settings: StepSettings, source: str) -> ShardLog:
    marked = [header for header in log.headers if header.id]
    job.shard = marked[0].shard if marked else job.shard
    script = fill_from_log(job, log, scripts, settings)
    seen = ShardLog(job, source, script, {header.id for header in marked})
    for span in find_spans(log, script, job.shard):
        if span.command is None:
            continue
        # vLLM prints a header even where the guard then skips the command.
        took = span.end - span.start if span.start is not None and span.end is not None else None
        if (
            span.sessions
            or (took is None and job.state == "passed" and not calls_in(span.command.text))
            or (took is not None and (took >= _NO_PYTEST_IS_FASTER_S or not calls_in(span.command.text)))
        ):
            seen.ran.add(span.command.id)
        seen.cut_short |= {span.command.id} if any(session.is_open for session in span.sessions) else set()
        names = {name for session in span.sessions for name in session.seconds if "::" in name}
        seen.tests[span.command.id] = names
    if script and not marked:
        for header, _, sessions in intervals(log, log.headers, 0):
            commands = script.entries[header.number - 1].commands
            seen.ran |= {commands[0].id} if sessions and len(commands) == 1 else set()
    return seen
