"""Writes targets into a pipeline file's text, and proves the result before anyone saves it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardplan.config import Settings
from shardplan.dialects.pipelines import read_again
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.dialects.writing.commands import stays
from shardplan.dialects.writing.editor import Editor
from shardplan.dialects.writing.follow_up import edit_dependents, follow_up_data, set_follow_up
from shardplan.dialects.writing.step import StepEdit
from shardplan.errors import InputError
from shardplan.model.step import Step, families
from shardplan.model.target import Target
from shardplan.sharding import sharding_for
from shardplan.sharding.preflight import is_managed
from shardplan.yamltext.splice import SharedNodeError
from shardplan.yamltext.tree import Document, parse

Targets = Mapping[str, Target]  # By step key.

_MAY_BE_AN_ANCHOR = re.compile(r"(?<![&<>])&[^\s&>]")
HINT = "Nothing was written. Put that step's commands in a plain block list, and please report this."


@dataclass(frozen=True)
class Edited:
    file: PipelineFile
    blocked: Mapping[str, str]  # Why each of these steps, by key, was left as it was.


def may_block_edits(file: PipelineFile) -> bool:
    """Whether `edit_file` could find a step blocked. This is far cheaper than trying."""
    return bool(_MAY_BE_AN_ANCHOR.search(file.document.text))


def edit_file(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    """A step and its mirrors are edited together or not at all."""
    own = {step.key: targets[step.key] for step in file.steps if step.key in targets}
    edited = _edit_steps(file, own, settings)
    landed = {key: target for key, target in own.items() if key not in edited.blocked}
    concerned = [step for step in file.steps if step.key in landed and (step.follow_up or landed[step.key].follow_up)]
    current = edited.file
    for step in concerned:
        try:
            current = _edit_follow_up(file, current, step, landed[step.key], settings)
        except SharedNodeError as shared:
            # Its commands have moved already, so everything is done again without this step.
            why = f"its follow-up needs an edit in what line {shared.node.reused_at} reuses through an anchor"
            others = edit_file(file, {key: target for key, target in own.items() if key != step.key}, settings)
            return Edited(others.file, {**others.blocked, step.key: f"{step.path}:{step.line}: {why}; write that out"})
    return Edited(current, edited.blocked)


def _edit_follow_up(
    original: PipelineFile, file: PipelineFile, step: Step, target: Target, settings: Settings
) -> PipelineFile:
    """`step` is as the original file has it. Each edit is proved before the next, since their places can overlap."""
    data = follow_up_data(step, original.sources[step.key], target) if target.follow_up else None
    editor = Editor(file.document)
    set_follow_up(editor, file.sources[step.key], data)
    file = _proved(file, editor, {}, settings)
    editor = Editor(file.document)
    edit_dependents(editor, file, step.key, has_follow_up=data is not None)
    return _proved(file, editor, {}, settings)


def _edit_steps(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    current = file
    pending = targets
    # Expanding one step's alias can free the step that holds the anchor, so go on while any edit lands.
    while pending:
        editor, reused_at = _try_edits(current, pending)
        landed = {key: target for key, target in pending.items() if key not in reused_at}
        if not landed:
            return Edited(current, _why_blocked(file, reused_at))
        current = _proved(current, editor, landed, settings)
        pending = {key: pending[key] for key in reused_at}
    return Edited(current, {})


def _try_edits(file: PipelineFile, targets: Targets) -> tuple[Editor, dict[str, int]]:
    """The edits that can be made, and for each other step the line of the alias that is in its way."""
    editor = Editor(file.document)
    reused_at: dict[str, int] = {}
    for family in families(file.steps).values():
        members = [step for step in family if step.key in targets]
        family_editor = Editor(file.document)
        try:
            for step in members:
                StepEdit(family_editor, file, step, targets[step.key]).make()
        except SharedNodeError as shared:
            reused_at |= {step.key: shared.node.reused_at for step in members}
        else:
            editor.take_edits_of(family_editor)
    return editor, reused_at


def _why_blocked(file: PipelineFile, reused_at: Mapping[str, int]) -> dict[str, str]:
    reasons = {}
    for step in file.steps:
        if step.key in reused_at:
            why = f"line {reused_at[step.key]} reuses it through an anchor; write that place out, or shard both"
            reasons[step.key] = f"{step.path}:{step.line}: {why}"
    return reasons


def _proved(before: PipelineFile, editor: Editor, targets: Targets, settings: Settings) -> PipelineFile:
    """The edited file, which must hold the intended data and read back as the same commands on the planned shards."""
    if not editor.splicer.edits:
        return before
    after = read_again(proved_document(before.document, editor), before, settings)
    for old, new in zip(before.steps, after.steps, strict=True):
        if old.key in targets and not _reads_back(old, new, targets[old.key]):
            raise InputError("would not read back as planned", place=f"{old.path}:{old.line}", hint=HINT)
    return after


def proved_document(before: Document, editor: Editor) -> Document:
    try:
        after = parse(editor.splicer.result(), before.path, allow_repeats=True)
    except InputError as error:
        raise InputError(f"could not be edited safely ({error.message})", place=error.place, hint=HINT) from error
    assert before.root and after.root
    if after.root.data() != editor.intended_data(before.root):
        raise InputError("could not be edited safely", place=before.path, hint=HINT)
    return after


def _reads_back(old: Step, new: Step, target: Target) -> bool:
    if new.count != sharding_for(target).parallelism(target.count) or new.unreadable:
        return False
    if target.count_only:
        return [entry.text for entry in new.entries] == [entry.text for entry in old.entries]
    if target.is_named_jobs:
        return True  # Its commands are compared once they stand in its jobs.
    if target.count == 1:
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
