"""Writes changes into a pipeline file's text, in one pass, and checks the result before anyone saves it."""

from collections.abc import Mapping

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import JobName, Step, Target, families
from shardplan.pipeline import fields as field
from shardplan.pipeline import matrix
from shardplan.pipeline.changes import Change, edit_size, edit_step, follow_up_of
from shardplan.pipeline.command_lines import stays
from shardplan.pipeline.delivery import PlanFiles, delivery_of
from shardplan.pipeline.dependents import NewKeys, dependents_of, may_depend
from shardplan.pipeline.draft import Draft, Edited, Reused, Wanted, data_of, reused_at
from shardplan.pipeline.notes import original_of
from shardplan.pipeline.pipelines import Pipelines
from shardplan.pipeline.preflight import is_managed
from shardplan.pipeline.spelling import Dumped, as_written
from shardplan.pipeline.splice import HINT, AnchorsInUse, splice
from shardplan.pipeline.steps import Keys, PipelineFile, read_file
from shardplan.yamltree import Document, Node


class Blocked(Exception):
    """Anchors keep some steps from being written."""

    def __init__(self, reasons: dict[Step, str]) -> None:
        self.reasons = reasons  # By the head of each such family.


def changes_of(
    pipelines: Pipelines, targets: Mapping[Step, Target], plan_files: PlanFiles
) -> dict[PipelineFile, list[Change]]:
    changes: dict[PipelineFile, list[Change]] = {file: [] for file in pipelines.files}
    for file in pipelines.files:
        for step in file.steps:
            if target := targets.get(step):
                delivery = delivery_of(step, target, plan_files)
                source = file.sources[step.key]
                changes[file].append(Change(step, source, target, delivery, file.document, _is_waited_for(step, file)))
    return changes


def _is_waited_for(step: Step, file: PipelineFile) -> bool:
    """It is asked only of a step that may lose a key which sharding gave it."""
    source = file.sources[step.key]
    if not original_of(file.document, source.node, "key"):
        return True
    return any(dependent.node is not source.follow_up for dependent in dependents_of(step, [file]))


def written(file: PipelineFile, changes: list[Change], settings: Settings) -> PipelineFile:
    """The file with these changes, which `why_not_writable` must have let through."""
    document = edited_document(file, changes)
    if document is file.document:
        return file
    # Its steps keep their keys, even where an edit has changed a label.
    after = read_file(document, settings, Keys(step.key for step in file.steps))
    new_steps = {step.key: step for step in after.steps}
    for change in changes:
        old = change.step
        if new_steps.keys() != file.sources.keys() or not _reads_back(old, new_steps[old.key], change.target):
            raise InputError("would not read back as planned", place=f"{old.path}:{old.line}", hint=HINT)
    return after


def edited_document(file: PipelineFile, changes: list[Change]) -> Document:
    """Raises Blocked."""
    writer = _Writer(file, changes)
    wanted = writer.wanted_root()
    document = file.document
    try:
        if wanted is not file.root:
            document = splice(file.document, wanted)
    except AnchorsInUse as error:
        for alias in error.aliases:
            writer.blame(alias)
        if not writer.blocked:
            raise InputError("could not be edited safely", place=file.document.place(alias), hint=HINT) from error
    if writer.blocked:
        raise Blocked(writer.blocked)
    return document


