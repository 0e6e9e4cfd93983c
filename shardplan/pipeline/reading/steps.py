"""Reads one pipeline file's command steps, in whichever dialect it is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shardplan.config import Settings, StepSettings
from shardplan.errors import InputError
from shardplan.model import Obstacle, OtherStep, Step, key_from_label
from shardplan.pipeline.dialects.base import Dialect, Fields, WrittenMirror
from shardplan.pipeline.dialects.table import dialects
from shardplan.pipeline.forms.follow_up import follow_up_key
from shardplan.pipeline.reading import fields as field
from shardplan.pipeline.reading.commands import Unreadable
from shardplan.pipeline.reading.containers import read_container
from shardplan.pipeline.reading.follow_ups import follow_ups_in, read_follow_up
from shardplan.pipeline.reading.job_groups import JobGroup, job_groups
from shardplan.pipeline.reading.keys import Keys
from shardplan.pipeline.reading.named_jobs import as_one_step, fold
from shardplan.pipeline.reading.plain_step import plain_step
from shardplan.pipeline.reading.plugin_steps import in_container, plugin_may_run_tests
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.reading.step_commands import with_commands
from shardplan.pipeline.reading.whole_commands import with_whole_commands
from shardplan.pipeline.reading.windows import runs_on_windows
from shardplan.yamltree import Document, Node


@dataclass(frozen=True, eq=False)
class PipelineFile:
    document: Document
    dialect: Dialect
    steps: list[Step]  # Each mirror comes after its step.
    sources: Mapping[str, StepSource]  # By step key.
    others: Sequence[OtherStep] = ()

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def text(self) -> str:
        """The file's whole text, with any byte order mark."""
        return self.document.bom + self.document.text


@dataclass(frozen=True)
class _Surroundings:
    """What a list of steps gives to each of them."""

    group_key: str
    waits_for: tuple[str, ...]
    barriers: tuple[str, ...] = ()  # The keys of the `wait` and `block` steps above it in the list.

    def waited_for_by(self, fields: Fields) -> tuple[str, ...]:
        barriers = () if _ignores_barriers(fields) else self.barriers
        return self.waits_for + barriers + field.dependencies(fields)


def read_file(document: Document, settings: Settings, keys: Keys) -> PipelineFile:
    listed = _list_of_steps(document)
    assert document.root
    top = _fields_but_steps(document.root)
    step_keys = {key for item in listed.real.items for key in item.merged()}
    dialect = next(dialect for dialect in dialects() if dialect.recognises(top, step_keys))
    reader = _StepReader(document, dialect, top, settings, keys)
    keys.reserve(_keys_within(listed))
    reader.read_list(listed, _Surroundings("", field.dependencies(top)))
    return PipelineFile(document, dialect, reader.steps, reader.sources, reader.others)


def _list_of_steps(document: Document) -> Node:
    listed = document.root
    if listed and listed.kind != "list":
        listed = listed.merged().get("steps")
    if listed is None or listed.real.kind != "list":
        place = f"{document.path}:{listed.line if listed else 1}"
        raise InputError("has no list of `steps`", place=place, hint="Name a Buildkite pipeline file.")
    return listed


def _fields_but_steps(node: Node) -> Fields:
    return {key: value.data() for key, value in node.merged().items() if key != "steps"}


def _ignores_barriers(fields: Fields) -> bool:
    return fields.get("depends_on", True) in (None, [])


def _keys_within(listed: Node) -> Iterator[str]:
    """The explicit keys of all kinds of step. Buildkite has one name space for them, groups included."""
    for item in listed.real.items:
        nodes = item.merged()
        yield from (nodes[name].real.text for name in field.KEY_NAMES if name in nodes)
        if "steps" in nodes:
            yield from _keys_within(nodes["steps"])


