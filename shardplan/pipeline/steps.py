"""Reads one pipeline file's steps, in whichever dialect it is, and notes where each is written."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as data_field
from pathlib import Path

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import OriginalTimeout, OtherStep, Step, key_from_label
from shardplan.pipeline import buildkite, containers, matrix, notes, originals, sizes, vllm
from shardplan.pipeline import fields as field
from shardplan.pipeline.combinations import with_combinations, with_follow_up
from shardplan.pipeline.entries import CommandField, Unreadable, command_field, read_entries
from shardplan.pipeline.fields import Fields
from shardplan.pipeline.follow_up import follow_up_key, follow_ups_in, read_follow_up
from shardplan.pipeline.job_groups import JobGroup, as_one_step, job_groups, with_all_commands, with_sizes_checked
from shardplan.yamltree import Document, Node


@dataclass(frozen=True)
class Source:
    """Where a step's parts stand in its file. Only writing needs this, so it is kept apart from the step."""

    node: Node
    fields: Fields  # With any that it inherits from another step.
    commands: CommandField | None = None  # None where they cannot be read.
    jobs: tuple[Node, ...] = ()  # Where it is named jobs. `node` is then the first, and the spans are in any of them.
    follow_up: Node | None = None
    full_size: sizes.Values = data_field(default_factory=dict)  # What `fields` has where `node` is a smaller job.

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.jobs or (self.node,)


@dataclass(frozen=True, eq=False)
class PipelineFile:
    document: Document
    root: Node
    dialect: str
    steps: list[Step]  # Each step of a family comes after its head.
    sources: dict[str, Source]  # By step key.
    others: list[OtherStep]

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def text(self) -> str:
        """The file's whole text, with any byte order mark."""
        return self.document.bom + self.document.text


class Keys:
    """Gives each step that has no key one that no other step has."""

    def __init__(self, former: Iterable[str] = ()) -> None:
        """`former` are the keys to give out again, in order, when an edited file is read back."""
        self._former = deque(former)
        self._places: dict[str, str] = {}
        self._reserved: set[str] = set()

    def start_another_build(self) -> None:
        """The next file may use again the keys that earlier ones have."""
        self._reserved.update(self._places)
        self._places.clear()

    def reserve(self, explicit: Iterable[str]) -> None:
        """Keeps these keys from being derived, wherever their steps stand."""
        self._reserved.update(explicit)

    def claim(self, explicit: str, derived: str, place: str) -> str:
        """The step's own key, or else the derived one, numbered if it is taken."""
        if self._former:
            return self._former.popleft()
        if explicit in self._places:
            message = f"duplicate step key {explicit!r}, first used at {self._places[explicit]}"
            raise InputError(message, place=place, hint="Rename one.")
        key = explicit or derived
        repeat = 1
        while not explicit and (key in self._places or key in self._reserved):
            repeat += 1
            key = f"{derived}-{repeat}"
        self._places[key] = place
        return key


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
    root = listed = document.root
    if root and root.kind != "list":
        listed = root.merged().get("steps")
    if root is None or listed is None or listed.real.kind != "list":
        place = f"{document.path}:{listed.line if listed else 1}"
        raise InputError("has no list of `steps`", place=place, hint="Name a Buildkite pipeline file.")

    # Buildkite has one name space for the keys of all kinds of step, groups included.
    keys.reserve(key for item in field.all_steps(root) for key in field.written_keys(item))
    file = PipelineFile(document, root, vllm.NAME if vllm.recognises(root) else buildkite.NAME, [], {}, [])
    if file.dialect != vllm.NAME:  # Its generator makes one build of all its files.
        keys.start_another_build()
    reader = _Reader(file, settings, keys)
    reader.read_list(root, _Surroundings("", field.dependencies(reader.top)))
    return file


def _ignores_barriers(fields: Fields) -> bool:
    return fields.get("depends_on", True) in (None, [])


