"""Finds the named jobs in a list of steps, and what hand edits have done to them apart from their commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardplan.config import as_list
from shardplan.model import JobFault, JobHeader, JobName, job_name_in, step_label_of
from shardplan.pipeline.dialects.base import Dialect
from shardplan.pipeline.forms.jobs.lines import read_header
from shardplan.pipeline.reading import fields as field
from shardplan.yamltree import Node

COMMAND_NAMES = ("commands", "command")
LABEL_NAMES = ("label", "name")
RESTORE = "Restore it from git. To drop its tests, remove only those, and run `shardplan balance --write`."


class Member(NamedTuple):
    name: JobName
    node: Node


@dataclass(frozen=True, eq=False)
class JobGroup:
    """The jobs of one step, in the order of the file."""

    members: list[Member]
    faults: tuple[JobFault, ...]

    @property
    def key(self) -> str:
        return self.members[0].name.step

    @property
    def shards(self) -> int:
        return self.members[0].name.shards

    @property
    def is_keyless(self) -> bool:
        header = header_in(self.members[0].node)
        return bool(header and header.is_keyless)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(member.node for member in self.members)

    def with_all_commands(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The first job's fields, with the commands of every job, one job after another."""
        commands = []
        for node in self.nodes:
            commands += as_list(commands_in(node).data())
        return fields | {"commands": commands}


def commands_in(holder: Node) -> Node:
    nodes = holder.merged()
    return nodes.get("commands") or nodes["command"]


def job_groups(listed: Node, dialect: Dialect) -> dict[Node, JobGroup]:
    """The group of each item that is a named job."""
    by_step: dict[str, list[Member]] = {}
    for item in listed.real.items:
        if name := _name_of(item):
            by_step.setdefault(name.step, []).append(Member(name, item))
    groups: dict[Node, JobGroup] = {}
    for members in by_step.values():
        faults = tuple(_faults_of_numbers(members))
        if not faults:
            faults = (*_faults_of_fields(members, dialect), *_faults_of_places(members))
        groups |= dict.fromkeys([member.node for member in members], JobGroup(members, faults))
    return groups


def header_in(holder: Node) -> JobHeader | None:
    nodes = holder.merged()
    for written in (nodes[name].real for name in COMMAND_NAMES if name in nodes):
        for item in written.items or [written]:
            for line in item.real.text.splitlines():
                if header := read_header(line.strip()):
                    return header
    return None


def _name_of(item: Node) -> JobName | None:
    """Either sign is enough, so that a job which has lost one is still found."""
    if not item.merged().keys() & set(COMMAND_NAMES):
        return None
    header = header_in(item)
    return header.name if header else job_name_in(key_of(item))


def key_of(item: Node) -> str:
    nodes = item.merged()
    return field.explicit_key({name: nodes[name].data() for name in field.KEY_NAMES if name in nodes})


def _faults_of_numbers(members: list[Member]) -> Iterator[JobFault]:
    first = members[0]
    count = first.name.shards
    lines: dict[int, int] = {}
    for name, node in members:
        if name.shard in lines:
            message = f"job {name.number} is also at line {lines[name.shard]}, so its tests run twice"
            yield JobFault("copied-job", node.line, message, "Remove the copy, and add new tests to a job that stays.")
        elif name.shards != count or name.shard >= count:
            message = f"job {name.number} is not one of the {count} that line {first.node.line} counts"
            yield JobFault("copied-job", node.line, message, "Keep the jobs of one plan, and add new tests to those.")
        elif key_of(node) != name.key:
            message = f"job {name.number} has another key than its first command gives it"
            yield JobFault("jobs-differ", node.line, message, f"Set its key to {name.key}.")
        lines.setdefault(name.shard, node.line)
    missing = [str(shard + 1) for shard in range(count) if shard not in lines]
    if missing:
        message = f"job {', '.join(missing[:10])} of {count} is not beside the others, so its tests may never run"
        yield JobFault("missing-job", first.node.line, message, RESTORE)


def _faults_of_fields(members: list[Member], dialect: Dialect) -> Iterator[JobFault]:
    first = members[0]
    expected = _shared_fields(first, dialect)
    for member in members:
        fields = _shared_fields(member, dialect)
        for name in sorted(fields.keys() | expected.keys()):
            if fields.get(name) != expected.get(name):
                message = f"`{name}` is not the same in jobs {first.name.number} and {member.name.number}"
                yield JobFault("jobs-differ", member.node.line, message, "Make the same change in every job.")
    for holder in (first.node, *(mirror.node for mirror in dialect.mirrors("", first.node))):
        if "parallelism" in holder.merged() and holder.merged()["parallelism"].data() != 1:
            message = "with `parallelism`, each of its jobs runs its tests several times"
            yield JobFault("repeated-test", holder.merged()["parallelism"].line, message, "Remove it from every job.")


def _shared_fields(member: Member, dialect: Dialect) -> Any:
    """The job's data without what is its own: its key, its commands, and the end of its label."""
    holders = {member.node.real, *(mirror.node.real for mirror in dialect.mirrors("", member.node))}

    def shared(node: Node) -> Any:
        if node.real.kind != "map":
            return node.data()
        data = {name: shared(value) for name, value in node.merged().items()}
        if node.real in holders:
            for name in data.keys() & {*field.KEY_NAMES, *COMMAND_NAMES}:
                data[name] = bool(data[name])
            for name in data.keys() & set(LABEL_NAMES):
                data[name] = step_label_of(str(data[name]))
        return data

    return shared(member.node)


def _faults_of_places(members: list[Member]) -> Iterator[JobFault]:
    listed = members[0].node.parent
    assert listed
    for item in listed.items[listed.items.index(members[0].node) : listed.items.index(members[-1].node)]:
        if field.kind_of(item) in ("wait", "block", "input"):
            yield JobFault("jobs-differ", item.line, "only some of its jobs wait here", "Put the jobs side by side.")
