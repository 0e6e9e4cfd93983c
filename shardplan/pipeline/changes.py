"""The data that a step should become so that it runs as its target says. Nothing here touches text."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardplan.commands import dropped_by, drops, key_for_names, lacks_the_index
from shardplan.model import (
    COUNT,
    INDEX,
    JOB_IDENTITY,
    STEP_KEY,
    STORE,
    JobHeader,
    JobName,
    Step,
    Target,
    job_label,
    step_label_of,
    without_shard_number,
)
from shardplan.pipeline import fields as field
from shardplan.pipeline import matrix, originals, preflight, sizes, vllm
from shardplan.pipeline.command_field import set_commands
from shardplan.pipeline.command_lines import Line, lines_of, lines_of_job
from shardplan.pipeline.containers import plugins_of
from shardplan.pipeline.delivery import Delivery, artifacts_of, is_our_artifact
from shardplan.pipeline.draft import Draft, Reused, Wanted, can_be_removed, items_of, own_value
from shardplan.pipeline.follow_up import follow_up_data, plugins_named
from shardplan.pipeline.notes import has_heading, original_of, with_raise
from shardplan.pipeline.runtime_lines import BUNDLE_VARIABLE
from shardplan.pipeline.spelling import Dumped, Plain, as_written
from shardplan.pipeline.steps import Source
from shardplan.yamltree import Document, Node

# People list the index first, so this order tells the names that we added from theirs.
_SHARD_VARIABLES = (COUNT, INDEX)
# A step may get these at any write. Its other fields change at the first, or never.
_MAY_CHANGE_LATER = ("artifact_paths", "artifacts", "env", "environment")


@dataclass(frozen=True, eq=False)
class Change:
    """A step as it was read, and what it should become."""

    step: Step
    source: Source
    target: Target
    delivery: Delivery | None
    document: Document
    is_waited_for: bool  # Another step in its file names its key, the follow-up aside.

    @property
    def node(self) -> Node:
        return self.source.node

    @property
    def edits_commands(self) -> bool:
        return not self.target.count_only and not self.step.inherits_commands

    @property
    def gives_back(self) -> bool:
        """Whether a step that was taken over from vLLM's sharder goes back to it."""
        return not self.target.is_sharded and bool(original_of(self.document, self.node, vllm.SHARDER_FIELD))

    @cached_property
    def lines(self) -> list[Line]:
        assert self.source.commands
        return lines_of(self.step, self.source.commands, self.target, self.delivery)

    @property
    def commands_key(self) -> str:
        """New fields go before this one."""
        commands = self.source.commands
        return commands.key if commands and not commands.is_in_a_plugin else "plugins"

    def values_of_shard(self, shard: int | None) -> sizes.Values:
        """Those that make its job smaller, if it is."""
        if shard is None or shard not in self.target.smaller:
            return {}
        return sizes.values_of_size(self.step, self.source.fields, self.target.smaller[shard])

    def set(self, draft: Draft, key: str, value: Wanted) -> None:
        draft.set(self.node, key, value, before=self.commands_key)


def edit_step(draft: Draft, change: Change, job: JobName | None, *, is_keyless: bool) -> None:
    """Makes the draft that of the whole step, or of one of its named jobs. Raises Reused.

    With `is_keyless`, a step that is or was named jobs has no key to come back to.
    """
    step, target = change.step, change.target
    if not step.matrix:
        _edit_count(draft, change)
    _edit_timeout(draft, change)
    if target.takes_over:
        change.set(draft, vllm.SHARDER_FIELD, False)
        if vllm.SHARDER_FIELD not in change.node.merged():
            draft.note(change.node, vllm.SHARDER_FIELD, original=originals.NONE)
    _edit_env(draft, change)
    if not step.inherits_commands:
        _edit_passed_variables(draft, change)
    if change.edits_commands:
        commands = change.source.commands
        assert commands
        lines = change.lines
        if job:
            lines = lines_of_job(lines, step, target, _header_of(change, job, is_keyless=is_keyless))
        may_unfold = originals.can_be_unfolded(change.document, commands.holder, commands.key)
        set_commands(draft, step, commands, target, lines, change.lines, may_unfold=may_unfold)
        _edit_artifacts(draft, change)
        _edit_for_the_follow_up(draft, change)
    if not step.parent:
        _edit_retry(draft, change)
        _edit_key(draft, change, job, is_keyless=is_keyless)
    _edit_label(draft, change, job)
    if change.edits_commands:
        _edit_heading(draft, change)
    if target.is_sharded:
        _record_originals(draft, change)
    else:
        _restore_originals(draft, change)


