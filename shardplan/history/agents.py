"""Finds how much slower some agents are than others, and restates every job as if one of them had run it.

That one is the *base*: the slowest agent that a plan must reckon with.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from shardplan.history.times import WHOLE_COMMAND, recent_median
from shardplan.model import Job, Run

# An agent that no build among this many of the newest has used is taken to be gone.
_RECENT_BUILDS = 20
# Up to this many agents are always told apart. More are only if most come back, which pods never do.
_FEW_AGENTS = 4
# Two agents differ if times change by this logarithm between them, about 10%. Less is within a build's noise.
_LEAST_DIFFERENCE = 0.1
# That change must go the same way for this fraction of the work. Otherwise some tests changed, and not the machine.
_AGREEING_FRACTION = 0.75
# Speeds are rounded to this logarithm, so that the forecast has few of them to weigh.
_SPEED_STEP = 0.02
# A shorter test is mostly the clock's rounding.
_SHORTEST_COMPARED_S = 0.05

# The base is the slowest agent that, with any slower ones, runs this fraction of the builds.
_BASE_FRACTION = 0.1
# One command gains at most this many times what the rest do from an agent. More is a change in the command.
_MOST_GAIN = 1.5

_STARTUP = " start-up"  # No test has this name.
_Name = tuple[str, str]  # A command, and one of its tests, its start-up or all of it.
_Change = tuple[float, float]  # The logarithm of a ratio of times, and the seconds that it rests on.


@dataclass(frozen=True)
class AgentSpread:
    slowness: dict[str, float]  # For each agent, its times over those of the base.
    fractions: dict[str, float]  # For each recent agent, its fraction of the builds.
    of_commands: dict[tuple[str, str], float] = field(default_factory=dict)  # By agent and command, where it is less.

    @property
    def shares(self) -> dict[str, float]:
        return self.fractions

    @property
    def chances(self) -> list[tuple[float, float]]:
        """Each slowness that a shard may meet, with its chance. It is empty if the recent agents are all alike."""
        chances: dict[float, float] = defaultdict(float)
        for agent, fraction in self.fractions.items():
            chances[self.slowness.get(agent, 1.0)] += fraction
        return sorted(chances.items()) if len(chances) > 1 else []

    def on_the_base_agent(self, job: Job) -> Job:
        slowness = self.slowness.get(job.agent, 1.0)
        if slowness == 1.0:
            return job
        runs = []
        for run in job.runs:
            own_slowness = self.of_commands.get((job.agent, run.command), slowness)
            runs.append(_scaled(run, 1 / own_slowness))
        return replace(job, runs=runs)


ALL_ALIKE: AgentSpread = AgentSpread({}, {})


def spread_of(jobs: list[Job]) -> AgentSpread:
    """`jobs` are oldest first."""
    named = [job for job in jobs if job.agent and job.runs and not job.retried]
    builds_of = Counter(agent for agent, _ in {(job.agent, job.build) for job in named})
    returning = sum(builds > 1 for builds in builds_of.values())
    are_pods = len(builds_of) > _FEW_AGENTS and 2 * returning < len(builds_of)
    if len(builds_of) < 2 or are_pods:
        return ALL_ALIKE
    effects = _effects(_differences(named))
    if not effects:
        return ALL_ALIKE

    fractions = _recent_fractions(named)
    base = _base_effect(effects, fractions)
    slowness = {}
    for agent in builds_of:
        steps = round((effects.get(agent, base) - base) / _SPEED_STEP)
        slowness[agent] = math.exp(steps * _SPEED_STEP)
    return AgentSpread(slowness, fractions, _slowness_by_command(named, slowness))


def _slowness_by_command(jobs: list[Job], slowness: dict[str, float]) -> dict[tuple[str, str], float]:
    """Some commands gain more from a fast agent than others, and must not seem to have become faster on the base.

    One that gains less gets no entry, since it may have grown since the base last ran it.
    """
    on_base: dict[_Name, list[float]] = defaultdict(list)
    on_others: dict[str, dict[_Name, list[float]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        samples = on_base if slowness[job.agent] == 1.0 else on_others[job.agent]
        for name, seconds in _timed_in(job).items():
            samples[name].append(seconds)

    found = {}
    for agent, samples in on_others.items():
        own_s: dict[str, float] = defaultdict(float)
        base_s: dict[str, float] = defaultdict(float)
        for name in samples.keys() & on_base.keys():
            command, _ = name
            own_s[command] += recent_median(samples[name])
            base_s[command] += recent_median(on_base[name])
        for command, seconds in own_s.items():
            ratio = seconds / base_s[command]
            if ratio < slowness[agent]:
                found[agent, command] = max(ratio, slowness[agent] / _MOST_GAIN)
    return found


def _differences(jobs: list[Job]) -> dict[tuple[str, str], list[float]]:
    """For each pair of agents, how much slower the second was each time that work moved between them.

    Only neighbouring samples are compared, so a lasting change in the tests is not taken for an agent's.
    """
    latest: dict[_Name, tuple[str, float]] = {}
    changes: dict[tuple[str, str, str], list[_Change]] = defaultdict(list)
    for job in jobs:
        for name, seconds in _timed_in(job).items():
            agent_before, before_s = latest.get(name, (job.agent, 0.0))
            if agent_before != job.agent:
                change = math.log(seconds / before_s)
                changes[agent_before, job.agent, job.build].append((change, seconds + before_s))
            latest[name] = job.agent, seconds

    differences = defaultdict(list)
    for (before, after, _), seen in changes.items():
        change = _common_change(seen)
        if before < after:
            differences[before, after].append(change)
        else:
            differences[after, before].append(-change)
    return differences


def _timed_in(job: Job) -> dict[_Name, float]:
    """The job's tests with their commands' start-up, or else the commands that it ran whole."""
    timed = {}
    for run in job.runs:
        if run.state != "passed":
            continue
        if run.tests or run.partial:
            parts = {_STARTUP: run.startup_s or 0.0, **run.tests}
        else:
            parts = {WHOLE_COMMAND: run.seconds or 0.0}
        for name, seconds in parts.items():
            if seconds >= _SHORTEST_COMPARED_S:
                timed[run.command, name] = seconds
    return timed


def _common_change(changes: list[_Change]) -> float:
    """The change of the median second of work, or 0 if the work did not change together."""
    total_s = sum(seconds for _, seconds in changes)
    slower_s = sum(seconds for change, seconds in changes if change > 0)
    if max(slower_s, total_s - slower_s) < _AGREEING_FRACTION * total_s:
        return 0.0
    return _value_from_the_top(changes, 0.5)


def _effects(differences: dict[tuple[str, str], list[float]]) -> dict[str, float]:
    """The logarithm of each agent's slowness that best explains the pairs, or nothing if no pair differs."""
    medians = {pair: median(changes) for pair, changes in differences.items()}
    if all(abs(change) < _LEAST_DIFFERENCE for change in medians.values()):
        return {}
    agents = sorted({agent for pair in medians for agent in pair})
    column = {agent: index for index, agent in enumerate(agents)}
    equations = np.zeros((len(medians), len(agents)))
    wanted = np.zeros(len(medians))
    for row, ((first, second), change) in enumerate(medians.items()):
        weight = math.sqrt(len(differences[first, second]))
        equations[row, column[first]] = -weight
        equations[row, column[second]] = weight
        wanted[row] = weight * change
    solution = np.linalg.lstsq(equations, wanted, rcond=None)[0]
    return dict(zip(agents, solution.tolist(), strict=True))


