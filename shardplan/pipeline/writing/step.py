"""Edits one step's fields so that it runs as a target says."""

import re
from typing import Any

from shardplan.model import Step, Target, without_shard_number
from shardplan.pipeline.forms import sharding_for
from shardplan.pipeline.forms.preflight import preflight_command
from shardplan.pipeline.reading.fields import env_of, timeout_key
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.writing.commands import edit_commands
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.writing.follow_up import move_plugins
from shardplan.pipeline.writing.retry import add_preflight_retry, remove_preflight_retry
from shardplan.pipeline.writing.runtime import edit_artifacts, edit_bundle, set_variable


class StepEdit:
    """Raises SharedNodeError where another place reuses, through an anchor, what it would edit."""

    def __init__(self, editor: Editor, file: PipelineFile, step: Step, target: Target) -> None:
        self.editor = editor
        self.file = file
        self.step = step
        self.target = target
        self.parallelism = sharding_for(target).parallelism(target.count)
        self.source = file.sources[step.key]
        self.node = self.source.node.real

    def make(self) -> None:
        self._edit_count()
        self._edit_label()
        self._edit_timeout()
        if self.target.takes_over:
            self._take_over()
        if self.target.count_only:
            return
        if not self.step.inherits_commands:
            edit_commands(self.editor, self.step, self.source, self.target)
            edit_bundle(self.editor, self.source, self.target)
            edit_artifacts(self.editor, self.step, self.source, self.target)
        self._edit_for_follow_up()
        if self.step.settings.preflight is not None and not self.step.parent:
            self._edit_retry()

    def _set(self, key: str, value: Any) -> None:
        self.editor.set(self.node, key, value, before=self.source.commands_key)

    def _edit_count(self) -> None:
        target = self.target
        written = self.node.merged().get("parallelism")
        if written is None:
            has_its_own = self.parallelism > 1 or self.step.parent is not None
            if has_its_own and not target.inherits_count:
                self._set("parallelism", self.parallelism)
        elif written.data() != self.parallelism:
            if self.parallelism == 1 and self._can_drop_the_count():
                self.editor.remove(self.node, "parallelism")
            else:
                self._set("parallelism", self.parallelism)

    def _can_drop_the_count(self) -> bool:
        """Whether the step would run as one job with no `parallelism` of its own."""
        if self.step.parent and not self.target.inherits_count:
            return False
        is_merged_in = any("parallelism" in source.merged() for source in self.node.merge_sources())
        return not is_merged_in and len(self.node.entries) > 1

    def _edit_label(self) -> None:
        nodes = self.node.merged()
        keys = [key for key in ("label", "name") if key in nodes and nodes[key].real.text]
        if not keys or (self.step.generated_key and not self.step.parent):
            return
        label = nodes[keys[0]].real.text
        if self.parallelism > 1 and not self.target.count_only and not re.search("%[Nn]", label):
            words = label.rstrip()
            self._set(keys[0], f"{words} %N{label[len(words) :]}")
        elif self.parallelism == 1 and self.step.count > 1:
            plain = without_shard_number(label)
            if plain.strip() not in ("", label.strip()):
                self._set(keys[0], plain)

    def _edit_timeout(self) -> None:
        step = self.step
        wanted = self.target.timeout_minutes
        key = timeout_key(self.source.fields)
        is_a_variable = self.source.fields.get(key) is not None and step.timeout_minutes is None
        if not wanted or is_a_variable:
            return
        current = step.timeout_minutes
        if step.parent and key not in self.node.merged():
            # Whatever the step's own timeout becomes, the mirror must not be left with too short a one.
            parent = self.file.sources[step.parent.key].node
            current = self.editor.intended_value(parent, key, current)
        if wanted != current:
            if wanted == step.timeout_minutes and step.default_timeout_minutes:
                wanted = max(wanted, step.default_timeout_minutes // 2)
            self._set(key, wanted)

    def _edit_for_follow_up(self) -> None:
        """The follow-up needs a key to depend on. It takes some plugins, and gives them back when it goes."""
        work = self.target.follow_up
        if work and not self.step.has_key:
            self._set("key", self.step.key)
        leaving = work.plugins if work else ()
        returning = self.step.follow_up.plugins if self.step.follow_up and not work else ()
        if leaving or returning:
            move_plugins(self.editor, self.source, leaving, returning)

    def _take_over(self) -> None:
        present = self.node.data()
        for key, value in self.file.dialect.take_over_fields.items():
            if present.get(key) is not value:
                self._set(key, value)
        if self.step.parts_files_over_s and not (self.step.parent and self.step.inherits_commands):
            for name, value in self.file.dialect.take_over_env.items():
                if name not in env_of(present):
                    set_variable(self.editor, self.source, name, value)

    def _edit_retry(self) -> None:
        if self.target.count > 1 and preflight_command(self.step):
            add_preflight_retry(self.editor, self.source)
        else:
            remove_preflight_retry(self.editor, self.source)
