"""Reads a step's named jobs as the one step that they were made from, and finds the hand edits that break it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from shardplan.config import as_list
from shardplan.model import (
    Command,
    Entry,
    Guard,
    JobFault,
    JobHeader,
    JobName,
    Obstacle,
    Shard,
    Step,
    job_name_in,
    step_label_of,
)
from shardplan.pipeline import containers, sizes, vllm
from shardplan.pipeline import jobs as lines
from shardplan.pipeline.entries import CommandField, Span, Unreadable, Written, command_field, read_entries, read_job
from shardplan.pipeline.fields import COMMAND_NAMES, KEY_NAMES, LABEL_NAMES, has_commands, key_of, kind_of
from shardplan.pipeline.preflight import at_any_size
from shardplan.pipeline.sizes import Values
from shardplan.yamltree import Node

_RESTORE = "Restore it from git. To drop its tests, remove only those, and run `shardplan balance --write`."
_SAME_IN_ALL = "Make the same change in every job. If it is a test, list it under `tests` in the settings."


class Member(NamedTuple):
    name: JobName
    node: Node
    gpus: int = 0  # Set where it says that it is smaller than its step.
    full_size: Values = {}

    @property
    def fields(self) -> Any:
        """As a full-size job would have them."""
        return sizes.with_values(self.node.data(), self.full_size)


@dataclass(frozen=True, eq=False)
class JobGroup:
    """The jobs of one step, in the order of the file."""

    members: list[Member]
    faults: tuple[JobFault, ...]

    @property
    def key(self) -> str:
        return self.members[0].name.step

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(member.node for member in self.members)

    @property
    def commands(self) -> list[Any]:
        """Those of every job, one job after another."""
        return [text for node in self.nodes for field in _command_fields(node) for text in as_list(field.data())]


@dataclass(frozen=True, eq=False)
class _Line:
    """An entry of one job."""

    entry: Entry
    span: Span
    name: JobName
    setup_before: int  # How many of the set-up entries come before it.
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
    field: CommandField
    entries: tuple[Entry, ...]
    own_lines: list[_Line]  # Those that say which job it is.
    setup: list[_Line]
    tests: list[_Line]


def job_groups(items: list[Node]) -> dict[Node, JobGroup]:
    """The group of each item that is a named job."""
    by_step: dict[str, list[Member]] = {}
    for item in filter(_command_fields, items):
        # Either sign is enough, so that a job which has lost one is still found.
        header = _header_in(item)
        if name := header.name if header else job_name_in(key_of(item)):
            member = (
                Member(name, item, header.gpus, sizes.values_in(header.full_size)) if header else Member(name, item)
            )
            by_step.setdefault(name.step, []).append(member)
    groups: dict[Node, JobGroup] = {}
    for members in map(_with_full_sizes_as_edited, by_step.values()):
        faults = tuple(_faults_of_numbers(members))
        if not faults:
            faults = (*_faults_of_fields(members), *_faults_of_places(members, items))
        group = JobGroup(members, faults)
        groups |= dict.fromkeys(group.nodes, group)
    return groups


def _with_full_sizes_as_edited(members: list[Member]) -> list[Member]:
    """A job that is full-size outranks what the smaller ones say of that, so its queue can be changed in place."""
    whole = next((member.node.data() for member in members if not member.gpus), None)
    if whole is None:
        return members
    return [each._replace(full_size={path: sizes.value_at(whole, path) for path in each.full_size}) for each in members]


def with_sizes_checked(step: Step, group: JobGroup) -> Step:
    """Notes each smaller job that does not ask for what the settings now give its size."""
    stale = set()
    for member in group.members:
        wanted = sizes.values_of_size(step, member.fields, member.gpus) if member.gpus in step.sizes else None
        if member.gpus and (not wanted or sizes.with_values(member.fields, wanted) != member.node.data()):
            stale.add(member.name.shard)
    jobs = tuple(replace(job, asks_for_its_size=job.name.shard not in stale) for job in step.jobs)
    return replace(step, jobs=jobs)


def as_one_step(first: Step, group: JobGroup) -> Step:
    """The first job, or its mirror, with the step's own label and count."""
    jobs = []
    for member in sorted(group.members, key=lambda member: member.name):
        name = member.name._replace(step=first.key)
        written_key = "" if first.parent else key_of(member.node)
        jobs.append(Shard(name, written_key or name.key, member.node.line, gpus=0 if first.parent else member.gpus))
    header = _header_in(group.nodes[0])
    return replace(
        first,
        label=step_label_of(first.label),
        count=group.members[0].name.shards,
        has_key=first.has_key and not (header and header.is_keyless),
        jobs=tuple(jobs),
        job_faults=group.faults,
    )