def _recent_fractions(jobs: list[Job]) -> dict[str, float]:
    """Each build counts once, however many jobs it has."""
    agents_by_build = defaultdict(list)
    for job in jobs:
        agents_by_build[job.build].append(job.agent)
    recent = list(agents_by_build.values())[-_RECENT_BUILDS:]
    fractions: dict[str, float] = defaultdict(float)
    for agents in recent:
        for agent in agents:
            fractions[agent] += 1 / len(agents) / len(recent)
    return dict(fractions)


def _base_effect(effects: dict[str, float], fractions: dict[str, float]) -> float:
    recent = [(effects[agent], fraction) for agent, fraction in fractions.items() if agent in effects]
    return _value_from_the_top(recent, _BASE_FRACTION) if recent else 0.0


def _value_from_the_top(weighed: list[tuple[float, float]], fraction: float) -> float:
    """The largest value that, with those above it, holds this fraction of the weight."""
    weight_left = fraction * sum(weight for _, weight in weighed)
    for value, weight in sorted(weighed, reverse=True):
        weight_left -= weight
        if weight_left <= 1e-9:
            return value
    raise ValueError("there are no values")


def _scaled(run: Run, factor: float) -> Run:
    def one(seconds: float | None) -> float | None:
        return None if seconds is None else seconds * factor

    def each(seconds_by_name: dict[str, float]) -> dict[str, float]:
        return {name: seconds * factor for name, seconds in seconds_by_name.items()}

    return replace(
        run,
        seconds=one(run.seconds),
        startup_s=one(run.startup_s),
        wall_s=one(run.wall_s),
        tests=each(run.tests),
        cut_off=each(run.cut_off),
        fixtures=each(run.fixtures),
        fixtures_on_a_worker=each(run.fixtures_on_a_worker),
    )