def edit_size(draft: Draft, change: Change, shard: int | None) -> None:
    """It comes after the edits of the step and of its mirrors, and starts from whichever size its first job has."""
    values = change.source.full_size | change.values_of_shard(shard)
    sizes.put_values(draft, change.node, values, before=change.commands_key)


def _header_of(change: Change, job: JobName, *, is_keyless: bool) -> JobHeader:
    full_size = {path: sizes.value_at(change.source.fields, path) for path in change.values_of_shard(job.shard)}
    return JobHeader(
        job,
        is_keyless=is_keyless,
        is_matrix=bool(change.step.matrix),
        goal=change.target.goal,
        gpus=change.target.smaller.get(job.shard, 0),
        full_size=sizes.as_words(full_size),
    )


def follow_up_of(change: Change) -> dict[str, Any] | None:
    """The follow-up step that the target needs. Its plugins must be the step's, claim variables and all."""
    if not change.target.follow_up:
        return None
    draft = Draft(change.node)
    _edit_passed_variables(draft, change)
    edit_size(draft, change, None)
    present = as_written(change.source.follow_up) if change.source.follow_up else {}
    fields = matrix.unsharded(draft.data(change.node), change.step.matrix)
    if change.step.matrix:
        fields["matrix"] = matrix.without_shards(change.node, change.step.matrix)
    return follow_up_data(change.step, change.target, change.delivery, fields, present)


def _edit_heading(draft: Draft, change: Change) -> None:
    """The comment that tells a contributor what the generated lines are."""
    commands = change.source.commands
    assert commands
    is_wanted = change.target.is_sharded
    if is_wanted == has_heading(change.document, change.node):
        return
    # It goes above the commands if it can. A key that follows a dash has no room above it.
    places = [(commands.holder, commands.key)] if is_wanted else []
    places += [(change.node, key) for key in (change.commands_key, *draft.own(change.node))]
    for mapping, key in places:
        if not mapping.style and (not is_wanted or key in list(draft.own(mapping))[1:]):
            draft.note(mapping, key, heading=is_wanted)
            return


def _record_originals(draft: Draft, change: Change) -> None:
    step, node = change.step, change.node
    timeout_key = field.timeout_key(change.source.fields)
    _record_the_timeout(draft, change, timeout_key)
    for mapping, key in originals.edited_fields(draft, node):
        if mapping is node and key == timeout_key:
            continue
        if mapping is node and key == "key" and not change.target.is_named_jobs and not step.has_key:
            draft.note(node, key, original=originals.NONE)
        elif not step.is_sharded or key in _MAY_CHANGE_LATER:
            originals.record(draft, change.document, mapping, key)


def _record_the_timeout(draft: Draft, change: Change, key: str) -> None:
    step, node = change.step, change.node
    original = step.original_timeout
    note = original_of(change.document, node, key)
    if original is None:
        if key in draft.own(node) and not note and not change.target.count_only:
            draft.note(node, key, original=originals.UNKNOWN)
        return
    if (node, key) not in originals.edited_fields(draft, node):
        return
    if not note and key in node.entries:
        note = originals.note_for(draft, change.document, node, key) or str(original.minutes)
    note = note or originals.NONE
    minutes = field.whole_number({key: draft.data(draft.own(node)[key])}, key)
    if minutes and original.is_below(minutes) and not original.was_raised_by_hand(step.timeout_minutes):
        note = with_raise(note, minutes)
    draft.note(node, key, original=note)


def _restore_originals(draft: Draft, change: Change) -> None:
    original = change.step.original_timeout
    for mapping, key in originals.noted_fields(change.document, change.node):
        if mapping is change.node and key == field.timeout_key(change.source.fields):
            goes_back = original is not None and change.target.timeout_minutes == original.minutes
        elif mapping is change.node and key == vllm.SHARDER_FIELD:
            goes_back = True
        else:
            goes_back = mapping is change.node and key == "key" and not change.is_waited_for
        if goes_back:
            originals.put_back(draft, change.document, mapping, key)
        elif not originals.restore(draft, change.document, mapping, key) and key != "depends_on":
            draft.note(mapping, key, original="")


