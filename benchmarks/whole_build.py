"""Measures `insights` beside `balance`, on vLLM's real pipelines with a made-up history."""

import random
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import PLAN_STATUSES, SHARDPLAN, measure

from shardplan.commands import obstacle_to_planning, obstacle_to_sharding
from shardplan.config import Settings
from shardplan.history import HistoryFolder
from shardplan.model import Command, Job, Run, Step, families
from shardplan.pipeline import find_pipelines, read_pipelines

BUILDS = 100
FILES_A_FOLDER = 12
LONGEST_UNIT_S = 480
RETRIED_SHARE = 0.02
SLOWED_SHARE = 0.02  # Of the commands. Each gets half as slow again, from some build on.
IMAGE_MINUTES = {"image-build": 14, "image-build-amd": 18, "image-build-cpu": 9}


class MadeUp(NamedTuple):
    command: Command
    files: dict[str, float]  # It has one with no name, if the command cannot be cut.
    slow_from: int


def _made_up(rng: random.Random, command: Command, seconds: float) -> MadeUp:
    names = [""]
    if command.can_be_cut and len(command.calls) == 1:
        names = []
        for target in command.calls[0].targets:
            if ".py" in target:
                names.append(target)
            else:
                names += [f"{target.rstrip('/')}/test_{number}.py" for number in range(FILES_A_FOLDER)]
    weights = {name: rng.lognormvariate(0, 0.8) for name in names or [""]}
    files = {name: min(seconds * weight / sum(weights.values()), LONGEST_UNIT_S) for name, weight in weights.items()}
    return MadeUp(command, files, rng.randrange(BUILDS) if rng.random() < SLOWED_SHARE else BUILDS + 1)


def _run(rng: random.Random, made_up: MadeUp, build: int) -> Run:
    factor = 1.5 if build >= made_up.slow_from else 1.0
    times = {name: round(seconds * factor * rng.lognormvariate(0, 0.06), 2) for name, seconds in made_up.files.items()}
    command = made_up.command
    if "" in times:
        return Run(command.text, command.nth, seconds=times[""])
    return Run(command.text, command.nth, seconds=sum(times.values()) + 10, startup_s=10, tests=times)


def _jobs_of(rng: random.Random, step: Step, unshardable: set[Step]) -> Iterator[Job]:
    """No unit, and no step that cannot be sharded, is long. The floor is then low, which is the costly case."""
    work_s = min(rng.lognormvariate(6.9, 0.7), 6000)
    if step in unshardable:
        work_s = min(work_s, LONGEST_UNIT_S)
    commands = [_made_up(rng, command, work_s / len(step.tests)) for command in step.tests]
    for build in range(1, BUILDS + 1):
        runs = [_run(rng, made_up, build) for made_up in commands]
        setup_s = rng.uniform(60, 150)
        wall_s = setup_s + (sum(run.seconds or 0 for run in runs) or work_s)
        known = {
            "step": step.key,
            "build": str(build),
            "queue": step.scheduling.device or "gpu",
            "wait_s": rng.expovariate(1 / 60),
        }
        if rng.random() < RETRIED_SHARE:
            yield Job(**known, job=f"{build}-first", state="failed", retried=True, wall_s=wall_s * rng.random())
        yield Job(**known, job=str(build), wall_s=wall_s, setup_s=setup_s, runs=runs)


def write_project(folder: Path, data: Path) -> None:
    areas = folder / ".buildkite" / "test_areas"
    shutil.copytree(data / "vllm-pipelines", areas)
    rng = random.Random(1)
    jobs = []
    steps = read_pipelines(find_pipelines([areas]), Settings()).steps
    unshardable = set()
    for family in families(steps).values():
        if any(
            not step.tests or obstacle_to_planning(step) or obstacle_to_sharding(step, step.tests) for step in family
        ):
            unshardable.update(family)
    for step in steps:
        jobs += _jobs_of(rng, step, unshardable)
    for key, minutes in IMAGE_MINUTES.items():
        for build in range(1, BUILDS + 1):
            jobs.append(Job(key, str(build), queue="cpu", wall_s=60 * minutes * rng.lognormvariate(0, 0.1), wait_s=5))
    HistoryFolder(folder / "timing_data").add(jobs)


def _cpu_s(folder: Path, arguments: str) -> float:
    return measure(folder, *SHARDPLAN, *arguments.split(), statuses=PLAN_STATUSES).cpu_s


def insights_beside_balance(data: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, data)
        balance_s = _cpu_s(folder, "balance --budget 20m")
        print(f"{'balance --budget 20m':36}{balance_s:7.1f} s", flush=True)
        for arguments in ("insights", "insights --optional", "insights --budget 20m", "insights --target 45m"):
            cpu_s = _cpu_s(folder, arguments)
            print(f"{arguments:36}{cpu_s:7.1f} s, {cpu_s / balance_s:.2f} times the cost", flush=True)