class _StepReader:
    def __init__(self, document: Document, dialect: Dialect, top: Fields, settings: Settings, keys: Keys) -> None:
        self.document = document
        self.dialect = dialect
        self.top = top
        self.settings = settings
        self.keys = keys
        self.steps: list[Step] = []
        self.others: list[OtherStep] = []
        self.sources: dict[str, StepSource] = {}
        self.groups: dict[Node, JobGroup] = {}  # Of each named job.

    def read_list(self, listed: Node, around: _Surroundings) -> None:
        first = len(self.steps)
        first_other = len(self.others)
        follow_ups = follow_ups_in(listed)
        self.groups |= job_groups(listed, self.dialect)
        for item in listed.real.items:
            nodes = item.merged()
            if item in follow_ups.values() or (item in self.groups and item is not self.groups[item].nodes[0]):
                continue  # It is read with its step.
            if "steps" in nodes:
                group = _fields_but_steps(item)
                waits_for = around.waited_for_by(group)
                self.read_list(nodes["steps"], _Surroundings(field.explicit_key(group), waits_for))
            elif field.has_commands(item) or plugin_may_run_tests(item):
                self._read_step(item, around, follow_ups)
            elif field.is_barrier(item):
                above = [step.key for step in self.steps[first:]] + [other.key for other in self.others[first_other:]]
                self._read_other(item, replace(around, barriers=tuple(above)))
                around = replace(around, barriers=(*around.barriers, self.others[-1].key))
                if not _ignores_barriers(field.mapping(item.data())):
                    first = len(self.steps)  # To wait for this barrier is to wait for all that is above it.
                    first_other = len(self.others) - 1
            else:
                self._read_other(item, around)

    def _read_other(self, node: Node, around: _Surroundings) -> None:
        fields = field.mapping(node.data())
        explicit = field.explicit_key(fields)
        place = self.document.place(node)
        other = OtherStep(
            key=explicit or f"{place}#{len(self.others)}",
            name=explicit or key_from_label(field.label_of(fields)) or place,
            takes_time=bool(fields.keys() & {"plugins", "trigger"}) and not fields.get("async"),
            waits_for=around.waited_for_by(fields),
            group_key=around.group_key,
        )
        self.others.append(other)

    def _read_step(self, node: Node, around: _Surroundings, follow_ups: Mapping[str, Node]) -> None:
        fields = node.data()
        derived = key_from_label(field.label_of(fields)) or self._key_by_position(node)
        explicit = field.explicit_key(fields)
        if group := self.groups.get(node):
            fields = group.with_all_commands(fields)
            derived = group.key
            explicit = "" if group.faults else group.key  # Jobs that were moved apart are found more than once.
        key = self.keys.claim(explicit, derived, self.document.place(node))
        env = field.env_of(self.top) | field.env_of(fields)
        mirrors = self.dialect.mirrors(key, node)
        step = plain_step(key, node, fields, self._settings_of(key, mirrors), self.dialect, self.document.path)
        queue = field.queue_of(fields) or field.queue_of(self.top)
        step = replace(
            step,
            env=env,
            has_full_checkout=field.has_full_checkout(field.checkout_of(self.top, fields), env),
            scheduling=replace(
                step.scheduling, queue=queue, group_key=around.group_key, waits_for=around.waited_for_by(fields)
            ),
        )
        if runs_on_windows(fields, self.top, env):
            step = step.with_limits(
                not_posix=Obstacle(node.line, "it runs on Windows, whose shell cannot take POSIX guards")
            )
        follow_up = follow_ups.get(follow_up_key(key))
        if follow_up:
            assert self.document.root
            step = replace(step, follow_up=read_follow_up(follow_up, step, node, self.document.root))
        step = self._add(step, StepSource(node, fields, follow_up=follow_up), holder=node)
        for mirror in mirrors:
            self._read_mirror(mirror, step)

    def _settings_of(self, key: str, mirrors: list[WrittenMirror]) -> StepSettings:
        """A mirror with no commands of its own runs its step's plan, which must keep whole what the mirror does."""
        settings = self.settings.for_step(key)
        for mirror in mirrors:
            if _inherits_commands(mirror):
                never_split = settings.never_split + self.settings.for_step(mirror.key).never_split
                settings = settings.model_copy(update={"never_split": never_split})
        return settings

    def _key_by_position(self, node: Node) -> str:
        """Steps with no commands of their own are numbered apart, so that they change no other step's key."""
        has_commands = field.has_commands(node)
        alike = [step for step in self.steps if field.has_commands(self.sources[step.head.key].node) == has_commands]
        kind = "step" if has_commands else "plugin-step"
        return f"{kind}-{len(alike) + 1}"

    def _read_mirror(self, written: WrittenMirror, parent: Step) -> None:
        own = written.own_fields
        key = self.keys.claim(written.key, "", self.document.place(written.node))
        inherits_commands = _inherits_commands(written)
        settings = _mirror_settings(self.settings.for_step(key), parent.settings, inherits_commands)
        mirror = plain_step(key, written.node, written.fields, settings, self.dialect, self.document.path)
        mirror = replace(
            mirror,
            label=field.label_of(own) or parent.label,
            env={**parent.env, **field.env_of(own)},
            has_full_checkout=parent.has_full_checkout,
            scheduling=replace(mirror.scheduling, waits_for=field.dependencies(own) or parent.scheduling.waits_for),
            parent=parent,
            inherits_commands=inherits_commands,
            inherits_count="parallelism" not in own,
        )
        holder = self.sources[parent.key].node if inherits_commands else written.node
        self._add(mirror, StepSource(written.node, written.fields), holder)

    def _add(self, step: Step, source: StepSource, holder: Node) -> Step:
        """Finishes the step with the commands that `holder` has."""
        group = self.groups.get(self.sources[step.parent.key].node if step.parent else source.node)
        step = self.dialect.describe(as_one_step(step, group) if group else step, source.fields)
        try:
            if group:
                source = replace(source, jobs=group.nodes)
                step, source = fold(step, source, group, self.dialect)
                if container := read_container(holder):
                    step = in_container(step, container)
            else:
                step, source = with_commands(step, source, holder, self.dialect)
            step = with_whole_commands(step, is_a_script=source.script is not None)
        except Unreadable as fault:
            step = step.with_limits(unreadable=fault.obstacle)
        self.steps.append(step)
        self.sources[step.key] = source
        return step


def _inherits_commands(mirror: WrittenMirror) -> bool:
    return not (mirror.own_fields.get("commands") or mirror.own_fields.get("command"))


def _mirror_settings(own: StepSettings, parent: StepSettings, inherits_commands: bool) -> StepSettings:
    """A command that a mirror shares with its step must have the same role in both, and be cut in the same way."""
    roles = {}
    for name in ("tests", "setup", "after", "inside", "split_within"):
        roles[name] = getattr(parent, name) + ([] if inherits_commands else getattr(own, name))
    roles["never_split"] = parent.never_split + own.never_split
    shards_itself = own.shards_itself or (parent.shards_itself and inherits_commands)
    return own.model_copy(update={**roles, "shards_itself": shards_itself})
