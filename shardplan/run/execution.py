"""`shardplan exec`: works out this job's part of the names, runs it, and leaves a manifest for `audit`.

Every job splits the names for itself, so nothing of the machine may enter the split.
"""

import json
import os
import re
import secrets
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.errors import InputError, ShardplanError
from shardplan.files import MIB, file_name, write_atomically
from shardplan.history import StepHistory
from shardplan.model import COUNT, INDEX, Job, JobName, command_id
from shardplan.plan import Goal, in_whole_files, split_names
from shardplan.quantities import plural
from shardplan.run.names import Listing, Source, manifest_folder
from shardplan.run.patterns import Reading, inseparable
from shardplan.run.processes import Signals, as_a_shell_reports
from shardplan.run.runners import Runner
from shardplan.runtime.manifest import log_lines
from shardplan.runtime.ownership import digested
from shardplan.runtime.plans import RUNTIME_FORMAT, WRONG_SHARD_EXIT, digest_of
from shardplan.text import inform, warn

__all__ = ["Reading", "Runner", "Source", "run_part", "this_job"]

_MAX_COUNT = 10_000  # The most that a manifest can state.
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_POINTER_BYTES = 8  # The system counts one for each argument and each variable.
_LARGEST_ARG_MAX = 2 * MIB  # Linux's usual limit. With an unlimited stack, it reports more than it allows.
# These two are a shell's statuses.
_CANNOT_RUN = 126
_NOT_FOUND = 127


class WrongShard(ShardplanError):
    exit_code = WRONG_SHARD_EXIT


def this_job(flag: str | None) -> JobName:
    """Raises WrongShard on any doubt, since a guess would lose tests or run all of them on every shard."""
    if flag is None:
        return _buildkites_job()
    number, _, total = flag.partition("/")
    if not (_NUMBER.fullmatch(number) and _NUMBER.fullmatch(total) and 1 <= int(number) <= int(total) <= _MAX_COUNT):
        hint = f"Write I/N, with I from 1 to N, and N up to {_MAX_COUNT:,}."
        raise WrongShard(f"--shard {flag[:40]!r} names no job", hint=hint)
    job = JobName(os.environ.get("BUILDKITE_STEP_KEY", ""), int(number) - 1, int(total))
    if os.environ.get(COUNT, "") not in ("", "1") and (theirs := _buildkites_job()) != job:
        raise WrongShard(f"--shard is {flag}, but this is Buildkite's job {theirs.number}", hint="Leave --shard out.")
    return job


def _buildkites_job() -> JobName:
    step = os.environ.get("BUILDKITE_STEP_KEY", "")
    index = os.environ.get(INDEX, "")
    total = os.environ.get(COUNT, "")
    if _NUMBER.fullmatch(index) and _NUMBER.fullmatch(total) and int(index) < int(total) <= _MAX_COUNT:
        return JobName(step, int(index), int(total))
    hint = "Pass both on to the container or wrapper. Outside Buildkite, pass --shard I/N; 1/1 runs every name."
    if index or total:
        given = f"{INDEX} is {index[:40]!r} and {COUNT} is {total[:40]!r}"
        raise WrongShard(f"{given}, but it takes a count from 1 to {_MAX_COUNT:,} and an index below it", hint=hint)
    if not _agent_shows_a_lone_job():
        raise WrongShard(f"{INDEX} and {COUNT} are not set, so this job's part is unknown", hint=hint)
    return JobName(step, 0, 1)


def _agent_shows_a_lone_job() -> bool:
    """Buildkite sets neither variable for a step of one job. Only the agent's list tells that from losing them."""
    try:
        lines = Path(os.environ["BUILDKITE_ENV_FILE"]).read_bytes().splitlines()
    except (KeyError, OSError):
        return False
    names = {os.fsdecode(line.partition(b"=")[0]) for line in lines}
    return "BUILDKITE_JOB_ID" in names and names.isdisjoint([INDEX, COUNT])


def run_part(
    job: JobName, source: Source, runner: Runner, history: Sequence[Job] | None, settings: Settings, stdout: int | None
) -> tuple[list[str], int]:
    """Returns the job's names, and the status of the first batch of them that failed, or else 0.

    `history` is None where no times were asked for, so that their lack gets no warning.
    """
    listing = runner.words_for(source.listing())
    groups = inseparable(listing, runner.reading)
    largest = max(groups, key=len)
    if len(largest) > 1 and job.shards > 1:
        example = f"{min(largest, key=len)} keeps {plural(len(largest) - 1, 'other')} with it"
        inform(f"A name stays on one shard with those that it may match: {example}.")
    groups = in_whole_files(groups, settings.for_step(job.step))
    shards = _split(groups, job, history)

    own = set(shards[job.shard])
    batches = _batches([group for group in groups if own.issuperset(group)], listing, runner)
    if len(batches) > 1:
        inform(f"The names do not fit on one command line, so the runner runs {len(batches)} times.")
    manifest = _Manifest(job, source.command(runner.program), shards)
    with Signals() as signals:
        statuses = list(_run_batches(runner, batches, manifest, signals, stdout))
        status = next(filter(None, statuses), 0)
        manifest.finish(status)
    return shards[job.shard], status


