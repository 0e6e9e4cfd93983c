"""Scores a step again with one unit, or its set-up, taking half the time."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from shardplan.build.insights.splitting import packed, typical_seconds
from shardplan.plan import BestByCount, Cutter, PreparedProblem, Problem, Problems, StepPlan, Unit, fewest_passing


class Halved(NamedTuple):
    job_s: list[float]  # Each job's time, on as many shards as today.
    fewer_shards: int  # How many fewer would then meet the step's budget.
    job_seconds_saved: float  # With those fewer shards.


class Halver:
    def __init__(self, plan: StepPlan, problems: Problems, job_s: list[float]) -> None:
        """The plan has a forecast, and `job_s` are its jobs' times."""
        assert plan.assignment and plan.problem
        self.plan = plan
        self.job_s = job_s
        self.is_replanned = plan.planned and plan.count > 1 and not plan.follows
        # `balance --write` evens out the shards that it wrote, and shards that share work even themselves out.
        is_ours = bool(plan.step.is_generated or plan.step.jobs) and plan.count > 1 and not plan.step.parent
        self.is_repacked = self.is_replanned or is_ours
        self.units = list(plan.units)
        self.problem = replace(plan.problem, present=(), present_count=0)
        self.shards = plan.assignment.shards
        if not self.is_replanned:
            self._cut_into_files(problems)

    def longest_units(self, most: int) -> list[int]:
        assert self.problem.forecast
        longest: list[int] = (-self.problem.forecast.typical).argsort(kind="stable")[:most].tolist()
        return longest

    def with_unit_halved(self, unit: int) -> Halved:
        forecast = self.problem.forecast
        assert forecast
        typical = forecast.typical.copy()
        typical[unit] /= 2
        draws = forecast.draws.copy()
        if forecast.row[unit] >= 0:
            draws[forecast.row[unit]] /= 2
        overhang_s = list(self.problem.overhang_s)
        if overhang_s:
            overhang_s[unit] /= 2
        halved = replace(forecast, typical=typical, sampler=draws.view)
        return self._scored(replace(self.problem, forecast=halved, overhang_s=overhang_s))

    def with_setup_halved(self) -> Halved:
        forecast = self.problem.forecast
        assert forecast
        halved = replace(
            forecast,
            typical_setup_s=forecast.typical_setup_s / 2,
            slow_setup_s=forecast.slow_setup_s / 2,
            setup_draws=forecast.setup_draws / 2,
        )
        return self._scored(replace(self.problem, forecast=halved))

    def _cut_into_files(self, problems: Problems) -> None:
        """A file is something that a person can speed up, while a command may be the whole step."""
        cutter = Cutter(problems, replace(self.plan.goal, shards=None), fresh=True)
        units: list[Unit] = []
        shards = []
        for shard in self.shards:
            own = [self.units[index] for index in shard]
            pieces = cutter.cut(own, [unit for unit in own if not unit.part])
            shards.append(list(range(len(units), len(units) + len(pieces))))
            units += pieces
        if set(units) != set(self.units):
            self.units = units
            self.shards = shards
            self.problem = problems.build(units, fresh=True)

    def _scored(self, halved: Problem) -> Halved:
        """Only differences are used, since a forecast by file differs a little from one by command."""
        pairs = zip(self.job_s, self._walls_today, _walls(halved, self.shards), strict=True)
        job_s = [max(seconds - (before - after), 0.0) for seconds, before, after in pairs]
        saved_s = sum(self.job_s) - sum(job_s)
        if not self.is_repacked:
            return Halved(job_s, 0, saved_s)

        repacked = self._repacked(halved)
        wall_s = max(self.job_s) - (max(self._repacked_today) - max(repacked))
        if wall_s < max(job_s):
            job_s = [min(seconds, wall_s) for seconds in repacked]
        if not self.is_replanned:
            return Halved(job_s, 0, saved_s)
        before = self._fewest_today
        after = self._fewest(halved)
        if before and after and len(after) < min(len(before), self.plan.count):
            return Halved(job_s, min(len(before), self.plan.count) - len(after), sum(self.job_s) - sum(after))
        return Halved(job_s, 0, saved_s)

    @cached_property
    def _walls_today(self) -> list[float]:
        return _walls(self.problem, self.shards)

    @cached_property
    def _repacked_today(self) -> list[float]:
        return self._repacked(self.problem)

    @cached_property
    def _fewest_today(self) -> list[float]:
        """A step that no count gets within its budget has today's jobs."""
        return self._fewest(self.problem) or self.job_s

    def _repacked(self, problem: Problem) -> list[float]:
        prepared = PreparedProblem(problem, replace(self.plan.goal, budget_s=None, shards=None))
        return _walls(problem, packed(BestByCount(prepared), min(self.plan.count, len(prepared.blocks))))

    def _fewest(self, problem: Problem) -> list[float] | None:
        """The walls of the fewest shards that meet the budget, if it is the budget that decides the count."""
        goal = self.plan.goal
        if goal.shards or not goal.budget_s:
            return None
        by_count = BestByCount(PreparedProblem(problem, replace(goal, max_shards=self.plan.count)))
        count = fewest_passing(by_count)
        return _walls(problem, packed(by_count, count)) if count else None


def _walls(problem: Problem, shards: list[list[int]]) -> list[float]:
    assert problem.forecast
    return [seconds + problem.forecast.typical_setup_s for seconds in typical_seconds(problem, shards) or []]
