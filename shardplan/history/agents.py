"""Finds how much slower some agents are than others, and restates every job as if the usual agent had run it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from shardplan.model.job import Job, Run

# An agent that no build among this many of the newest has used is taken to be gone.
_RECENT_BUILDS = 20
# Up to this many agents are always told apart. More are only if most come back, which pods never do.
_FEW_AGENTS = 4
# Two agents differ if times change by this logarithm between them, about 10%. Less is within a build's noise.
_LEAST_DIFFERENCE = 0.1
# That change must go the same way for this share of the work. Otherwise some tests changed, and not the machine.
_AGREEING_SHARE = 0.75
# Speeds are rounded to this logarithm, so that the forecast has few of them to weigh.
_SPEED_STEP = 0.02
# A shorter test is mostly the clock's rounding.
_SHORTEST_COMPARED_S = 0.05

_Change = tuple[float, float]  # The logarithm of a ratio of times, and the seconds that it rests on.


@dataclass(frozen=True)
class AgentSpread:
    slowness: dict[str, float]  # For each agent, its times over those of the usual agent.
    shares: dict[str, float]  # For each recent agent, its share of the builds.

    @property
    def chances(self) -> list[tuple[float, float]]:
        """Each slowness that a shard may meet, with its chance. It is empty if the recent agents are all alike."""
        chances: dict[float, float] = defaultdict(float)
        for agent, share in self.shares.items():
            chances[self.slowness.get(agent, 1.0)] += share
        return sorted(chances.items()) if len(chances) > 1 else []

    def on_the_usual_agent(self, job: Job) -> Job:
        slowness = self.slowness.get(job.agent, 1.0)
        if slowness == 1.0:
            return job
        return replace(job, runs=[_scaled(run, 1 / slowness) for run in job.runs])


ALL_ALIKE = AgentSpread({}, {})


def spread_of(jobs: list[Job]) -> AgentSpread:
    """`jobs` are oldest first."""
    named = [job for job in jobs if job.agent and job.runs and not job.retried]
    builds_of = Counter(agent for agent, _ in {(job.agent, job.build) for job in named})
    returning = sum(builds > 1 for builds in builds_of.values())
    if len(builds_of) < 2 or (len(builds_of) > _FEW_AGENTS and 2 * returning < len(builds_of)):
        return ALL_ALIKE
    effects = _effects(_differences(named))
    if not effects:
        return ALL_ALIKE

    shares = _recent_shares(named)
    usual = _usual_effect(effects, shares)
    slowness = {}
    for agent in builds_of:
        steps = round((effects.get(agent, usual) - usual) / _SPEED_STEP)
        slowness[agent] = math.exp(steps * _SPEED_STEP)
    return AgentSpread(slowness, shares)


def _differences(jobs: list[Job]) -> dict[tuple[str, str], list[float]]:
    """For each pair of agents, how much slower the second was each time that work moved between them.

    Only neighbouring samples are compared, so a lasting change in the tests is not taken for an agent's.
    """
    latest: dict[tuple[str, str], tuple[str, float]] = {}
    changes: dict[tuple[str, str, str], list[_Change]] = defaultdict(list)
    for job in jobs:
        for name, seconds in _timed_in(job).items():
            agent_before, before_s = latest.get(name, (job.agent, 0.0))
            if agent_before != job.agent:
                changes[agent_before, job.agent, job.build].append((math.log(seconds / before_s), seconds + before_s))
            latest[name] = job.agent, seconds

    differences = defaultdict(list)
    for (before, after, _), seen in changes.items():
        change = _common_change(seen)
        differences[min(before, after), max(before, after)].append(change if before < after else -change)
    return differences


def _timed_in(job: Job) -> dict[tuple[str, str], float]:
    """The job's tests, and the commands that it ran whole."""
    timed: dict[tuple[str, str], float] = defaultdict(float)
    for run in job.runs:
        if run.state != "passed":
            continue
        if run.seconds and not run.partial:
            timed[run.command, ""] = run.seconds
        for name, seconds in run.tests.items():
            if seconds >= _SHORTEST_COMPARED_S:
                timed[run.command, name] = seconds
    return timed


def _common_change(changes: list[_Change]) -> float:
    """The change of the median second of work, or 0 if the work did not change together."""
    total_s = sum(seconds for _, seconds in changes)
    slower_s = sum(seconds for change, seconds in changes if change > 0)
    if max(slower_s, total_s - slower_s) < _AGREEING_SHARE * total_s:
        return 0.0
    return _weighted_median(changes)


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


def _recent_shares(jobs: list[Job]) -> dict[str, float]:
    """Each build counts once, however many jobs it has."""
    agents_by_build = defaultdict(list)
    for job in jobs:
        agents_by_build[job.build].append(job.agent)
    recent = list(agents_by_build.values())[-_RECENT_BUILDS:]
    shares: dict[str, float] = defaultdict(float)
    for agents in recent:
        for agent in agents:
            shares[agent] += 1 / len(agents) / len(recent)
    return dict(shares)


def _usual_effect(effects: dict[str, float], shares: dict[str, float]) -> float:
    recent = [(effects[agent], share) for agent, share in shares.items() if agent in effects]
    return _weighted_median(recent) if recent else 0.0


def _weighted_median(weighed: list[tuple[float, float]]) -> float:
    """Of two values that are equally in the middle, it is the larger."""
    weight_left = sum(weight for _, weight in weighed) / 2
    for value, weight in sorted(weighed, reverse=True):
        weight_left -= weight
        if weight_left <= 1e-9:
            return value
    raise ValueError("there is nothing to take the median of")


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
    )
