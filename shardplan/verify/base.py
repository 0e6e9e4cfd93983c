"""What a change does to the checked-in shards: both versions of each step, forecast from the same history."""

import os
import tempfile
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.git import GitError, git
from shardplan.history import History
from shardplan.model import Step, command_name
from shardplan.pipeline import is_read_with_pipelines, read_pipelines
from shardplan.plan import Planner, StepPlan, written_shards
from shardplan.quantities import plural

_MOST_UNITS_NAMED = 3  # More than this are only counted, so that a change fits in a table's cell.


class _UnitKey(NamedTuple):
    """What identifies a unit in both versions of a step."""

    name: str
    nth: int  # Tells apart commands that read the same.


@dataclass(frozen=True)
class Change:
    """One step's two versions. A new step has no `before`, and a removed one has no `after`."""

    key: str
    before: StepPlan | None
    after: StepPlan | None

    @property
    def pushed_over(self) -> bool:
        return _is_over_budget(self.after) and not _is_over_budget(self.before)

    @property
    def edits(self) -> list[str]:
        """A phrase for each kind of difference."""
        if not self.after:
            return ["step removed"]
        if not self.before:
            return ["new step"]
        edits = []
        if self.before.count != self.after.count:
            edits.append(f"count {self.before.count} to {self.after.count}")
        if self.before.step.shares_today != self.after.step.shares_today:
            edits.append("shares work" if self.after.step.shares_today else "no longer shares work")
        edits += _unit_edits(self.before, self.after)
        if edits and self.after.reason and not self.after.assignment:
            edits.append(self.after.reason)  # It says why the new version has no figures.
        return edits


@dataclass(frozen=True)
class Comparison:
    ref: str
    changes: list[Change]  # The steps that were pushed over budget come first.


def compare_with(ref: str, paths: Sequence[Path], planner: Planner, settings: Settings, history: History) -> Comparison:
    """Compares the planner's steps, as they are checked in, with those of the commit `ref`."""
    after = {step.key: planner.as_written(step) for step in planner.steps}
    pipelines = [_within_this_folder(path) for path in paths]
    before = {}
    with _old_checkout(ref, pipelines):
        old_steps = _read_old_steps(ref, pipelines, settings)
        # `--step` may name a step that the old commit did not have.
        named = tuple(step.key for step in old_steps if step.key in planner.options.steps)
        old_planner = Planner(old_steps, history, replace(planner.options, steps=named), whole_build=True)
        for step in old_steps:
            if step.key in after or not planner.options.steps:
                before[step.key] = old_planner.as_written(step)

    changes = []
    for key in after | before:
        change = Change(key, before.get(key), after.get(key))
        if change.edits or change.pushed_over:
            changes.append(change)
    changes.sort(key=lambda change: not change.pushed_over)
    return Comparison(ref, changes)


def _within_this_folder(path: Path) -> Path:
    relative = Path(os.path.relpath(path))
    if ".." in relative.parts:
        raise InputError("is outside this folder", place=relative, hint="Run --base from the checkout's root.")
    return relative


def _read_old_steps(ref: str, pipelines: Sequence[Path], settings: Settings) -> list[Step]:
    try:
        return read_pipelines([path for path in pipelines if path.is_file()], settings).steps
    except InputError as error:
        raise InputError(error.message, place=f"{ref}:{error.place}", hint="Choose another --base.") from error


def _is_over_budget(plan: StepPlan | None) -> bool:
    return plan is not None and plan.status == "over_budget"


def _unit_edits(before: StepPlan, after: StepPlan) -> list[str]:
    old = _shard_of_each_unit(before)
    new = _shard_of_each_unit(after)
    changed = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "moved": {unit for unit in old.keys() & new.keys() if old[unit] != new[unit]},
    }
    return [f"{verb} {_named_or_counted(units)}" for verb, units in changed.items() if units]


def _named_or_counted(units: Set[_UnitKey]) -> str:
    if len(units) > _MOST_UNITS_NAMED:
        return plural(len(units), "unit")
    return ", ".join(f"`{unit.name}`" for unit in sorted(units))


def _shard_of_each_unit(plan: StepPlan) -> dict[_UnitKey, int | None]:
    """A unit has None where the step, as it is written, does not show its shard."""
    shard_of = {}
    for index, shard in enumerate(written_shards(plan.step, plan.units) or []):
        for position in shard:
            shard_of[position] = index

    found = {}
    for position, unit in enumerate(plan.units):
        name = unit.part or command_name(unit.name)
        found[_UnitKey(name, unit.command.nth)] = shard_of.get(position)
    return found


@contextmanager
def _old_checkout(ref: str, pipelines: Sequence[Path]) -> Iterator[None]:
    """Makes a copy of the commit the working directory for the length of the block. The checkout is not touched."""
    here = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _copy_commit(ref, pipelines, Path(scratch))
        except GitError as error:
            message = f"git cannot read {ref!r} ({error})"
            raise InputError(message, place="--base", hint="Name a commit that is fetched.") from error
        os.chdir(scratch)
        try:
            yield
        finally:
            os.chdir(here)


def _copy_commit(ref: str, pipelines: Sequence[Path], folder: Path) -> None:
    commit = git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    for name in git("ls-tree", "-r", "-z", "--name-only", commit).split(b"\0"):
        path = Path(os.fsdecode(name))
        if ".." in path.parts:
            continue  # A crafted commit could name a path that leads out of the scratch folder.
        if path in pipelines or is_read_with_pipelines(path):
            content = git("cat-file", "blob", f"{commit}:./{path}")
        elif path.suffix == ".py":
            content = b""  # Planning needs only the names of test files.
        else:
            continue
        copy = folder / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