def _split(groups: list[list[str]], job: JobName, history: Sequence[Job] | None) -> list[list[str]]:
    """Each shard's names, sorted. Those of one group go to one shard, and the last shards may have none."""
    # Another step may run the same names at another speed. Its times serve only until this step has records.
    records = history or []
    has_records = job.step and any(record.step == job.step for record in records)
    times = StepHistory.of(records, job.step if has_records else None)
    split = split_names(groups, times, Goal(budget_s=None, shards=job.shards))
    shards = [sorted(shard) for shard in split.shards]
    shards += [[]] * (job.shards - len(shards))

    total = sum(map(len, shards))
    if split.warning:
        warn(split.warning)
    if history is not None and split.unknown:
        warn(f"{plural(len(split.unknown), 'name')} of {total:,} had no time, such as {split.unknown[0]}")
    has = f"Job {job.number}, which is shard {job.shard}, has {len(shards[job.shard]):,} of {plural(total, 'name')}"
    if shards[job.shard]:
        inform(f"{has}, balanced by {'recorded times' if split.test_s else 'the number of names'}.")
    else:
        inform(f"{has}, so the runner is not started.")
    return shards


def _batches(groups: list[list[str]], listing: Listing, runner: Runner) -> list[Listing]:
    """As few as the system's limit on arguments allows, and none for no names. A group stays in one batch."""
    variables = [f"{name}={value}" for name, value in os.environ.items()]
    limit = min(os.sysconf("SC_ARG_MAX"), _LARGEST_ARG_MAX)
    # Half is left free, for a runner that passes the names on with more arguments and variables.
    room = (limit - _bytes_taken(runner.line_with(variables))) // 2
    batches: list[Listing] = []
    taken = 0
    for group in groups:
        words = {name: listing[name] for name in group}
        needed = _bytes_taken(words.values())
        if not batches or taken + needed > room:
            batches.append({})
            taken = 0
        batches[-1].update(words)
        taken += needed
    return batches


def _bytes_taken(words: Iterable[str]) -> int:
    return sum(len(os.fsencode(word)) + 1 + _POINTER_BYTES for word in words)


def _run_batches(
    runner: Runner, batches: list[Listing], manifest: "_Manifest", signals: Signals, stdout: int | None
) -> Iterator[int]:
    """Yields each batch's status. A failure does not stop the later batches, but a signal to this process does."""
    for batch in batches:
        if signals.received:
            yield signals.exit_status
            return
        manifest.set_outcome(batch, "crashed")  # This stands if the job is killed.
        try:
            status = signals.run(runner.line_with(batch.values()), stdout)
        except OSError as error:
            message = f"{runner.program}: cannot be run ({error.strerror}). Check the runner's line and PATH."
            warn(message, prefix="error")
            manifest.set_outcome(batch, "not run")
            yield _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            return
        if status >= 0 and not signals.received:
            manifest.set_outcome(batch, "failed" if status else "passed")
        yield as_a_shell_reports(status)


class _Manifest:
    """It is saved at once and after each change, so a job that is killed still shows what it owned."""

    def __init__(self, job: JobName, command: str, shards: list[list[str]]) -> None:
        self._began = time.monotonic()
        retry = os.environ.get("BUILDKITE_RETRY_COUNT", "")
        self._fields: dict[str, Any] = {
            "shardplan_manifest": RUNTIME_FORMAT,
            "names": True,
            "run": secrets.token_hex(16),
            "attempt": secrets.token_hex(5),
            "step": job.step or os.environ.get("BUILDKITE_STEP_ID") or "exec",
            "build": os.environ.get("BUILDKITE_BUILD_NUMBER", ""),
            "job": os.environ.get("BUILDKITE_JOB_ID", ""),
            "retry": int(retry) if retry.isdecimal() else 0,
            "queue": os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE", ""),
            "shard": job.shard,
            "count": job.shards,
            "began": time.time(),
        }
        self._path: Path | None = None
        nth = self._claim_file(command)
        identity = command_id(command, nth)
        names = sorted(chain.from_iterable(shards))
        # As in a pytest session, it names the part of the shard before it, so that an audit can name what was lost.
        neighbours = shards[job.shard - 1] if job.shards > 1 else []
        self._fields |= {
            "command": identity,
            "commands": [{"id": identity, "command": command, "nth": nth, "shards": "all"}],
            "session": 1,
            "session_key": f"{identity}-1",
            "folder": ".",
            "plan": digest_of({"shards": shards}),
            "collected": True,
            "collection_size": len(names),
            "collection_digest": digest_of(names),
            "tests": {},
            "left_tests": dict.fromkeys(map(digested, neighbours), 1),
        }
        self.set_outcome(shards[job.shard], "not run")

    def set_outcome(self, names: Iterable[str], outcome: str) -> None:
        """A runner gives one status for all its names, and no name's own time."""
        for name in names:
            self._fields["tests"][digested(name)] = [outcome, None]
        self._save()

    def finish(self, status: int) -> None:
        self._fields["exit_status"] = status
        self._fields["seconds"] = round(time.monotonic() - self._began, 3)
        self._save()
        # Stdout may be piped into a report. The runner may also have left its last line open.
        sys.stderr.write("\n" + log_lines(self._fields))
        sys.stderr.flush()

    def _claim_file(self, command: str) -> int:
        """Makes a new file, and returns which of this job's commands with that text this is, from 1."""
        fields = self._fields
        job = digest_of({name: fields[name] for name in ("build", "job", "retry", "count")})
        folder = manifest_folder().absolute()
        nth = 1
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for nth in count(1):
                path = folder / file_name(fields["step"], f"-{fields['shard']}-{command_id(command, nth)}-{job}.json")
                with suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    self._path = path
                    break
        except OSError as error:
            self._give_up_the_file(f"{folder}: {error.strerror}")
        return nth

    def _save(self) -> None:
        if self._path is None:
            return
        try:
            write_atomically(self._path, json.dumps(self._fields) + "\n")
        except InputError as error:
            self._give_up_the_file(str(error))

    def _give_up_the_file(self, why: str) -> None:
        self._path = None
        warn(f"{why}. The manifest is only in the log; set SHARDPLAN_MANIFEST_DIR to a folder that can be written")