def with_all_commands(step: Step, group: JobGroup) -> tuple[Step, CommandField]:
    """The step with the commands of all its jobs, and the first job's field with all their spans. Raises Unreadable."""
    jobs = [_read(holder, step) for holder in _holders(step, group)]
    tests = _ranked(jobs)
    faults = list(group.faults)
    if not faults:
        faults += [*_faults_of_own_lines(jobs), *_faults_of_setup(jobs)]
    if not faults:
        faults += [*_faults_of_cuts(tests), *_repeated_tests(jobs[0], tests)]
    if faults:
        step = step.with_limits(unreadable=Obstacle(faults[0].line, f"{faults[0].message}. {faults[0].fix}"))

    merged = _merged(jobs[0], tests)
    guards = {line: line.guard for line in tests}
    entries_of = {job.header.name.shard: job.entries for job in jobs}
    step = replace(
        step,
        entries=read_entries(step, [Written(line.entry.text, line.entry.line, guards.get(line)) for line in merged]),
        jobs=tuple(replace(job, entries=entries_of.get(job.name.shard, ())) for job in step.jobs),
        job_faults=tuple(faults),
    )
    return step, replace(jobs[0].field, spans=tuple(line.span for line in merged))


def _command_fields(job: Node) -> list[Node]:
    if field := _in_a_plugin(job):
        return [node.real for name, node in field.holder.merged().items() if name in ("command", "args")]
    return [node.real for name, node in job.merged().items() if name in COMMAND_NAMES]


def _in_a_plugin(job: Node) -> CommandField | None:
    with suppress(Unreadable):  # Reading the step reports it.
        container = containers.read_container(job)
        return container.command if container else None
    return None


def _header_in(job: Node) -> JobHeader | None:
    texts = [item.real.text for field in _command_fields(job) for item in field.items or [field]]
    return lines.header_among(line.strip() for text in texts for line in text.splitlines())


def _holders(step: Step, group: JobGroup) -> list[Member]:
    """What has the commands in each job: the job itself, or its mirror. A job that lacks the mirror is a fault."""
    if not step.parent or step.inherits_commands:
        return group.members
    holders = []
    for name, node, *_ in group.members:
        mirror = vllm.mirrors_in(node, step.parent.key).get(step.key)
        if mirror and has_commands(mirror):
            holders.append(Member(name._replace(step=step.key), mirror))
    return holders


def _read(holder: Member, step: Step) -> _Job:
    field = _in_a_plugin(holder.node) or command_field(holder.node, lone_block_is_a_script=step.dialect != vllm.NAME)
    written_header = lines.header_among(span.text for span in field.spans)
    header = replace(written_header or JobHeader(holder.name), name=holder.name)
    job = _Job(header, field, read_job(step, field.written, header), [], [], [])
    for entry, span in zip(job.entries, field.spans, strict=True):
        line = _Line(entry, span, holder.name, len(job.setup))
        guard = entry.commands[0].guard if entry.commands else None
        if lines.read_own_line(entry.text):
            job.own_lines.append(line)
        elif guard and guard.form == "job":
            job.tests.append(line)
        else:
            job.setup.append(line)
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
    setup = list(first.setup)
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