class _Reader:
    """Fills in a file's steps."""

    def __init__(self, file: PipelineFile, settings: Settings, keys: Keys) -> None:
        self.file = file
        self.settings = settings
        self.keys = keys
        self.top = field.fields_but_steps(file.root)

    def read_list(self, holder: Node, around: _Surroundings) -> None:
        steps = self.file.steps
        others = self.file.others
        first = len(steps)
        first_other = len(others)
        items = field.steps_in(holder)
        follow_ups = follow_ups_in(items)
        groups = job_groups(items)
        for item in items:
            if item in follow_ups.values() or (item in groups and item is not groups[item].members[0].node):
                continue  # It is read with its step.
            if "steps" in item.merged():
                fields = field.fields_but_steps(item)
                self.read_list(item, _Surroundings(field.explicit_key(fields), around.waited_for_by(fields)))
            elif field.has_commands(item) or containers.plugin_may_run_tests(item):
                self._read_step(item, around, groups.get(item), follow_ups)
            elif field.is_barrier(item):
                above = [step.key for step in steps[first:]] + [other.key for other in others[first_other:]]
                self._read_other(item, replace(around, barriers=tuple(above)))
                around = replace(around, barriers=(*around.barriers, others[-1].key))
                if not _ignores_barriers(field.mapping(item.data())):
                    first = len(steps)  # To wait for this barrier is to wait for all that is above it.
                    first_other = len(others) - 1
            else:
                self._read_other(item, around)

    def _read_other(self, node: Node, around: _Surroundings) -> None:
        fields = field.mapping(node.data())
        explicit = field.explicit_key(fields)
        place = self.file.document.place(node)
        other = OtherStep(
            key=explicit or f"{place}#{len(self.file.others)}",
            name=explicit or key_from_label(field.label_of(fields)) or place,
            takes_time=bool(fields.keys() & {"plugins", "trigger"}) and not fields.get("async"),
            waits_for=around.waited_for_by(fields),
            group_key=around.group_key,
        )
        self.file.others.append(other)

    def _read_step(
        self, node: Node, around: _Surroundings, group: JobGroup | None, follow_ups: Mapping[str, Node]
    ) -> None:
        reading = matrix.read(node, self.top)
        fields = matrix.unsharded(group.members[0].fields if group else node.data(), reading.matrix)
        place = self.file.document.place(node)
        if group:
            fields["commands"] = group.commands
            # Jobs that were moved apart are found more than once, so their key may be taken.
            key = self.keys.claim("" if group.faults else group.key, group.key, place)
        else:
            derived = key_from_label(field.label_of(fields)) or self._key_by_position(node)
            key = self.keys.claim(field.explicit_key(fields), derived, place)

        step = buildkite.plain_step(key, node, fields, vllm.settings_of(key, node, self.settings), self.file.path)
        step = buildkite.in_its_pipeline(step, fields, self.top)
        step = replace(step, matrix=reading.matrix, count=reading.shards or step.count)
        if reading.fault:
            step = replace(step, matrix=None).with_limits(unreadable=reading.fault)
        scheduling = replace(step.scheduling, group_key=around.group_key, waits_for=around.waited_for_by(fields))
        source = Source(node, fields, follow_up=follow_ups.get(follow_up_key(key)))
        step = self._add(replace(step, scheduling=scheduling), source, node, group)
        if self.file.dialect == vllm.NAME:
            self._read_mirrors(step, node, group)

    def _key_by_position(self, node: Node) -> str:
        """Steps with no commands of their own are numbered apart, so that they change no other step's key."""
        has_commands = field.has_commands(node)
        nodes = [self.file.sources[step.head.key].node for step in self.file.steps]
        number = 1 + sum(field.has_commands(other) == has_commands for other in nodes)
        return f"step-{number}" if has_commands else f"plugin-step-{number}"

    def _read_mirrors(self, parent: Step, parent_node: Node, group: JobGroup | None) -> None:
        for written_key, node in vllm.mirrors_in(parent_node, parent.key).items():
            key = self.keys.claim(written_key, "", self.file.document.place(node))
            fields = vllm.mirror_fields(node, parent_node)
            mirror = vllm.mirror_step(key, node, fields, parent, self.settings)
            self._add(mirror, Source(node, fields), parent_node if mirror.inherits_commands else node, group)

    def _add(self, step: Step, source: Source, holder: Node, group: JobGroup | None) -> Step:
        """Finishes the step with the commands that `holder` has."""
        if group:
            step = as_one_step(step, group)
            source = replace(source, jobs=group.nodes, full_size={} if step.parent else group.members[0].full_size)
        if self.file.dialect == vllm.NAME:
            step = vllm.describe(step, source.fields)
        elif vllm.JOINED_COMMANDS in step.env:
            step = replace(step, conventions=vllm.OF_A_GENERATED_AMD_STEP)
        step = sizes.with_sizes(step)
        if group and not step.parent:
            step = with_sizes_checked(step, group)
        original = self._original_timeout(step, source, holder)
        if original and notes.original_of(self.file.document, source.node, vllm.SHARDER_FIELD):
            original = replace(original, is_for_a_shard=True)
        step = replace(step, original_timeout=original)
        try:
            step, commands = _with_commands(step, holder, group)
            if commands:
                step = with_combinations(step, source.fields, self.top)
                step = buildkite.with_whole_commands(step, is_a_script=commands.script is not None)
            source = replace(source, commands=commands)
        except Unreadable as fault:
            step = step.with_limits(unreadable=fault.obstacle)
        if source.follow_up:
            step = with_follow_up(
                step, read_follow_up(source.follow_up, step, source.node, source.full_size, self.file.root)
            )
        self.file.steps.append(step)
        self.file.sources[step.key] = source
        return step

    def _original_timeout(self, step: Step, source: Source, holder: Node) -> OriginalTimeout | None:
        """A timeout with no note is the original one only where our other comment shows that comments have lasted."""
        document = self.file.document
        key = field.timeout_key(source.fields)
        note = notes.original_of(document, source.node, key) if step.is_sharded else ""
        is_inherited = key not in source.node.merged()
        if not step.is_sharded or (not note and not (step.parent and is_inherited)):
            is_known = not step.is_sharded or notes.has_heading(document, holder)
            return OriginalTimeout(step.timeout_minutes, step.default_timeout_minutes) if is_known else None

        raised_to = notes.raise_of(document, source.node, key)
        value = originals.original_value(document, source.node, key)
        minutes = field.whole_number({key: value.data()}, key) if value else None
        if note not in ("", originals.NONE):
            return OriginalTimeout(minutes, None, raised_to) if minutes else None
        if step.parent and not minutes:
            if step.parent.original_timeout is None:
                return None
            minutes = step.parent.original_timeout.minutes
        has_a_default = self.file.dialect == vllm.NAME and (step.parent is not None or not minutes)
        return OriginalTimeout(minutes, vllm.default_timeout(step) if has_a_default else None, raised_to)


def _with_commands(step: Step, holder: Node, group: JobGroup | None) -> tuple[Step, CommandField | None]:
    """They are in its named jobs, in its container plugin, or in the holder itself. Raises Unreadable."""
    container = containers.read_container(holder)
    in_a_plugin = container.command if container else None
    if group:
        step, commands = with_all_commands(step, group)
    elif in_a_plugin or field.has_commands(holder):
        commands = in_a_plugin or command_field(holder, lone_block_is_a_script=step.dialect != vllm.NAME)
        step = replace(step, entries=read_entries(step, commands.written))
        if step.joined and not commands.script:
            # A ` && ` after such an item would start a line, which no shell takes.
            lines = [span.line for span in commands.spans[:-1] if span.node.real.text.endswith("\n")]
            step = replace(step, breaks_joining=tuple(lines))
    else:
        return step.with_limits(unseen=containers.why_unseen(step, container)), None
    if container:
        step = containers.in_container(step, container)
    return step, commands