class _Writer:
    """Works out the data that a file should hold. A family of steps is changed together or not at all."""

    def __init__(self, file: PipelineFile, changes: list[Change]) -> None:
        self.blocked: dict[Step, str] = {}
        self._file = file
        self._changes = {change.step: change for change in changes}
        self._new_keys = NewKeys(file.document, ((change.step, change.target) for change in changes))
        self._draft = Draft(file.root)
        self._dependents: dict[Node, list[Step]] = {}  # The steps for which each has to change.
        self._replacements: dict[Step, dict[Node, list[Wanted]]] = {}  # What a family's items become, by its head.

    def wanted_root(self) -> Wanted:
        for node in may_depend(self._file.root):
            if causes := self._new_keys.edit(self._draft, node):
                self._dependents[node] = causes
        for head, family in families(self._changes).items():
            try:
                self._replacements[head] = self._new_items(head, [self._changes[step] for step in family])
            except Reused as reused:
                self._block(head, head.line, str(reused))

        replacements = {old: new for items in self._replacements.values() for old, new in items.items()}
        for listed in {item.parent for item in replacements}:
            assert listed
            items = [new for old in listed.items for new in replacements.get(old, [old])]
            self._draft.put(Edited(listed, items, leaving=replacements.keys()))
        return self._draft.wanted(self._file.root)

    def blame(self, alias: Node) -> None:
        """Blocks the steps whose changes reach what this alias stands for."""
        anchor = alias.real
        for node, causes in self._dependents.items():
            if _overlap(anchor, node.merged()["depends_on"]):
                keys = ", ".join(map(field.dependency_key, self._draft.data(node.real).get("depends_on", [])))
                why = f"line {alias.line} reuses this `depends_on` through an anchor; write that place out"
                self._block(causes[0].head, node.line, f"{why}. It must become `depends_on: [{keys}]`")
                return
        for head, items in self._replacements.items():
            if any(_overlap(anchor, item) for item in items):
                self._block(head, head.line, reused_at(alias.line))

    def _block(self, head: Step, line: int, why: str) -> None:
        self.blocked.setdefault(head, f"{head.path}:{line}: {why}")

    def _new_items(self, head: Step, family: list[Change]) -> dict[Node, list[Wanted]]:
        """What takes the place of each item of the list of steps that changes. Raises Reused."""
        source = self._file.sources[head.key]
        change = self._changes.get(head)
        shards = range(change.target.count) if change and change.target.is_named_jobs else [None]
        is_keyless = not head.has_key and not (change and change.target.follow_up)
        if is_keyless and head.jobs:
            is_keyless = not any(dependents_of(head, [self._file]))
        steps = [self._step_or_job(source.node, family, shard, is_keyless=is_keyless) for shard in shards]
        # A job that holds the same data keeps its text, with any comment that someone has added to it.
        for at, old in enumerate(source.jobs[: len(steps)]):
            if data_of(steps[at]) == as_written(old):
                steps[at] = old

        items: dict[Node, list[Wanted]] = {old: [] for old in source.jobs} | {source.node: steps}
        if change and change.edits_commands:
            follow_up = follow_up_of(change)
            if source.follow_up and as_written(source.follow_up) == data_of(follow_up):
                follow_up = None
            elif source.follow_up:
                items[source.follow_up] = []
            if follow_up:
                steps.append(Dumped(follow_up))
        return {} if steps == list(source.nodes) and items.keys() == set(source.nodes) else items

    def _step_or_job(self, node: Node, family: list[Change], shard: int | None, *, is_keyless: bool) -> Wanted:
        draft = Draft(node)
        for dependent in may_depend(node):
            self._new_keys.edit(draft, dependent)
        for change in family:
            job = None if shard is None else JobName(change.step.key, shard, change.target.count)
            edit_step(draft, change, job, is_keyless=is_keyless and not change.step.parent)
        head = family[0]
        if not head.step.parent:
            edit_size(draft, head, shard)
        if head.step.matrix:
            return matrix.with_shards(draft, node, head.step.matrix, head.target.parallelism)
        return draft.wanted(node)


def _overlap(one: Node, other: Node) -> bool:
    return one in other.and_parents() or other in one.and_parents()


def _reads_back(old: Step, new: Step, target: Target) -> bool:
    """Whether it has the same commands, in the same order, on the planned shards."""
    if new.count != target.count or bool(new.jobs) != target.is_named_jobs or new.limits.unreadable:
        return False
    if {job.name.shard: job.gpus for job in new.jobs if job.gpus} != target.smaller or new.gpus != old.gpus:
        return False
    if target.count_only:
        return [entry.text for entry in new.entries] == [entry.text for entry in old.entries]
    if not target.is_sharded:
        # With no guard round it, a script's compound command reads back as its several lines.
        return not any(command.guard for command in new.commands)
    wanted = []
    for command in old.commands:
        if stays(old, command, target):
            wanted.append((command.text, target.shards_of.get(command.id)))
    found = []
    for command in new.commands:
        if not is_managed(new, command):
            found.append((command.text, command.guard.shards if command.guard else None))
    return found == wanted