def _faults_of_numbers(members: list[Member]) -> Iterator[JobFault]:
    first = members[0]
    count = first.name.shards
    line_of: dict[int, int] = {}
    for name, node, *_ in members:
        if name.shard in line_of:
            message = f"job {name.number} is also at line {line_of[name.shard]}, so its tests run twice"
            yield JobFault("copied-job", node.line, message, "Remove the copy, and add new tests to a job that stays.")
        elif name.shards != count or name.shard >= count:
            message = f"job {name.number} is not one of the {count} that line {first.node.line} counts"
            yield JobFault("copied-job", node.line, message, "Keep the jobs of one plan, and add new tests to those.")
        elif key_of(node) != name.key:
            message = f"job {name.number} has another key than its first command gives it"
            yield JobFault("jobs-differ", node.line, message, f"Set its key to {name.key}.")
        line_of.setdefault(name.shard, node.line)
    missing = [str(shard + 1) for shard in range(count) if shard not in line_of]
    if missing:
        message = f"job {', '.join(missing[:10])} of {count} is not beside the others, so its tests may never run"
        yield JobFault("missing-job", first.node.line, message, _RESTORE)


def _faults_of_fields(members: list[Member]) -> Iterator[JobFault]:
    first = members[0]
    expected = _common_fields(first)
    for member in members:
        fields = _common_fields(member)
        for name in sorted(fields.keys() | expected.keys()):
            if fields.get(name) != expected.get(name):
                message = f"`{name}` is not the same in jobs {first.name.number} and {member.name.number}"
                yield JobFault("jobs-differ", member.node.line, message, "Make the same change in every job.")
    for holder in (first.node, *vllm.mirrors_in(first.node).values()):
        if "parallelism" in holder.merged() and holder.merged()["parallelism"].data() != 1:
            message = "with `parallelism`, each of its jobs runs its tests several times"
            yield JobFault("repeated-test", holder.merged()["parallelism"].line, message, "Remove it from every job.")


def _common_fields(member: Member) -> Any:
    """The job's data without what is its own: its key, its commands, its size, and the end of its label."""
    holders = {member.node.real, *(mirror.real for mirror in vllm.mirrors_in(member.node).values())}

    commands = _command_fields(member.node)

    def common(node: Node) -> Any:
        if node.real in commands:
            return True
        if node.real.kind == "list":
            return [common(item) for item in node.real.items]
        if node.real.kind != "map":
            return node.data()
        data = {name: common(value) for name, value in node.merged().items()}
        if node.real in holders:
            for name in data.keys() & {*KEY_NAMES, *COMMAND_NAMES}:
                data[name] = bool(data[name])
            for name in data.keys() & set(LABEL_NAMES):
                data[name] = step_label_of(str(data[name]))
        return data

    return sizes.with_values(common(member.node), member.full_size)


def _faults_of_places(members: list[Member], items: list[Node]) -> Iterator[JobFault]:
    for item in items[items.index(members[0].node) : items.index(members[-1].node)]:
        if kind_of(item) in ("wait", "block", "input"):
            yield JobFault("jobs-differ", item.line, "only some of its jobs wait here", "Put the jobs side by side.")


def _faults_of_own_lines(jobs: Sequence[_Job]) -> Iterator[JobFault]:
    for job in jobs:
        name = job.header.name
        texts = [line.entry.text for line in job.own_lines]
        names = [header.name for text in texts if (header := lines.header_among([text]))]
        index_lines = list(filter(lines.gives_the_index, texts))
        needs_the_index = index_lines or any(line.entry.loader for line in job.setup)
        if names != [name]:
            wanted = lines.header_lines(job.header)[0]
        elif needs_the_index and index_lines != [lines.index_line(name)]:
            wanted = lines.index_line(name)
        else:
            continue
        message = f"job {name.number} does not say truly which job it is"
        yield JobFault("jobs-differ", job.field.holder.line, message, f"Restore this command from git: {wanted}")


def _faults_of_setup(jobs: Sequence[_Job]) -> Iterator[JobFault]:
    first, *others = jobs
    first_texts = {line.entry.text for line in first.setup}
    for job in others:
        for ours, theirs in zip_longest(first.setup, job.setup):
            if ours and theirs and at_any_size(ours.entry.text) == at_any_size(theirs.entry.text):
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
    between = first.setup[earlier.setup_before : later.setup_before]
    return not any(command.changes_shell for line in between for command in line.entry.commands)
