"""Writes plans into a pipeline's text, and proves the result before anyone saves it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.dialects.reader import read_again
from shardplan.emit.freeze import freeze
from shardplan.emit.preflight import is_managed
from shardplan.emit.step_edit import REMOVED, StepEditor, Target
from shardplan.errors import InputError
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.planning.timeouts import timeout_minutes
from shardplan.sharding.frozen_plan import MAX_INLINE_CHARACTERS, FrozenPlan
from shardplan.yamltext import tree as yaml_tree
from shardplan.yamltext.splice import SharedNodeError, Splicer
from shardplan.yamltext.tree import Document, Node


@dataclass(frozen=True)
class Rewrite:
    document: Document
    text: str
    plan_files: dict[Path, str | None] = field(default_factory=dict)  # those that change; None is removed

    @property
    def changed(self) -> bool:
        return self.text != self.document.bom + self.document.text


@dataclass(frozen=True)
class Style:
    dollar: str = "$$"
    over_budget_too: bool = False
    inline_plans: bool = False  # frozen plans travel in the step, not in files


def rewrite(steps: Sequence[Step], plans: Sequence[StepPlan], settings: Settings, style: Style) -> list[Rewrite]:
    """One result per document. Marks each plan as written, or as refused if it cannot be."""
    steps_of: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        steps_of[id(step.document)].append(step)
    writable = _writable(plans, style)
    return [_rewrite_document(own, writable, settings, style) for own in steps_of.values()]


def _writable(plans: Sequence[StepPlan], style: Style) -> dict[Step, StepPlan]:
    chosen: dict[Step, StepPlan] = {}
    by_step = {plan.step: plan for plan in plans}
    for plan in plans:
        sound = plan.status == "ok" or (plan.status == "over_budget" and style.over_budget_too)
        if plan.follows:
            # A mirror goes with its step. Alone, it can only be balanced anew at the count that it has.
            alone = sound and not plan.step.inherits_commands and plan.count == plan.step.count
            sound = plan.follows.step in chosen or alone
        if sound and style.inline_plans and _inline_length(plan) > MAX_INLINE_CHARACTERS:
            plan.refuse("its frozen plan is too large to travel in the step; check it in with `balance --write`")
        if sound and plan.choice and plan.status != "refused":
            chosen[plan.step] = plan
    for step, plan in list(chosen.items()):
        family = [by_step[member] for member in (step.parent or step, *(step.parent or step).mirrors)]
        unplanned = [m.step for m in family[1:] if m.step not in chosen and "parallelism" not in m.step.node.merged()]
        if plan.held_back and any(member.count > 1 or member.step.count > 1 for member in family):
            plan.refuse(plan.held_back)
        elif not step.parent and unplanned and plan.count != step.count:
            plan.refuse(f"its mirror {unplanned[0].key} would inherit the count, and has no plan to write")
    return {step: plan for step, plan in chosen.items() if plan.status != "refused"}


def _inline_length(plan: StepPlan) -> int:
    frozen = freeze(plan)
    return sum(map(len, frozen.references(inline=True).values())) if frozen else 0


def _plan_files(plans: Sequence[StepPlan]) -> dict[Path, str | None]:
    files: dict[Path, str | None] = {}
    for plan in plans:
        frozen = freeze(plan)
        path = FrozenPlan(plan.step.key, 0, []).path
        if frozen and not (path.is_file() and path.read_bytes() == frozen.text.encode()):
            files[path] = frozen.text
        elif not frozen and path.is_file() and any(f"{path.as_posix()}@" in e.text for e in plan.step.entries):
            files[path] = None
    return files


def _target(plan: StepPlan, style: Style, opt_out: bool) -> Target:
    assert plan.assignment
    frozen = freeze(plan)
    return Target(
        plan.count,
        {command.id: tuple(shards) for command, shards in plan.shards_of.items()},
        timeout_minutes(plan),
        frozen.references(inline=style.inline_plans) if frozen else {},
        inherits_count=plan.follows is not None,
        opt_out=opt_out,
        dollar=style.dollar,
    )


def _rewrite_document(steps: list[Step], plans: dict[Step, StepPlan], settings: Settings, style: Style) -> Rewrite:
    original = steps[0].document
    families: list[dict[int, Target]] = []  # targets by the step's position in the document
    position = {step: at for at, step in enumerate(steps)}
    for head in (step for step in steps if not step.parent):
        members = [head, *head.mirrors]
        written = [plans[member] for member in members if member in plans]
        opt_out = any(member.automatic_shard for member in members) and any(plan.count > 1 for plan in written)
        families.append({position[plan.step]: _target(plan, style, opt_out) for plan in written})
    pending, current = [family for family in families if family], steps
    # Expanding one step's alias can free the step that holds the anchor, so go on while any edit lands.
    while pending:
        splicer, intended, blocked = _edit(current, pending)
        if len(blocked) == len(pending):
            for family, node in blocked:
                why = f"line {node.reused_at} reuses it through an anchor; write that place out, or shard both"
                for at in family:
                    plans[steps[at]].refuse(f"{original.path}:{steps[at].node.line}: {why}")
            break
        landed = [family for family in pending if all(family is not other for other, _ in blocked)]
        if splicer.edits:
            current = _proved(current, splicer.result(), intended, landed, settings)
        for at in (at for family in landed for at in family):
            plans[steps[at]].written = True
        pending = [family for family, _ in blocked]
    written = [plans[step] for step in steps if step in plans and plans[step].written and not style.inline_plans]
    return Rewrite(original, current[0].document.bom + current[0].document.text, _plan_files(written))


def _edit(
    steps: list[Step], families: list[dict[int, Target]]
) -> tuple[Splicer, dict[Node, dict[str, Any]], list[tuple[dict[int, Target], Node]]]:
    splicer = Splicer(steps[0].document)
    intended: dict[Node, dict[str, Any]] = {}
    blocked = []
    for family in families:
        editor = StepEditor(Splicer(steps[0].document), {})
        try:
            for at, target in family.items():
                editor.edit(steps[at], target)
        except SharedNodeError as shared:
            blocked.append((family, shared.node))
        else:
            splicer.edits += editor.splicer.edits
            intended |= editor.intended
    return splicer, intended, blocked


def _proved(
    before: list[Step],
    text: str,
    intended: dict[Node, dict[str, Any]],
    landed: list[dict[int, Target]],
    settings: Settings,
) -> list[Step]:
    """The steps of the new text, which must hold the intended data and read back as the same commands."""
    document = before[0].document
    hint = "Nothing was written. Put that step's commands in a plain block list, and please report this."
    try:
        edited = yaml_tree.parse(text, document.path)
        after = read_again(edited, settings, before)
    except InputError as error:
        raise InputError(f"could not be edited safely ({error.message})", place=error.place, hint=hint) from error
    assert document.root and edited.root
    if edited.root.data() != _data_with(document.root, intended):
        raise InputError("could not be edited safely", place=document.path, hint=hint)
    for at, target in (item for family in landed for item in family.items()):
        commands = [
            (c.text, c.guard.shards if c.guard else None) for c in after[at].commands if not is_managed(after[at], c)
        ]
        wanted = [
            (c.text, target.shards_of.get(c.id) if target.count > 1 else None)
            for c in before[at].commands
            if not is_managed(before[at], c)
        ]
        if after[at].count != target.count or (commands != wanted and not _only_regrouped(after[at], target)):
            raise InputError("would not read back as planned", place=document.place(before[at].node), hint=hint)
    return after


def _only_regrouped(after: Step, target: Target) -> bool:
    """Unguarded, a script's compound command reads back as its several lines."""
    return target.count == 1 and not after.unreadable and not any(command.guard for command in after.commands)


def _data_with(node: Node, intended: dict[Node, dict[str, Any]]) -> Any:
    node = node.real
    if node.kind == "list":
        return [_data_with(item, intended) for item in node.items]
    if node.kind != "map":
        return node.data()
    data = {key: _data_with(value, intended) for key, value in node.merged().items()} | intended.get(node, {})
    return {key: value for key, value in data.items() if value is not REMOVED}
