"""Reads a step's entries: takes off any sharding that is written round its commands, and gives each its role."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from shardplan.commands import StepShell, Verdict, hooks, inside, reaching, roles, runners, shell, without_foreign_flags
from shardplan.config import StepSettings, matches
from shardplan.model import (
    Command,
    Conventions,
    Effects,
    Entry,
    Folder,
    Guard,
    Loader,
    Obstacle,
    Split,
    Step,
    command_name,
)
from shardplan.pipeline.forms import frozen_plan, read_guards, read_validator, runtime_lines
from shardplan.pipeline.forms.frozen_plan import FrozenPlan
from shardplan.pipeline.forms.guards.writing import in_subshell
from shardplan.pipeline.forms.shared.lines import uses_claims
from shardplan.pipeline.forms.shared.order import authors_order
from shardplan.runtime.plans import PlanError
from shardplan.upgrade import is_a_flag


class WrittenEntry(NamedTuple):
    text: str
    line: int
    guard: Guard | None = None  # Set where its place, and not its text, says which shards run it.


class Unreadable(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


@dataclass
class EntryReader:
    """Reads one step's entries in order, since what a command is depends on those before it."""

    settings: StepSettings
    count: int
    folder: Folder = field(default_factory=Folder)
    env: Mapping[str, str] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    plan_folders: Sequence[Path] = ()  # Where to look for frozen plans. With none, no plan is read.
    has_already_run: bool = False  # The entries are a finished job's, so a name may stand in for evidence.

    _times_seen: Counter[str] = field(default_factory=Counter, init=False)
    _roles_seen: set[str] = field(default_factory=set, init=False)
    _is_generated: bool = field(default=False, init=False)
    _plan: FrozenPlan | None = field(default=None, init=False)
    _plan_problem: str = field(default="no line before it loads its plan", init=False)

    def __post_init__(self) -> None:
        self._shell = StepShell(self.conventions, hooks.as_hooks_leave_it(self.env))

    def read(self, written: Iterable[WrittenEntry]) -> tuple[Entry, ...]:
        """The entries, in the order that they are written. Raises Unreadable."""
        written = list(written)
        entries = self._read_in_order(written)
        order = authors_order(entries)
        if order == sorted(order):
            return entries
        # Which repeat a command is, and what it may rely on, go by its author's order.
        reader = replace(self)
        reread = dict(zip(order, reader._read_in_order([written[at] for at in order]), strict=True))
        position_of = {at: position for position, at in enumerate(order)}
        return tuple(replace(reread[at], position=position_of[at]) for at in range(len(written)))

    def _read_in_order(self, written: Iterable[WrittenEntry]) -> tuple[Entry, ...]:
        entries = []
        for text, line, guard in written:
            try:
                entries.append(self._entry(text, line, guard))
            except shell.ShellSyntaxError as error:
                raise Unreadable(Obstacle(line, f"the command is not whole shell: {error}")) from error
        return tuple(entries)

    def _entry(self, text: str, line: int, known_guard: Guard | None) -> Entry:
        if loader := runtime_lines.read_loader(text):
            self._load_plan(loader)
            return Entry(text, line, loader=loader)
        if shell.is_unfinished(text):
            raise shell.ShellSyntaxError("it runs on into the next command")
        if validator := read_validator(text):
            self._is_generated |= validator.is_ours
            return Entry(text, line, validator=validator)
        guards = [known_guard] if known_guard else read_guards(text, self.count)
        if guards:
            return Entry(text, line, tuple(self._command(guard.body, line, guard) for guard in guards))
        if uses_claims(text):
            why = "this claim is no longer as shardplan wrote it; put the plain test command in its place"
            raise Unreadable(Obstacle(line, why))
        return Entry(text, line, (self._command(text, line, None),))

    def _command(self, written: str, line: int, guard: Guard | None) -> Command:
        flagged, reference = runtime_lines.without_split(written)
        text = without_foreign_flags(flagged)
        effects = self._shell.effects_of(text, self.folder)
        if guard and guard.subshell and effects.changes_shell and not roles.role_from_settings(text, self.settings):
            # The parentheses are what keeps its state to itself, so they belong to the command.
            flagged = text = in_subshell(text)
            effects = self._shell.effects_of(text, self.folder)
        verdict = self._verdict(text, effects, guard)
        self._roles_seen.add(verdict.role)
        name = command_name(text)
        self._times_seen[name] += 1
        is_inside = matches(text, self.settings.inside)
        split, split_problem = self._split(reference or _reference_in_claim(guard))
        command = Command(
            text,
            line,
            verdict.role,
            verdict.why,
            nth=self._times_seen[name],
            folder=self.folder,
            effects=effects,
            calls=inside.selections_inside(text, effects, self.folder) if is_inside else runners.calls_in(text),
            can_be_cut=is_inside or inside.is_plain_enough_to_cut(text, effects),
            route=reaching.route_of(text, effects, self.env),
            guard=guard,
            plan_reference=reference,
            split=split,
            split_problem=split_problem,
            foreign_flags=flagged if flagged != text else None,
        )
        if verdict.role != "test":
            self._shell.keep()
        if effects.changes_shell and verdict.role != "test":
            self.folder = effects.ends_in or _folder_after(text, self.folder)
        return command

    def _verdict(self, text: str, effects: Effects, guard: Guard | None) -> Verdict:
        role = roles.role_from_settings(text, self.settings)
        verdict = (
            Verdict(role) if role else roles.role_from_effects(text, effects, after_a_test="test" in self._roles_seen)
        )
        if verdict.role == "test":
            return verdict
        if "after" in self._roles_seen and not effects.runs_tests and (role or not effects.doubt):
            return Verdict("after")  # It must keep its place behind the command that waits.
        if verdict.role == "unclear" and effects.doubt:
            if guard and self._is_generated and (self.has_already_run or not effects.after_its_tests):
                return Verdict("test")  # The evidence was at hand when the guard was written.
            if self.has_already_run:
                return roles.guess_by_name(text) or verdict
        return verdict

    def _load_plan(self, loader: Loader) -> None:
        if not self.plan_folders:
            return
        try:
            if loader.plan:
                self._plan = frozen_plan.read_plan_file(str(self.folder.locate(loader.plan)), self.plan_folders)
            else:
                bundle = loader.bundle or self.env.get(runtime_lines.BUNDLE_VARIABLE)
                self._plan = frozen_plan.read_bundled_plan(bundle)
        except PlanError as error:
            self._plan_problem = str(error)

    def _split(self, reference: str | None) -> tuple[Split | None, str]:
        """What a reference to a frozen plan leads to, or why it leads nowhere."""
        if not reference or not self.plan_folders:
            return None, ""
        try:
            if is_a_flag(reference):
                return frozen_plan.follow_flag(reference, self.plan_folders), ""
            if self._plan is None:
                return None, self._plan_problem
            command_id, shards = reference.split()
            split = self._plan.split_of(command_id)
        except PlanError as error:
            return None, str(error)
        if shards != ",".join(map(str, split.planned.shards)):
            return split, f"its plan is for shards {split.planned.shards}, not {shards}"
        return split, ""


def reader_for(step: Step) -> EntryReader:
    plan_folders = [Path(), *step.path.parents]
    return EntryReader(step.settings, step.count, step.folder, step.env, step.conventions, plan_folders)


def _reference_in_claim(guard: Guard | None) -> str | None:
    """A claim names its command's place in the plan, as `shardplan_split` does."""
    if guard is None or guard.form != "claim":
        return None
    return f"{guard.marker} {','.join(map(str, guard.shards))}"


def _folder_after(text: str, folder: Folder) -> Folder:
    """Where a `cd` leads that leaves the checkout, or that has a variable in it. No file is found there."""
    for call in shell.calls(text):
        if len(call.words) == 2 and call.words[0] == "cd" and not call.in_subshell:
            folder = folder.entered(call.words[1])
    return folder