def _edit_count(draft: Draft, change: Change) -> None:
    count = change.target.parallelism
    # Without a count of its own, a step that takes its fields from another would get that one's.
    needs_its_own = change.step.parent is not None and not change.target.inherits_count
    written = change.node.merged().get("parallelism")
    if written is None:
        if needs_its_own or (count > 1 and not change.target.inherits_count):
            change.set(draft, "parallelism", count)
    elif written.data() != count:
        had_its_own = bool(original_of(change.document, change.node, "parallelism"))
        if count == 1 and not needs_its_own and not had_its_own and can_be_removed(change.node, "parallelism"):
            draft.remove(change.node, "parallelism")
        else:
            change.set(draft, "parallelism", count)


def _edit_timeout(draft: Draft, change: Change) -> None:
    step = change.step
    wanted = change.target.timeout_minutes
    key = field.timeout_key(change.source.fields)
    is_a_variable = change.source.fields.get(key) is not None and step.timeout_minutes is None
    goes_back = not change.target.is_sharded and step.original_timeout and wanted == step.original_timeout.minutes
    if not wanted or is_a_variable or goes_back:
        return  # Its note brings the original one back.
    current = step.timeout_minutes
    if step.parent and key not in change.node.merged():
        # Whatever its head's timeout becomes, it must not be left with too short a one.
        current = field.whole_number({key: draft.data(draft.own(draft.root).get(key))}, key) or current
    if wanted != current:
        if wanted == step.timeout_minutes and step.default_timeout_minutes:
            wanted = max(wanted, step.default_timeout_minutes // 2)
        change.set(draft, key, wanted)


def _edit_env(draft: Draft, change: Change) -> None:
    written = change.node.merged().get("env")
    present = field.mapping(written and as_written(written))
    wanted = dict(present)
    if change.target.takes_over:
        for name, value in vllm.variables_on_take_over(change.step).items():
            wanted.setdefault(name, value)
    elif change.gives_back:
        wanted = vllm.without_variables_of_take_over(wanted)
    if change.delivery and change.delivery.bundle_in_env:
        wanted[BUNDLE_VARIABLE] = change.delivery.bundle_in_env
    elif change.edits_commands:
        wanted.pop(BUNDLE_VARIABLE, None)
    if wanted == present:
        return

    own = own_value(change.node, "env")
    if own is None or own.kind != "map":
        change.set(draft, "env", Dumped(wanted))  # An `env` that other steps reuse is overridden, with all it holds.
    elif not wanted and can_be_removed(change.node, "env"):
        draft.remove(change.node, "env")
    else:
        for name in present.keys() - wanted.keys():
            draft.remove(own, name)
        for name, value in wanted.items():
            if value != present.get(name):
                draft.set(own, name, value)


def _edit_passed_variables(draft: Draft, change: Change) -> None:
    """Passes what the shards need into the step's containers, by name alone, or takes it out again."""
    step, target = change.step, change.target
    for plugin, options in plugins_of(change.node):
        key = key_for_names(plugin) if plugin.is_container else None
        if key is None:
            continue
        items = items_of(options, key)
        listed = own_value(options, key)
        reused_at = (listed or options.real).first_reuse()
        # Those in a list that other steps reuse were put there by hand, and stay.
        if listed and not reused_at:
            if step.shares_today and step.jobs and not (target.is_shared and target.is_named_jobs):
                items = _without(items, (STEP_KEY,))
            if step.shares_today and not target.is_shared:
                items = _without(_without(items, JOB_IDENTITY), (STORE,))
            if step.count > 1 and target.parallelism == 1:
                items = _without(items, _SHARD_VARIABLES)

        names: list[str] = []
        if target.parallelism > 1 and lacks_the_index(step, plugin):
            names += _SHARD_VARIABLES
        if target.is_shared and (dropped := dropped_by(plugin)):
            # The job's identity is added as a whole, so that it can be told from names that the step's author listed.
            names += [] if dropped == [STORE] else JOB_IDENTITY
            names += [STORE] if STORE in dropped else []
        if target.is_shared and target.is_named_jobs and drops(plugin, STEP_KEY):
            names.append(STEP_KEY)  # Each named job has a step id of its own, so their keys tell whose claims they are.
        if names and reused_at:
            why = f"line {reused_at} reuses its {plugin.short_name} plugin through an anchor"
            raise Reused(f"{why}; list {', '.join(names)} under its `{key}`, with no values")
        draft.set_items(options, key, [*items, *map(Plain, names)])


def _without(items: list[Node], names: tuple[str, ...]) -> list[Node]:
    """Less the last run of items that are these names, in this order."""
    texts = tuple(item.real.text for item in items)
    for start in reversed(range(len(items))):
        end = start + len(names)
        if texts[start:end] == names:
            return items[:start] + items[end:]
    return items


def _edit_artifacts(draft: Draft, change: Change) -> None:
    step = change.step
    wanted = artifacts_of(step, change.target)
    if not wanted and not any(test.plan_reference or test.effects.runs_exec for test in step.commands):
        return
    key = "artifacts" if "artifacts" in change.source.fields else "artifact_paths"
    kept = [item for item in items_of(change.node, key) if item.data() in wanted or not is_our_artifact(item.data())]
    added = [path for path in wanted if path not in step.artifact_paths]
    draft.set_items(change.node, key, [*kept, *added], before=change.commands_key)


def _edit_for_the_follow_up(draft: Draft, change: Change) -> None:
    """The follow-up needs a key to depend on. It takes some plugins, and gives them back when it goes."""
    work = change.target.follow_up
    if work and not change.step.has_key:
        change.set(draft, "key", change.step.key)
    items: list[Wanted] = []
    for item in items_of(change.node, "plugins"):
        # Several plugins may be in one mapping.
        plugins = field.plugin_items(draft.data(item))
        leaving = plugins_named(plugins, work.plugins if work else ())
        items += [plugin for plugin in plugins if plugin not in leaving] if leaving else [item]
    if not work and change.step.follow_up and change.source.follow_up:
        items += plugins_named(as_written(change.source.follow_up).get("plugins"), change.step.follow_up.plugins)
    draft.set_items(change.node, "plugins", items, before=change.commands_key)


def _edit_retry(draft: Draft, change: Change) -> None:
    if change.step.settings.preflight is None or change.target.count_only:
        return
    if change.target.is_sharded and preflight.preflight_command(change.step):
        preflight.add_retry(draft, change.node, before=change.commands_key)
    else:
        preflight.remove_retry(draft, change.node)


def _edit_key(draft: Draft, change: Change, job: JobName | None, *, is_keyless: bool) -> None:
    name = next((name for name in field.KEY_NAMES if name in change.node.merged()), "key")
    after_the_label = next((other for other in draft.own(change.node) if other not in field.LABEL_NAMES), "")
    if job:
        draft.set(change.node, name, job.key, before=after_the_label)
    elif change.step.jobs and is_keyless:
        draft.remove(change.node, name)
    elif change.step.jobs:
        draft.set(change.node, name, change.step.key)


def _edit_label(draft: Draft, change: Change, job: JobName | None) -> None:
    step = change.step
    nodes = change.node.merged()
    name = next((name for name in field.LABEL_NAMES if name in nodes and nodes[name].real.text), "label")
    written = nodes[name].real.text if name in nodes else ""
    label = _with_the_right_number(step_label_of(written) if step.jobs else written, change)
    if job and label.strip():
        label = job_label(label, job, change.target.labels[job.shard])
    elif job and not step.inherits_commands:
        # One that runs its head's commands shows its head's label, which is true of it too.
        label = job_label("", job, f"{step.key} {change.target.labels[job.shard]}")

    if label == written:
        return
    if not label.strip():
        draft.remove(change.node, name)
    elif job:
        draft.set(change.node, name, label, before=next(iter(draft.own(change.node)), ""))
    else:
        change.set(draft, name, label)


def _with_the_right_number(label: str, change: Change) -> str:
    """A parallel step's label shows the job's number, unless a generator derives the step's key from that label."""
    step, target = change.step, change.target
    if not label.strip() or (step.generated_key and not step.parent):
        return label
    if step.matrix:
        label = matrix.without_shard_in(label)
        words = label.rstrip()
        return words + matrix.shard_in_label(step.matrix) + label[len(words) :] if target.parallelism > 1 else label
    if target.parallelism > 1 and not target.count_only and not re.search("%[Nn]", label):
        words = label.rstrip()
        return f"{words} %N{label[len(words) :]}"
    plain = without_shard_number(label)
    was_parallel = step.count > 1 and not step.jobs
    return plain if was_parallel and target.parallelism == 1 and plain.strip() else label
