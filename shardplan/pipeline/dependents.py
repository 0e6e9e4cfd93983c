"""What waits for a step by its key, and must follow when the step's keys change."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardplan.model import Step, Target, step_key_of
from shardplan.pipeline import fields as field
from shardplan.pipeline import originals, vllm
from shardplan.pipeline.draft import Draft, Edited, Wanted, items_of
from shardplan.pipeline.follow_up import follow_up_key
from shardplan.pipeline.spelling import as_written
from shardplan.pipeline.steps import PipelineFile
from shardplan.yamltree import Document, Node


class Dependent(NamedTuple):
    file: PipelineFile
    node: Node
    keys: list[str]  # Those of its dependencies that are the step, or one of its jobs.

    @property
    def line(self) -> int:
        return self.node.merged()["depends_on"].line


def dependents_of(step: Step, files: Sequence[PipelineFile]) -> Iterator[Dependent]:
    names = {step.key, step.generated_key} - {""}
    for file in files:
        if not any(name in file.document.text for name in names):
            continue
        nodes = list(may_depend(file.root))
        if file.path != step.path and any(step.key in map(step_key_of, field.written_keys(node)) for node in nodes):
            continue  # It is another pipeline, with a step of its own by that key.
        for node in nodes:
            if keys := [key for key in field.dependency_keys(node) if step_key_of(key) in names]:
                yield Dependent(file, node, keys)


def may_depend(holder: Node) -> Iterator[Node]:
    """A file, a group or a step of any kind, and all within it that can have a `depends_on` of its own."""
    for node in (holder, *field.all_steps(holder)):
        yield node
        yield from vllm.mirrors_in(node).values()


class NewKeys:
    """What becomes of the keys by which others wait for some steps, once their targets are written."""

    def __init__(self, document: Document, targets: Iterable[tuple[Step, Target]]) -> None:
        self._document = document
        self._step_of: dict[str, Step] = {}
        self._replacements: dict[str, list[str]] = {}  # For a step's key, which stands for those of its jobs too.
        self._follow_ups: dict[str, str] = {}
        for step, target in targets:
            after = follow_up_key(step.key)
            if step.jobs or target.is_named_jobs:
                self._replacements[step.key] = target.keys_for(step.key)
            if target.follow_up:
                self._follow_ups[step.key] = after
            elif step.follow_up and not target.count_only:
                self._replacements[after] = []
                self._step_of[after] = step
            self._step_of[step.key] = step

    def edit(self, draft: Draft, dependent: Node) -> list[Step]:
        """Brings a `depends_on` up to date. Returns the steps for which it had to change."""
        items = items_of(dependent, "depends_on")
        keys = [field.dependency_key(item.data()) for item in items]
        wanted: dict[Node, list[Wanted]] = {item: [item] for item in items}
        added = []
        causes = []
        for name in dict.fromkeys(map(step_key_of, keys)):
            present = {item: key for item, key in zip(items, keys, strict=True) if step_key_of(key) == name}
            first = next(iter(present))
            new_keys = self._replacements.get(name)
            if new_keys is not None and new_keys != list(present.values()):
                wanted |= {item: [] for item in present} | {first: _on_keys(draft, first, new_keys)}
                causes.append(self._step_of[name])
            after = self._follow_ups.get(name)
            if after and after not in (*keys, field.key_of(dependent)):
                added.append(field.on_another_key(as_written(first), after))
                causes.append(self._step_of[name])
        if causes:
            draft.set_items(dependent, "depends_on", [each for new in wanted.values() for each in new] + added)
            if not originals.restore(draft, self._document, dependent, "depends_on"):
                originals.record(draft, self._document, dependent, "depends_on")
        return causes


def _on_keys(draft: Draft, item: Node, keys: list[str]) -> list[Wanted]:
    """An item of `depends_on` for each key. The first takes the old one's line, and so keeps its comment."""
    items = [field.on_another_key(as_written(item), key) for key in keys]
    if keys and item.real.kind == "map":
        items[0] = Edited(item, draft.own(item) | {"step": Edited(item.merged()["step"], keys[0])})
    elif keys:
        items[0] = Edited(item, keys[0])
    return items
