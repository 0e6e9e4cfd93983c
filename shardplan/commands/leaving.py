"""Names that other packages still import, and that go once they do not."""

# mypy: ignore-errors
# ruff: noqa: I001
import posixpath
import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from shardplan.commands import reader, route, selection
from shardplan.commands.checkout import text_of as text_of
from shardplan.commands.plugins import _serves_one_job, is_listed as is_listed
from shardplan.commands.reports import _is_uploaded
from shardplan.commands.scope import Scope
from shardplan.commands.selection import without_foreign_flags as without_foreign_flags
from shardplan.commands.shell import statements as statements
from shardplan.commands.walk import effects_of
from shardplan.model import Command, Effects, Folder, Plugin, Role, Step, TestCall as TestCall

serves_one_job = _serves_one_job
is_uploaded = _is_uploaded


@dataclass(frozen=True)
class Verdict:
    role: Role
    why: str = ""


class StepShell:
    def __init__(self, conventions: Any, env: Any) -> None:
        self._conventions = conventions
        self._kept = self._last = Scope(Folder(), dict(env))

    def effects_of(self, text: str, folder: Folder) -> Effects:
        self._last = self._kept.copy()
        self._last.folder = folder
        effects = effects_of(text, self._last, self._conventions)
        effects.ends_in = self._last.folder
        return effects

    def keep(self) -> None:
        self._kept = self._last


def selections_inside(text: str, effects: Effects, folder: Folder) -> tuple[TestCall, ...]:
    return selection.selections_inside(Command(text, 0, "test", folder=folder, effects=effects))


class roles:
    role_from_settings = staticmethod(reader.role_from_settings)

    @staticmethod
    def role_from_effects(text: str, effects: Effects, *, after_a_test: bool) -> Verdict:
        if after_a_test and reader._only_reports_coverage(text):
            return Verdict("after")
        if why := effects.doubt or reader._why_unclear(text, effects, follows_a_test=after_a_test):
            return Verdict("unclear", why)
        return Verdict("test" if effects.runs_tests else "setup")

    @staticmethod
    def guess_by_name(text: str) -> Verdict | None:
        role = reader._guess_by_name(text)
        return Verdict(role) if role else None


inside = SimpleNamespace(selections_inside=selections_inside, is_plain_enough_to_cut=reader._is_plain_enough_to_cut)
reaching = route
runners = selection


def renamed_pattern(report: str) -> str:
    stem, suffix = posixpath.splitext(report)
    return f"{stem}-shard*{suffix}"


def containers_of(step: Step) -> list[Plugin]:
    return step.containers


def short_name(plugin: Plugin) -> str:
    return plugin.short_name


def is_container(plugin: Plugin) -> bool:
    return plugin.is_container


def needs_tests(plugin: Plugin) -> bool:
    return plugin.needs_tests


def passes_everything(plugin: Plugin) -> bool:
    return plugin.passes_everything


def is_named_like_a_test_runner(plugin: Plugin) -> bool:
    return bool(re.search(r"(^|-)tests?$", plugin.short_name))
