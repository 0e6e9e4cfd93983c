"""Says which targets cannot be written, and why. Writing the others cannot fail for a reason of their steps'."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from shardplan.commands import hides_the_checkout, one_step
from shardplan.config import as_list
from shardplan.errors import InputError
from shardplan.model import Step, Target, step_key_of
from shardplan.pipeline import fields as field
from shardplan.pipeline import sizes
from shardplan.pipeline.changes import Change
from shardplan.pipeline.delivery import PlanFiles
from shardplan.pipeline.dependents import dependents_of, may_depend
from shardplan.pipeline.follow_up import follow_up_key
from shardplan.pipeline.pipelines import Pipelines
from shardplan.pipeline.steps import PipelineFile
from shardplan.pipeline.writing import Blocked, changes_of, edited_document

_VALID_KEY = re.compile(r"[\w:-]{1,100}", re.ASCII)
# A script or a bundle reaches the job in one variable, and Linux allows 128 KiB. The rest is for what the agent, a
# plugin or a generator puts before it.
MAX_VARIABLE_BYTES = 120 << 10
_GENERATOR_BYTES = 600  # The header and the tracing lines that a generator may put round each command.


def why_not_writable(pipelines: Pipelines, targets: Mapping[Step, Target]) -> dict[Step, str]:
    """The reason for each step that cannot be written. Ask again without those, until there is none."""
    by_file = changes_of(pipelines, targets, PlanFiles())
    reasons = {}
    for changes in by_file.values():
        for change in changes:
            head_target = targets.get(change.step.head, change.target)
            if why := next(_obstacles(change, head_target, pipelines.with_the_build_of(change.step)), None):
                reasons[change.step] = why
    if reasons:
        return reasons
    # Writing one step may write out the alias that is in another's way, so this is asked of all that can be written.
    for file, changes in by_file.items():
        if file.document.aliases:
            reasons |= _blocked_by_anchors(file, changes)
    return reasons


def _blocked_by_anchors(file: PipelineFile, changes: list[Change]) -> dict[Step, str]:
    # A layout that cannot be edited is an error of its own, which writing reports.
    with suppress(InputError):
        try:
            edited_document(file, changes)
        except Blocked as blocked:
            steps = [change.step for change in changes if change.step.head in blocked.reasons]
            return {step: blocked.reasons[step.head] for step in steps}
    return {}


def _obstacles(change: Change, head_target: Target, pipelines: Pipelines) -> Iterator[str]:
    step, target = change.step, change.target
    keys = target.keys_for(step.key)
    if step.jobs or target.is_named_jobs:
        yield from _dependents_elsewhere(step, keys, pipelines.files)
        yield from _uses_of_its_key(step, keys, pipelines.files)
    if target.is_named_jobs:
        yield from _obstacles_to_named_jobs(change, keys)
        yield from _taken_keys(step, keys, pipelines.files)
    for gpus in sorted(set(target.smaller.values())):
        if why := sizes.why_not_asked_for(step, change.source.fields, gpus):
            yield f"the size {gpus} in the settings {why}"
    if step.follow_up and not target.follow_up:
        yield from _obstacles_to_losing_the_follow_up(step, pipelines.files)
    if not target.is_sharded:
        return

    if (target.is_audited or target.follow_up) and not step.has_key and not _VALID_KEY.fullmatch(step.key):
        yield "its label makes no valid key; give it a `key`"
    if target.follow_up:
        yield from _obstacles_to_the_follow_up(change, pipelines)
    if step.inherits_commands and head_target.frozen and step.folder != step.head.folder:
        yield "it runs its step's commands from another folder, where their frozen plan is not found"
    plan_is_checked_in = change.delivery and change.delivery.plan_file
    if plan_is_checked_in and hides_the_checkout(step):
        yield "its job has no full checkout, where the frozen plan would be; pass --inline"
    if not change.edits_commands or _largest_variable(change) <= MAX_VARIABLE_BYTES:
        return
    if change.delivery and not plan_is_checked_in:
        remedy = "check that in with `balance --write --no-inline`"
        yield f"with its frozen plan it is too large for one variable (128 KiB); {remedy}"
    else:
        yield "with its guards its script is too large for one variable (128 KiB); make two steps of it"


def _dependents_elsewhere(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    """Each file is written alone, and a key that a generator derives is not written anywhere."""
    for dependent in dependents_of(step, files):
        is_editable = dependent.file.path == step.path and all(step_key_of(key) == step.key for key in dependent.keys)
        if not is_editable and set(dependent.keys) != set(keys):
            place = f"{dependent.file.path}:{dependent.line}"
            yield f"{place} waits for it; put `depends_on: [{', '.join(keys)}]` there in place of {dependent.keys[0]}"


def _uses_of_its_key(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    """As in `buildkite-agent artifact download --step KEY`, or the artifacts plugin's `step`."""
    going = "|".join(re.escape(key) for key in step.keys if key not in keys)
    if not going:
        return
    # A validator's own advice on repeating a shard is written anew with the step.
    in_a_command = re.compile(rf"""(?<!shardplan run )--step[= ]+["']?({going})(?![\w:-])""")
    for file in files:
        if step.key not in file.document.text:
            continue
        for holder in may_depend(file.root):
            if field.key_of(holder) == follow_up_key(step.key):
                continue
            nodes = holder.merged()
            commands = nodes.get("commands") or nodes.get("command")
            texts = [node.real.text for node in commands.real.and_within()] if commands else []
            plugins = field.plugins_in(nodes["plugins"].data()) if "plugins" in nodes else ()
            named = [str(plugin.options.get("step", "")) for plugin in plugins if "artifacts" in plugin.name]
            if any(map(in_a_command.search, texts)) or any(re.fullmatch(going, name) for name in named):
                yield f"{file.path}:{holder.line} names a key that would go; name {', '.join(keys)} there, or no step"


