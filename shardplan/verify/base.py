"""What a change does to the checked-in shards: both versions of each step, forecast from the same history."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from shardplan.config import Settings
from shardplan.dialects.reader import read_pipelines
from shardplan.errors import InputError
from shardplan.history.lanes import History
from shardplan.model.names import command_name
from shardplan.model.plan import StepPlan
from shardplan.planning.planner import Planner
from shardplan.planning.problems import written_shards
from shardplan.quantities import plural, show_chance, show_time
from shardplan.sharding.frozen_plan import FOLDER

COLUMNS = ["Step", "Shards", "Chance", "Slow wall", "What changed"]


@dataclass(frozen=True)
class Change:
    before: StepPlan | None
    after: StepPlan | None

    @property
    def key(self) -> str:
        return next(plan.step.key for plan in (self.after, self.before) if plan)

    @property
    def pushed_over(self) -> bool:
        was_over = self.before is not None and self.before.status == "over_budget"
        return self.after is not None and self.after.status == "over_budget" and not was_over

    @property
    def edits(self) -> list[str]:
        if not self.before or not self.after:
            return ["new step" if self.after else "step removed"]
        old, new = _places(self.before), _places(self.after)
        moved = {name for name in old.keys() & new.keys() if old[name] != new[name]}
        said = [f"count {self.before.count} to {self.after.count}"] if self.before.count != self.after.count else []
        for verb, names in (("added", new.keys() - old.keys()), ("removed", old.keys() - new.keys()), ("moved", moved)):
            listed = (
                ", ".join(f"`{name}`" for name, _ in sorted(names)) if len(names) <= 3 else plural(len(names), "unit")
            )
            said += [f"{verb} {listed}"] if names else []
        return said + [self.after.reason] * (bool(said) and not self.after.assignment) if self.after.reason else said

    @property
    def row(self) -> list[str]:
        plans = (self.before, self.after)
        counts = [str(plan.count) if plan else "n/a" for plan in plans]
        chances = [show_chance(plan.assignment.chance if plan and plan.assignment else None) for plan in plans]
        walls = [show_time(plan.assignment.tail_wall_s if plan and plan.assignment else None) for plan in plans]
        edits = "; ".join(["NOW OVER BUDGET"] * self.pushed_over + self.edits)
        return [self.key, *(" to ".join(dict.fromkeys(pair)) for pair in (counts, chances, walls)), edits]


@dataclass(frozen=True)
class Comparison:
    ref: str
    changes: list[Change]

    @property
    def verdict(self) -> str:
        if pushed := [change.key for change in self.changes if change.pushed_over]:
            return f"Since {self.ref}, this pushes {', '.join(pushed[:5])}{' and more' * (len(pushed) > 5)} over budget"
        if not self.changes:
            return f"Since {self.ref}, no step's tests or shards changed"
        return f"Since {self.ref}, {plural(len(self.changes), 'step')} changed, and none went over budget"


def compare_with(ref: str, paths: Sequence[Path], planner: Planner, settings: Settings, history: History) -> Comparison:
    after = {step.key: planner.as_written(step) for step in planner.steps}
    relative = [Path(os.path.relpath(path)) for path in paths]
    if outside := [path for path in relative if ".." in path.parts]:
        raise InputError("is outside this folder", place=outside[0], hint="Run --base from the checkout's root.")
    with _checked_out(ref, relative):
        try:
            steps = read_pipelines([path for path in relative if path.is_file()], settings)
        except InputError as error:
            raise InputError(error.message, place=f"{ref}:{error.place}", hint="Choose another --base.") from error
        named = tuple(step.key for step in steps if step.key in planner.options.steps)
        old = Planner(steps, history, replace(planner.options, steps=named), whole_build=True)
        before = {step.key: old.as_written(step) for step in steps if step.key in after or not planner.options.steps}
    changes = [Change(before.get(key), after.get(key)) for key in {**after, **before}]
    return Comparison(ref, sorted((c for c in changes if c.edits or c.pushed_over), key=lambda c: not c.pushed_over))


def _places(plan: StepPlan) -> dict[tuple[str, int], int | None]:
    shard_of = {
        unit: index for index, shard in enumerate(written_shards(plan.step, plan.units) or []) for unit in shard
    }
    return {
        (unit.part or command_name(unit.name), unit.command.nth): shard_of.get(at) for at, unit in enumerate(plan.units)
    }


@contextmanager
def _checked_out(ref: str, pipelines: Sequence[Path]) -> Iterator[None]:
    """Works in a scratch copy of that commit. Planning reads only the names of test files, so those are empty."""
    commit = _git(ref, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    names = [
        Path(os.fsdecode(name)) for name in _git(ref, "ls-tree", "-r", "-z", "--name-only", commit).split(b"\0") if name
    ]
    here = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in names if ".." not in name.parts):
            is_read = name in pipelines or name.parent == FOLDER or name.name == "ci_config.yaml"
            if is_read or name.suffix == ".py":
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(_git(ref, "cat-file", "blob", f"{commit}:./{name}") if is_read else b"")
        os.chdir(scratch)
        try:
            yield
        finally:
            os.chdir(here)


def _git(ref: str, *arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"git cannot read {ref!r} ({cause})", place="--base", hint="Name a commit that is fetched.")
    return done.stdout
