"""Reads a step's named jobs as the one step that they were made from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import zip_longest
from typing import NamedTuple

from shardplan.model import Command, Entry, Guard, JobFault, JobHeader, JobName, Obstacle, Shard, Step, step_label_of
from shardplan.pipeline.dialects.base import Dialect
from shardplan.pipeline.forms.jobs import lines
from shardplan.pipeline.reading.commands import Unreadable, WrittenEntry, reader_for
from shardplan.pipeline.reading.job_entries import header_among, read_job
from shardplan.pipeline.reading.job_groups import COMMAND_NAMES, JobGroup, Member, commands_in, key_of
from shardplan.pipeline.reading.source import EntrySource, StepSource, written_commands

_SAME_IN_ALL = "Make the same change in every job. If it is a test, list it under `tests` in the settings."


@dataclass(frozen=True, eq=False)
class _Line:
    """An entry of one job."""

    entry: Entry
    source: EntrySource
    name: JobName
    setup_before: int  # How many of the shared entries come before it.
    rank: Decimal = Decimal(0)

    @property
    def command(self) -> Command:
        return self.entry.commands[0]

    @property
    def guard(self) -> Guard:
        assert self.command.guard
        return self.command.guard


class _Job(NamedTuple):
    header: JobHeader  # With the name that the job should have.
    line: int
    entries: tuple[Entry, ...]
    own_lines: list[_Line]  # Those that say which job it is.
    shared: list[_Line]
    tests: list[_Line]


def as_one_step(first: Step, group: JobGroup) -> Step:
    """The first job, or its mirror, with the step's own label and count."""
    has_key = first.has_key and not group.is_keyless
    jobs = []
    for member in sorted(group.members, key=lambda member: member.name):
        name = member.name._replace(step=first.key)
        written_key = "" if first.parent else key_of(member.node)
        jobs.append(Shard(name, written_key or name.key, member.node.line))
    label = step_label_of(first.label)
    return replace(first, label=label, count=group.shards, has_key=has_key, jobs=tuple(jobs), job_faults=group.faults)


def fold(step: Step, source: StepSource, group: JobGroup, dialect: Dialect) -> tuple[Step, StepSource]:
    """The step, or its mirror, with the commands of all its jobs. Raises Unreadable."""
    jobs = [_read(holder, step, dialect) for holder in _holders(step, group, dialect)]
    tests = _ranked(jobs)
    faults = list(group.faults)
    if not faults:
        faults += [*_faults_of_own_lines(jobs), *_faults_of_setup(jobs)]
    if not faults:
        faults += [*_faults_of_cuts(tests), *_repeated_tests(jobs[0], tests)]
    merged = _merged(jobs[0], tests)
    entries_of = {job.header.name.shard: job.entries for job in jobs}
    own = set(tests)
    written = []
    for line in merged:
        written.append(WrittenEntry(line.entry.text, line.entry.line, line.guard if line in own else None))
    step = replace(
        step,
        entries=reader_for(step).read(written),
        jobs=tuple(replace(job, entries=entries_of.get(job.name.shard, ())) for job in step.jobs),
        job_faults=tuple(faults),
    )
    if faults:
        step = step.with_limits(unreadable=Obstacle(faults[0].line, f"{faults[0].message}. {faults[0].fix}"))
    return step, replace(source, entries=tuple(line.source for line in merged))


def _holders(step: Step, group: JobGroup, dialect: Dialect) -> list[Member]:
    """What has the commands in each job: the job itself, or its mirror. A job that lacks the mirror is a fault."""
    if not step.parent or step.inherits_commands:
        return group.members
    holders = []
    for name, node in group.members:
        for mirror in dialect.mirrors(step.parent.key, node):
            if mirror.key == step.key and mirror.own_fields.keys() & set(COMMAND_NAMES):
                holders.append(Member(name._replace(step=step.key), mirror.node))
    return holders


def _read(holder: Member, step: Step, dialect: Dialect) -> _Job:
    if set(COMMAND_NAMES) <= holder.node.merged().keys():
        raise Unreadable(Obstacle(holder.node.line, "it has both `command` and `commands`; keep one"))
    written = written_commands(commands_in(holder.node), lone_block_is_a_script=dialect.lone_block_is_a_script)
    header = replace(header_among(written.entries) or JobHeader(holder.name), name=holder.name)
    entries = read_job(reader_for(step), written.entries, header)
    job = _Job(header, holder.node.line, entries, [], [], [])
    for entry, source in zip(entries, written.sources, strict=True):
        line = _Line(entry, source, holder.name, len(job.shared))
        guard = entry.commands[0].guard if entry.commands else None
        if lines.is_added(entry.text):
            job.own_lines.append(line)
        elif guard and guard.form == "job":
            job.tests.append(line)
        else:
            job.shared.append(line)
    return job