def _obstacles_to_named_jobs(change: Change, keys: Sequence[str]) -> Iterator[str]:
    step = change.step
    place = f"{step.path}:{step.line}"
    if not all(map(_VALID_KEY.fullmatch, keys)):
        yield f"{place}: Buildkite would refuse the key {keys[-1]}; give the step a short, plain `key`"
    for notice in map(field.mapping, as_list(change.source.fields.get("notify") or [])):
        if field.mapping(notice.get("github_commit_status")).get("context") or field.mapping(
            notice.get("github_check")
        ):
            why = "each job would set the same GitHub status, so a green one could replace a red one"
            yield f"{step.path}:{step.line_of('notify')}: {why}; move `notify` to a group round it, {one_step(step)}"


def _taken_keys(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    new_keys = set(keys) - set(step.keys)
    for file in files:
        if any(key in file.document.text for key in new_keys):
            for node in may_depend(file.root):
                if field.key_of(node) in new_keys:
                    yield f"one of its jobs needs the key {field.key_of(node)}, which {file.path}:{node.line} has"


def _obstacles_to_the_follow_up(change: Change, pipelines: Pipelines) -> Iterator[str]:
    """Only the step's own file is edited."""
    step = change.step
    key = follow_up_key(step.key)
    for other in pipelines.steps:
        if other.key == key:  # It may be derived from a label.
            yield f"its follow-up job needs the key {key}, which the step at {other.path}:{other.line} has"
    for file in pipelines.files:
        for item in field.all_steps(file.root):
            place = f"{file.path}:{item.line}"
            if key in field.written_keys(item) and item is not change.source.follow_up:
                yield f"its follow-up job needs the key {key}, which the step at {place} has"
            waits_for = set(map(step_key_of, field.dependency_keys(item)))
            if file.path != step.path and step.key in waits_for and key not in waits_for:
                yield f"a step in another file waits for it; add {key} to `depends_on` at {place}"


def _obstacles_to_losing_the_follow_up(step: Step, files: Sequence[PipelineFile]) -> Iterator[str]:
    key = follow_up_key(step.key)
    for file in files:
        for item in field.all_steps(file.root):
            if file.path != step.path and key in field.dependency_keys(item):
                yield f"its follow-up job would go; remove {key} from `depends_on` at {file.path}:{item.line}"


def _largest_variable(change: Change) -> int:
    """In bytes."""
    step = change.step
    script = (" && " if step.joined else "\n").join(line.text for line in change.lines)
    size = len(script.encode(errors="replace"))
    if change.commands_key == "plugins":
        # The options hold today's script, which the new one replaces.
        options = _size_as_json([plugin.options for plugin in step.plugins])
        size = _size_as_json(script) + options - _size_as_json("".join(entry.text for entry in step.entries))
    if step.prints_headers:
        size += _GENERATOR_BYTES * len(change.lines)
    bundle = change.delivery and change.delivery.bundle_in_env
    return max(size, len(bundle or ""))


def _size_as_json(data: object) -> int:
    """The agent passes a plugin's options on as JSON, and Go spells each of `&`, `<` and `>` in six bytes."""
    text = json.dumps(data, default=str, ensure_ascii=False)
    return len(re.sub("[&<>]", "u00000", text).encode(errors="replace"))
