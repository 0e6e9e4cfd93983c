"""The real histories as steps, and the slowdowns that `slowdowns.py` plants in them."""

import csv
import json
import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from shardplan.build import Slowdown, find_slowdowns
from shardplan.cli.workspace import Workspace
from shardplan.history import CommandTimes, Evidence, gather, in_build_order
from shardplan.model import Step

HISTORIES = ("vllm_ci_job_wall", "vllm_amd_job_wall", "pytorch_cuda_default", "pytorch_cuda_distributed")
FACTOR = 1.3
SHORTEST_PLANTED_S = 60
SHARE_PLANTED_AT_ONCE = 0.1

Samples = dict[int, float]  # By the build's position, oldest first.
Times = dict[str, Samples]  # By unit.


class Plant(NamedTuple):
    unit: str
    start: int  # The position of the first slow build.
    samples_before: int
    samples_since: int


@dataclass
class RealHistory:
    """Each of vLLM's jobs is a step with one command, on its queue. PyTorch's files are the commands of one step."""

    name: str
    builds: list[str]
    times: Times
    evidence: dict[Step, Evidence]

    @classmethod
    def load(cls, data: Path, name: str, folder: Path) -> "RealHistory":
        with (data / "histories" / f"{name}.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        builds = in_build_order(row["build"] for row in rows)
        times: Times = defaultdict(dict)
        for row in sorted(rows, key=lambda row: builds.index(row["build"])):
            times[row["unit"]][builds.index(row["build"])] = float(row["seconds"])
        history = cls(name, builds, dict(times), {})

        history.write(history.times, folder)
        workspace = Workspace(pipelines=(folder / "pipeline.yml",), timings=(folder / "timings.csv",))
        for step in workspace.all_steps:
            history.evidence[step] = gather(step, workspace.history.records_of(step))
        return history

    @property
    def unit_of(self) -> dict[str, str]:
        """By command."""
        return {f"pytest tests/test_{number}.py": unit for number, unit in enumerate(self.times)}

    def write(self, times: Times, folder: Path) -> None:
        steps: dict[str, dict] = {}
        rows = [["step", "queue", "build", "unit", "seconds"]]
        for number, (command, unit) in enumerate(self.unit_of.items()):
            _, is_a_job, queue = unit.rpartition(" @")
            key = f"job-{number}" if is_a_job else "tests"
            queue = queue if is_a_job and queue else "default"
            steps.setdefault(key, {"key": key, "agents": {"queue": queue}, "commands": []})["commands"].append(command)
            rows += [[key, queue, self.builds[build], command, repr(value)] for build, value in times[unit].items()]
        (folder / "pipeline.yml").write_text(json.dumps({"steps": list(steps.values())}, indent=1))
        with (folder / "timings.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    def with_times(self, times: Times) -> dict[Step, Evidence]:
        """The evidence that these times would give. Reading them from a file each time would take much longer."""
        unit_of = self.unit_of
        found = {}
        for step, evidence in self.evidence.items():
            commands = {}
            for command in step.tests:
                commands[command] = CommandTimes(measured=dict(times[unit_of[command.text]]))
            found[step] = replace(evidence, times=commands, builds=self.builds, measured=self._measured(evidence))
        return found

    def slowdowns(self, times: Times) -> tuple[Slowdown, ...]:
        return find_slowdowns(self.with_times(times)).slowdowns

    def _measured(self, evidence: Evidence) -> list:
        """These histories have no commits, set-up or walls, so all builds are alike in those."""
        return [evidence.measured[0]] * len(self.builds)


def draw_plants(times: Times, count: int, rng: random.Random) -> list[list[Plant]]:
    """Rounds of plants. Any unit with a median of a minute may be drawn, and any of its samples but the first."""
    units = [unit for unit, samples in times.items() if _may_be_planted(samples)]
    at_once = round(SHARE_PLANTED_AT_ONCE * len(units))
    rounds = []
    for planted_so_far in range(0, count, at_once):
        plants = []
        for unit in rng.sample(units, min(at_once, count - planted_so_far)):
            builds = list(times[unit])
            before = rng.randrange(1, len(builds))
            plants.append(Plant(unit, builds[before], before, len(builds) - before))
        rounds.append(plants)
    return rounds


def _may_be_planted(samples: Samples) -> bool:
    return len(samples) > 1 and median(samples.values()) >= SHORTEST_PLANTED_S


def planted(times: Times, plants: Iterable[Plant]) -> Times:
    changed = dict(times)
    for plant in plants:
        changed[plant.unit] = slowed(times[plant.unit], plant.start)
    return changed


def slowed(samples: Samples, start: int) -> Samples:
    return {build: seconds * FACTOR if build >= start else seconds for build, seconds in samples.items()}


def shuffled(times: Times, builds: int, rng: random.Random) -> Times:
    """The builds in a random order. Noise, spikes and slow builds are kept, but no change lasts except by chance."""
    new_position = rng.sample(range(builds), builds)
    changed = {}
    for unit, samples in times.items():
        changed[unit] = dict(sorted((new_position[build], seconds) for build, seconds in samples.items()))
    return changed
