"""Writes targets in any style into a pipeline file.

Steps that are named jobs today are first joined into one step each. Every step is then edited as one, and those that
are to be named jobs are copied, once for each shard. So a change of style or of count needs no edits of its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from shardplan.config import Settings, with_more_tests
from shardplan.errors import InputError
from shardplan.model import Step, families, step_key_of
from shardplan.pipeline.forms import sharding_for
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.pipeline.forms.ranks import ranks_of
from shardplan.pipeline.pipelines import read_again
from shardplan.pipeline.reading.dependents import dependents_of, steps_within
from shardplan.pipeline.reading.job_groups import commands_in, key_of
from shardplan.pipeline.reading.source import written_commands
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.writing import job_edits
from shardplan.pipeline.writing.commands import stays
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.writing.file import HINT, Edited, Targets, edit_file, proved_document
from shardplan.pipeline.writing.job_edits import ToSplit
from shardplan.pipeline.yamltext import items, scalars
from shardplan.pipeline.yamltext.layout import Edit, Layout
from shardplan.pipeline.yamltext.splice import SharedNodeError
from shardplan.yamltree import Node

Families = Mapping[Step, list[Step]]
NewKeys = Mapping[str, Sequence[str]]  # For each step's key, those of the Buildkite steps that it becomes.


class _Blocked(Exception):
    def __init__(self, head_key: str, why: str) -> None:
        self.head_key = head_key
        self.why = why


def write_targets(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    own = {step.key: targets[step.key] for step in file.steps if step.key in targets}
    if not any(step.jobs or own[step.key].is_named_jobs for step in file.steps if step.key in own):
        return edit_file(file, own, settings)
    try:
        return _write(file, own, settings)
    except _Blocked as blocked:
        family = {
            step.key: own[step.key] for step in file.steps if step.head.key == blocked.head_key and step.key in own
        }
        others = write_targets(file, {key: own[key] for key in own.keys() - family.keys()}, settings)
        if others.file.text == file.text:
            return Edited(others.file, {**others.blocked, **dict.fromkeys(family, blocked.why)})
    # Writing the other steps may have written out the alias that was in the way.
    last = write_targets(others.file, family, settings)
    return Edited(last.file, {**others.blocked, **last.blocked})


def _write(file: PipelineFile, targets: Targets, settings: Settings) -> Edited:
    to_join = {head: family for head, family in families(file.steps).items() if head.jobs and head.key in targets}
    concerned = [step for step in file.steps if step.key in targets and (step.jobs or targets[step.key].is_named_jobs)]
    # On the way, a step has nothing written round its tests to show that they are tests.
    on_the_way = with_more_tests(
        settings, {step.key: [test.text for test in step.tests if test.guard] for step in concerned}
    )
    edited = edit_file(_joined(file, to_join, on_the_way), targets, on_the_way)
    for step in concerned:
        if step.key in edited.blocked:
            raise _Blocked(step.head.key, edited.blocked[step.key])
    whole = {step.key: step for step in edited.file.steps}
    to_split = {}
    for step in concerned:
        if targets[step.key].is_named_jobs:
            to_split[step.key] = ToSplit(whole[step.key], targets[step.key], ranks_of(step.tests))
    after = read_again(_keeping_unchanged_jobs(file, _split(edited.file, to_split)).document, file, settings)
    _prove(file, after, to_split)
    assert file.document.root and after.document.root
    return Edited(file if after.document.root.data() == file.document.root.data() else after, edited.blocked)


def _joined(file: PipelineFile, to_join: Families, settings: Settings) -> PipelineFile:
    if not to_join:
        return file
    editor = Editor(file.document)
    for head, family in to_join.items():
        with _editing(head):
            first, *others = file.sources[head.key].jobs
            for step in family:
                job_edits.join_into(editor, step, file.sources[step.key])
            job_edits.set_key(editor, first, head.key)
            for node in others:
                editor.remove_with_comments(node)
    joined = _applied(file, editor)

    editor = Editor(joined.document)
    keyless = [head.key for head in to_join if not head.has_key and not any(dependents_of(head, [file]))]
    for (node,) in _nodes_by_step(joined, keyless).values():
        job_edits.set_key(editor, node, None)
    joined = _applied(joined, editor)
    new_keys = {step.key: [step.key] for family in to_join.values() for step in family}
    return read_again(_with_dependencies(joined, new_keys).document, file, settings)


def _split(file: PipelineFile, to_split: Mapping[str, ToSplit]) -> PipelineFile:
    """Only the document of the result is up to date, and not its steps."""
    heads = {key: whole for key, whole in to_split.items() if not whole.step.parent}
    new_keys = {key: sharding_for(whole.target).keys(key, whole.target.count) for key, whole in to_split.items()}
    editor = Editor(file.document)
    for key, whole in heads.items():
        with _editing(whole.step):
            job_edits.set_key(editor, file.sources[key].node, key)
            editor.splicer.edits += scalars.edits_before_appending(Layout(file.document), file.sources[key].node)
    file = _with_dependencies(_applied(file, editor), new_keys)
    return _copies_as_jobs(_with_copies(file, heads), to_split, new_keys)


def _with_copies(file: PipelineFile, heads: Mapping[str, ToSplit]) -> PipelineFile:
    editor = Editor(file.document)
    for key, (node,) in _nodes_by_step(file, list(heads)).items():
        editor.copy(node, heads[key].target.count - 1)
    return _applied(file, editor)


def _copies_as_jobs(file: PipelineFile, to_split: Mapping[str, ToSplit], new_keys: NewKeys) -> PipelineFile:
    heads = {key: whole for key, whole in to_split.items() if not whole.step.parent}
    editor = Editor(file.document)
    for key, nodes in _nodes_by_step(file, list(heads)).items():
        with _editing(heads[key].step):
            for shard, node in enumerate(nodes):
                job_edits.set_key(editor, node, new_keys[key][shard])
                _make_job(editor, file, node, heads[key], shard)
                for mirror in file.dialect.mirrors(key, node):
                    _make_job(editor, file, mirror.node, to_split[mirror.key], shard)
    return _applied(file, editor)


def _make_job(editor: Editor, file: PipelineFile, holder: Node, whole: ToSplit, shard: int) -> None:
    sources = []
    if not whole.step.inherits_commands:
        written = commands_in(holder)
        sources = written_commands(written, lone_block_is_a_script=file.dialect.lone_block_is_a_script).sources
    job_edits.make_job(editor, holder, sources, whole, shard)


def _with_dependencies(file: PipelineFile, new_keys: NewKeys) -> PipelineFile:
    editor = Editor(file.document)
    for node in steps_within(file):
        try:
            job_edits.set_dependencies(editor, node, new_keys)
        except SharedNodeError as shared:
            step = next(step for step in file.steps if step.key in new_keys and _depends_on(node, step, file))
            why = f"line {shared.node.reused_at} reuses this `depends_on` through an anchor; write that place out"
            keys = ", ".join(new_keys[step.key])
            raise _Blocked(
                step.head.key, f"{file.path}:{node.line}: {why}. It must become `depends_on: [{keys}]`"
            ) from None
    return _applied(file, editor)


def _depends_on(node: Node, step: Step, file: PipelineFile) -> bool:
    return any(dependent.node is node for dependent in dependents_of(step, [file]))


def _keeping_unchanged_jobs(before: PipelineFile, after: PipelineFile) -> PipelineFile:
    """A job that holds the same data keeps its text, with any comment that someone has added to it."""
    keys = [step.key for step in before.steps if step.jobs and not step.parent]
    old_layout = Layout(before.document)
    new_layout = Layout(after.document)
    old_nodes = _nodes_by_step(before, keys)
    editor = Editor(after.document)
    for key, nodes in _nodes_by_step(after, keys).items():
        for old, new in zip(old_nodes[key][1:], nodes[1:], strict=False):
            has_anchors = any(node.reused_at or node.target for node in items.nodes_within(old))
            if old.data() == new.data() and not has_anchors:
                old_text = items.text_of(old_layout, old, beside=old)  # Both stand in one list, at one indent.
                editor.splicer.edits.append(Edit(*items.span_of(new_layout, new), old_text))
    return _applied(after, editor)


def _nodes_by_step(file: PipelineFile, keys: Sequence[str]) -> dict[str, list[Node]]:
    """The items that have one of these keys, or that of one of its jobs, in the order of the file."""
    found: dict[str, list[Node]] = {key: [] for key in keys}
    for node in sorted(steps_within(file), key=lambda node: node.start):
        key = step_key_of(key_of(node))
        if key in found and node.parent and node.parent.kind == "list":
            found[key].append(node)
    return found


def _applied(file: PipelineFile, editor: Editor) -> PipelineFile:
    return replace(file, document=proved_document(file.document, editor)) if editor.splicer.edits else file


@contextmanager
def _editing(step: Step) -> Iterator[None]:
    try:
        yield
    except SharedNodeError as shared:
        why = "another place reuses a part of it through an anchor; write that place out, or shard both"
        raise _Blocked(step.head.key, f"{step.path}:{step.line}: {why}") from shared


def _prove(before: PipelineFile, after: PipelineFile, to_split: Mapping[str, ToSplit]) -> None:
    """The jobs must read back as the same commands, in the same order, on the planned shards."""
    for old, new in zip(before.steps, after.steps, strict=True):
        if old.key not in to_split:
            continue
        target = to_split[old.key].target
        wanted = [(each.text, target.shards_of.get(each.id)) for each in old.commands if stays(old, each, target)]
        found = [(each.text, each.guard and each.guard.shards) for each in new.commands if not is_managed(new, each)]
        if found != wanted or len(new.jobs) != target.count or new.job_faults:
            raise InputError("would not read back as planned", place=f"{old.path}:{old.line}", hint=HINT)
