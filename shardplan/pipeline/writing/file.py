"""Writes targets into a pipeline file's text, and proves the result before anyone saves it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import Step, Target, families
from shardplan.pipeline.forms import sharding_for
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.pipeline.forms.shared.order import authors_order, claiming_order
from shardplan.pipeline.pipelines import read_again
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.writing.claim_variables import CannotPassVariables, add_claim_variables, remove_claim_variables
from shardplan.pipeline.writing.commands import stays
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.writing.follow_up import edit_dependents, follow_up_data, set_follow_up
from shardplan.pipeline.writing.order import reorder
from shardplan.pipeline.writing.step import StepEdit
from shardplan.pipeline.yamltext.splice import SharedNodeError
from shardplan.yamltree import Document, parse

Targets = Mapping[str, Target]  # By step key.
_EditOfAStep = Callable[[Editor, Step, StepSource, Target], None]

_MAY_BE_AN_ANCHOR = re.compile(r"(?<![&<>])&[^\s&>]")
HINT = "Nothing was written. Put that step's commands in a plain block list, and please report this."


@dataclass(frozen=True)
class Edited:
    file: PipelineFile
    blocked: Mapping[str, str]  # Why each of these steps, by key, was left as it was.


class _Blocked(Exception):
    def __init__(self, step: Step, why: str) -> None:
        self.step = step
        self.why = why


def may_block_edits(file: PipelineFile) -> bool:
    """Whether `edit_file` could find a step blocked. This is far cheaper than trying."""
    return bool(_MAY_BE_AN_ANCHOR.search(file.document.text))


def edit_file(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    """A step and its mirrors are edited together or not at all."""
    own = {step.key: targets[step.key] for step in file.steps if step.key in targets}
    try:
        return _edit_in_passes(file, own, settings)
    except _Blocked as blocked:
        # Earlier passes have changed the step already, so everything is done again without it.
        head = blocked.step.head
        family = [step.key for step in file.steps if step.head.key == head.key and step.key in own]
        others = edit_file(file, {key: target for key, target in own.items() if key not in family}, settings)
        line = next(step.line for step in file.steps if step.key == head.key)
        return Edited(others.file, {**others.blocked, **dict.fromkeys(family, f"{file.path}:{line}: {blocked.why}")})


def _edit_in_passes(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    """Each pass is proved before the next, since their places can overlap."""
    with_variables = _for_sharing(_edit_claim_variables, file, targets, settings)
    prepared = _for_sharing(_restore_order, with_variables, targets, settings)
    edited = _edit_steps(prepared, targets, settings)
    landed = {key: target for key, target in targets.items() if key not in edited.blocked}
    if edited.blocked and prepared is not file:
        # A step that is blocked must not keep what was done to prepare it.
        others = edit_file(file, landed, settings)
        return Edited(others.file, {**others.blocked, **edited.blocked})
    current = _for_sharing(_order_for_claiming, edited.file, landed, settings)
    for step in prepared.steps:
        if step.key in landed and (step.follow_up or landed[step.key].follow_up):
            try:
                current = _edit_follow_up(prepared, current, step, landed[step.key], settings)
            except SharedNodeError as shared:
                why = f"its follow-up needs an edit in what line {shared.node.reused_at} reuses through an anchor"
                raise _Blocked(step, f"{why}; write that out") from shared
    return Edited(current, edited.blocked)


def _for_sharing(edit: _EditOfAStep, file: PipelineFile, targets: Targets, settings: Settings) -> PipelineFile:
    """Makes the edit in each step that shares work, today or from now on."""
    editor = Editor(file.document)
    edited = {}
    for step in file.steps:
        target = targets.get(step.key)
        if target is None or target.count_only or step.inherits_commands:
            continue
        if step.shares_today or target.is_shared:
            edited[step.key] = step
            try:
                edit(editor, step, file.sources[step.key], target)
            except SharedNodeError as shared:
                raise _Blocked(step, _reused_at(shared.node.reused_at)) from shared
    after = _proved(file, editor, {}, settings)
    for step in after.steps:
        if step.key in edited and _commands_of(step) != _commands_of(edited[step.key]):
            raise InputError("would not read back as planned", place=f"{step.path}:{step.line}", hint=HINT)
    return after


def _edit_claim_variables(editor: Editor, step: Step, source: StepSource, target: Target) -> None:
    try:
        if target.is_shared:
            add_claim_variables(editor, source)
        else:
            remove_claim_variables(editor, source)
    except CannotPassVariables as error:
        raise _Blocked(step, str(error)) from error


def _restore_order(editor: Editor, step: Step, source: StepSource, target: Target) -> None:
    if not target.is_shared:
        reorder(editor, step, source, authors_order(step.entries))


def _order_for_claiming(editor: Editor, step: Step, source: StepSource, target: Target) -> None:
    if target.is_shared:
        reorder(editor, step, source, claiming_order(step.entries, target.order))


def _commands_of(step: Step) -> list[tuple[str, str]]:
    return [(command.id, command.role) for command in step.commands]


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
            reasons[step.key] = f"{step.path}:{step.line}: {_reused_at(reused_at[step.key])}"
    return reasons


def _reused_at(line: int) -> str:
    return f"line {line} reuses it through an anchor; write that place out, or shard both"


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
    if new.count != sharding_for(target).parallelism(target.count) or new.limits.unreadable:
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
