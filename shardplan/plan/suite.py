"""A step's tests with their history. It turns any way of cutting them into the plain numbers that packing takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress
from statistics import median

import numpy as np

from shardplan.commands import follow_up_work, launches_in, shell
from shardplan.config import matches
from shardplan.errors import InputError
from shardplan.history import WHOLE_COMMAND, CommandTimes, Evidence, Samples
from shardplan.model import Step, enclosing, file_of, is_within_a_file
from shardplan.plan.fixtures import Fixtures
from shardplan.plan.forecast import Floats, Forecast, Observed, QueuePool, forecast, table, without_empty_builds
from shardplan.plan.packing import NOT_RUN, Choice, Goal, Problem, Sharing, Variant
from shardplan.plan.parts import Parts
from shardplan.plan.rules import StepRules
from shardplan.plan.sizes import Needs, observed_by_size
from shardplan.plan.step_plan import StepPlan, Unit, status_of
from shardplan.plan.written import present_shards, written_claims, written_gpus
from shardplan.runtime.ownership import HASHED_PART

# A step is planned several times, for other counts and for advice, and mostly on the same few cuts.
_PROBLEMS_KEPT = 4

Weights = Sequence[float] | None  # For each unit, its part of a command or file that is cut but was only timed whole.


class Suite:
    def __init__(self, step: Step, evidence: Evidence, queue: QueuePool | None = None) -> None:
        self.step = step
        self.evidence = evidence
        self.queue = queue
        self.parts = {command: Parts(command, times) for command, times in evidence.times.items()}
        self.needs = Needs(step, self.parts)
        self._problems: dict[tuple[object, ...], Problem] = {}

    @cached_property
    def rules(self) -> StepRules:
        return StepRules(self.step, self.evidence, self.parts, parts_any_file=False)

    def with_any_file_parted(self) -> "Suite":
        """As if every file were under `split_within`."""
        suite = copy(self)
        suite.rules = StepRules(self.step, self.evidence, self.parts, parts_any_file=True)
        return suite

    def plan(
        self, goal: Goal, units: Sequence[Unit], problem: Problem, choice: Choice, *, planned: bool = True
    ) -> StepPlan:
        return StepPlan(self.step, goal, self.evidence, status_of(choice), units, problem, choice, planned)

    def problem(self, units: Sequence[Unit], weights: Weights = None) -> Problem:
        """With no rules, and no regard to today's shards."""
        key = (*units, *(weights or ()))
        if key not in self._problems:
            if len(self._problems) == _PROBLEMS_KEPT:
                del self._problems[next(iter(self._problems))]
            self._problems[key] = self._problem(units, weights)
        return self._problems[key]

    def from_today(self, problem: Problem, units: Sequence[Unit]) -> Problem:
        """The problem of moving as few of the units as may be."""
        present = present_shards(self.step, units)
        if not present:
            return problem
        sharing = problem.sharing
        if sharing:
            number_of = {command: number for number, command in enumerate(self.step.tests)}
            as_written = tuple(number_of[command] for command in self.step.tests_as_written)
            sharing = replace(sharing, today=written_claims(self.step, units, present), as_written=as_written)
        gpus = written_gpus(self.step)
        return replace(problem, present=present, present_count=self.step.count, present_gpus=gpus, sharing=sharing)

    @contextmanager
    def naming_its_rules(self) -> Iterator[None]:
        """Gives a place to the conflicts that packing finds."""
        try:
            yield
        except InputError as conflict:
            raise InputError(conflict.message, place=f"the rules of {self.step.key}", hint=conflict.hint) from conflict

    def fixtures(self, units: Sequence[Unit]) -> Fixtures:
        return Fixtures(units, self.evidence.times, len(self.evidence.builds))

    def observe(self, units: Sequence[Unit], weights: Weights = None, fixtures: Fixtures | None = None) -> Observed:
        """Each unit's time in each of the evidence's builds, even those that timed none."""
        evidence = self.evidence
        seconds = table(self._samples(units, weights), len(evidence.builds), len(units))
        (fixtures or self.fixtures(units)).restate(seconds)
        at_least = self._lower_bounds(units, seconds)
        return Observed(seconds, evidence.setup, at_least, self.queue, evidence.agents.chances, evidence.gone_s)

    def test_counts(self, units: Sequence[Unit]) -> list[float]:
        """About how many tests each unit holds. A command whose tests cannot be seen counts as a usual one."""
        seen = [parts.test_counts[WHOLE_COMMAND] for parts in self.parts.values() if parts.files]
        usual = float(median(seen or [1]))
        unit_counts = Counter(unit.command for unit in units)
        counts = []
        for command, part in units:
            if part.startswith(HASHED_PART):
                counts.append(usual / unit_counts[command])
            else:
                counts.append(float(self.parts[command].test_counts[part] or (1 if part else usual)))
        return counts

    def _problem(self, units: Sequence[Unit], weights: Weights) -> Problem:
        fixtures = self.fixtures(units)
        observed = self.observe(units, weights, fixtures)
        step = self.step
        sizes: dict[int, Forecast | None] = dict.fromkeys([*step.sizes, step.gpus] if step.sizes else [])
        if self.evidence.sizes.smaller:
            by_size = observed_by_size(step, self.evidence, units, observed)
            observed = by_size.pop(step.gpus)
            sizes |= {gpus: _forecast_of(own) for gpus, own in by_size.items()}
        expected = _forecast_of(observed)
        number_of = {command: number for number, command in enumerate(self.step.tests)}
        in_parts = dict.fromkeys(unit.command for unit in units if unit.part)
        times = self.evidence.times
        return Problem(
            [unit.name for unit in units],
            expected,
            command_of=[number_of[unit.command] for unit in units],
            startup_s={number_of[command]: times[command].shard_startup_s for command in in_parts},
            fixtures=fixtures.costs(),
            sharing=self._sharing(units) if self.step.shares else None,
            overhang_s=fixtures.overhangs(expected.typical) if expected else (),
            workers={number_of[command]: times[command].workers for command in in_parts},
            sizes=sizes,
            needs=list(map(self.needs.of, units)) if sizes else (),
            variants=[suite._as_a_variant(self.step, units) for suite in self._of_combinations],
        )

    @cached_property
    def _of_combinations(self) -> list["Suite"]:
        """One with no times of its own has only what the checkout shows of its files."""
        suites = []
        for each in self.step.combinations if len(self.step.combinations) > 1 else ():
            own = self.evidence.combinations.get(each)
            if own is None or not own.has_times or not self.evidence.has_times:
                own = Evidence(self.evidence.records, [], times={test: CommandTimes() for test in each.tests})
            # Where no record of its own shows its set-up, the step's stands in.
            own = replace(own, setup=own.setup or self.evidence.setup)
            suites.append(Suite(each, own, self.queue))
        return suites

    def _as_a_variant(self, of_step: Step, units: Sequence[Unit]) -> Variant:
        """This is the suite of one combination, and the units are those of its matrix step."""
        own_command = dict(zip(of_step.tests, self.step.tests, strict=True))
        own = [Unit(own_command[command], part) for command, part in units]
        runs = np.array([self.parts[command].may_run(part) for command, part in own])
        if self.evidence.has_times and runs.any():
            problem = self.problem(list(compress(own, runs)))
            if problem.forecast:
                return Variant(np.where(runs, runs.cumsum() - 1, NOT_RUN), problem)
        return Variant(np.where(runs, np.arange(len(units)), NOT_RUN))

    def _samples(self, units: Sequence[Unit], weights: Weights) -> Iterator[Samples]:
        """Where only a whole command or file was timed, a part's fraction of that goes by its number of tests."""
        is_timed_by_file = {command: bool(times.files) for command, times in self.evidence.times.items()}
        timed_whole = {}
        for at, (command, part) in enumerate(units):
            if part and not is_timed_by_file[command]:
                timed_whole[at] = Unit(command)
            elif is_within_a_file(part) and not self.parts[command].has_times_within(file_of(part)):
                timed_whole[at] = Unit(command, file_of(part))
        weight_of = {}
        totals: dict[Unit, float] = defaultdict(float)
        for at, whole in timed_whole.items():
            command, part = units[at]
            weight_of[at] = weights[at] if weights else self.parts[command].test_counts.get(part, 1)
            totals[whole] += weight_of[at]
        for at, unit in enumerate(units):
            command, part = whole = timed_whole.get(at, unit)
            samples = self.parts[command].samples(part) if part else self.evidence.times[command].whole
            if at in timed_whole:
                fraction = weight_of[at] / (totals[whole] or 1)
                samples = {build: seconds * fraction for build, seconds in samples.items()}
            yield samples

    def _lower_bounds(self, units: Sequence[Unit], seconds: Floats) -> dict[int, float]:
        """A test that timed out is a lower bound for each unit that holds it, until that unit passes again."""
        time_outs = []
        for command, times in self.evidence.times.items():
            for build, cut_off in times.cut_off.items():
                for name, ran_s in cut_off.items():
                    time_outs += [(Unit(command, part), build, ran_s) for part in (WHOLE_COMMAND, *enclosing(name))]
        index_of = {unit: index for index, unit in enumerate(units)} if time_outs else {}
        at_least: dict[int, float] = {}
        for unit, build, ran_s in time_outs:
            index = index_of.get(unit)
            if index is not None and np.isnan(seconds[build + 1 :, index]).all():
                at_least[index] = max(at_least.get(index, 0.0), ran_s)
        return at_least

    def _sharing(self, units: Sequence[Unit]) -> Sharing:
        step = self.step
        unit_counts = Counter(unit.command for unit in units)
        in_parts = {unit.command for unit in units if unit.part}
        follow_up = follow_up_work(step, [command for command in step.tests if unit_counts[command] > 1])
        owners_only = set()
        static = set()
        for number, command in enumerate(step.tests):
            # The follow-up job expects coverage from each owner, and from no other shard.
            has_combined_coverage = follow_up is not None and command.id in follow_up.combined
            # The rest of a script runs on every shard that starts it.
            is_a_cut_script = unit_counts[command] > 1 and matches(command.text, step.settings.inside)
            # A shard is free again at once after it starts a background test, so it would take them all.
            if has_combined_coverage or is_a_cut_script or shell.ends_in_background(command.text):
                owners_only.add(number)
            # Ranks work in step, so each must know its files from the start.
            if command in in_parts and launches_in(command.effects):
                static.add(number)
        section_of = [number for number, section in enumerate(step.stretches) for _ in section]
        return Sharing(section_of, frozenset(owners_only), frozenset(static), [file_of(unit.part) for unit in units])


def _forecast_of(observed: Observed) -> Forecast | None:
    seconds = without_empty_builds(observed.seconds)
    return forecast(replace(observed, seconds=seconds)) if seconds.size else None