def _ranked(jobs: Sequence[_Job]) -> list[_Line]:
    """All the tests, in the step's order. Each job's tests keep the order that they have in it."""
    in_use = {line.guard.rank for job in jobs for line in job.tests}
    unused = {listed.id: listed.rank for job in jobs for listed in job.header.tests if listed.rank not in in_use}
    ranked = []
    for job in jobs:
        rank = Decimal(0)
        for at, line in enumerate(job.tests):
            # A test that was moved here by hand is still listed by the job that it left.
            known = line.guard.rank or unused.get(line.command.id)
            rank = max(rank, known or _rank_of_a_new_test(job, at, rank))
            ranked.append(replace(line, rank=rank))
    return sorted(ranked, key=lambda line: (line.setup_before, line.rank, line.name.shard))


def _rank_of_a_new_test(job: _Job, at: int, before: Decimal) -> Decimal:
    """An edited test takes the place of the one that it was. Any other stays beside its neighbour."""
    after = next((line.guard.rank for line in job.tests[at + 1 :] if line.guard.rank), None)
    for listed in job.header.tests:
        if before < listed.rank and (after is None or listed.rank < after):
            return listed.rank
    return before or after or Decimal(0)


def _merged(first: _Job, tests: Sequence[_Line]) -> list[_Line]:
    """The first job's set-up with every test in its place. A cut test stands there once."""
    merged = first.own_lines[:1]
    setup = list(first.shared)
    cuts_seen = set()
    for line in tests:
        while setup and setup[0].setup_before < line.setup_before:
            merged.append(setup.pop(0))
        if len(line.guard.shards) > 1:
            if line.entry.text in cuts_seen:
                continue
            cuts_seen.add(line.entry.text)
        merged.append(line)
    return merged + setup


def _faults_of_own_lines(jobs: Sequence[_Job]) -> Iterator[JobFault]:
    for job in jobs:
        name = job.header.name
        header = header_among(job.entries)
        texts = [line.entry.text for line in job.own_lines if lines.gives_the_index(line.entry.text)]
        headers = [line for line in job.own_lines if lines.read_header(line.entry.text)]
        needs_the_index = texts or any(line.entry.loader for line in job.shared)
        if not header or header.name != name or len(headers) > 1:
            wanted = lines.header_line(job.header)
        elif needs_the_index and texts != [lines.index_line(name)]:
            wanted = lines.index_line(name)
        else:
            continue
        message = f"job {name.number} does not say truly which job it is"
        yield JobFault("jobs-differ", job.line, message, f"Restore this command from git: {wanted}")


def _faults_of_setup(jobs: Sequence[_Job]) -> Iterator[JobFault]:
    first, *others = jobs
    first_texts = {line.entry.text for line in first.shared}
    for job in others:
        for ours, theirs in zip_longest(first.shared, job.shared):
            if ours and theirs and ours.entry.text == theirs.entry.text:
                continue
            odd = theirs if theirs and (not ours or theirs.entry.text not in first_texts) else ours
            numbers = f"{first.header.name.number} and {job.header.name.number}"
            message = f"jobs {numbers} differ in their set-up, at `{odd.entry.text[:200]}`"
            yield JobFault("jobs-differ", odd.entry.line, message, _SAME_IN_ALL)
            break


def _faults_of_cuts(tests: Sequence[_Line]) -> Iterator[JobFault]:
    """A command that goes through the runtime must stand, to the letter, in the jobs that it names."""
    by_text: dict[str, list[_Line]] = {}
    for line in tests:
        if line.command.plan_reference:
            by_text.setdefault(line.entry.text, []).append(line)
    for first, *others in by_text.values():
        shards = sorted(line.name.shard for line in (first, *others))
        if shards != sorted(first.guard.shards) or any(line.setup_before != first.setup_before for line in others):
            numbers = ", ".join(str(shard + 1) for shard in first.guard.shards)
            message = f"`{first.command.text}` is planned for job {numbers}, and must stand alike in just those"
            fix = "Make the same change in each, or restore it from git."
            yield JobFault("jobs-differ", first.entry.line, message, fix)


def _repeated_tests(first: _Job, tests: Sequence[_Line]) -> Iterator[JobFault]:
    """A test that the step really had twice is listed twice, under two ids."""
    by_text: dict[str, list[_Line]] = {}
    for line in tests:
        by_text.setdefault(line.command.text, []).append(line)
    for alike in by_text.values():
        for at, line in enumerate(alike):
            twin = next((other for other in alike[:at] if _is_a_copy(first, other, line)), None)
            if twin:
                message = f"`{line.command.text}` is in jobs {twin.name.number} and {line.name.number}"
                yield JobFault("repeated-test", line.entry.line, message, "Remove one of them.")


def _is_a_copy(first: _Job, earlier: _Line, later: _Line) -> bool:
    is_one_cut = len(later.guard.shards) > 1 and earlier.entry.text == later.entry.text
    if earlier.name == later.name or is_one_cut:
        return False
    if earlier.guard.rank and later.guard.rank:
        return earlier.command.id == later.command.id
    # After an `export` or a `cd`, the same text may well be another test.
    between = first.shared[earlier.setup_before : later.setup_before]
    return not any(command.changes_shell for line in between for command in line.entry.commands)
