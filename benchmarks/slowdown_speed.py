"""Times the search for slowdowns beside planning, on stores of made-up times."""

import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from shardplan.build import find_slowdowns
from shardplan.cli.workspace import Workspace
from shardplan.history import HistoryFolder
from shardplan.model import Job, Run

BUILDS = 100
FILES = 30_000
SHARE_SLOWED = 0.02
BUDGET_S = 1200


def made_up_times(names: list[str], median_s: float, rng: random.Random) -> Iterator[dict[str, float]]:
    """One set for each build. Each has noise of its own and of its machine, and a few names get 30% slower."""
    typical = {name: median_s * rng.lognormvariate(0, 0.8) for name in names}
    for _ in range(BUILDS):
        machine = rng.lognormvariate(0, 0.04)
        for name in names:
            if rng.random() < SHARE_SLOWED / BUILDS:
                typical[name] *= 1.3
        yield {name: seconds * machine * rng.gauss(1, 0.05) for name, seconds in typical.items()}


def write_vllm(folder: Path, data: Path) -> Path:
    pipelines = Path(shutil.copytree(data / "vllm-pipelines", folder / "test_areas"))
    rng = random.Random(1)
    jobs = []
    for step in Workspace(pipelines=(pipelines,)).all_steps:
        for build, times in enumerate(made_up_times([command.text for command in step.tests], 180, rng)):
            runs = [Run(command.text, command.nth, seconds=times[command.text]) for command in step.tests]
            jobs.append(Job(step.key, str(build), setup_s=rng.uniform(60, 120), runs=runs))
    HistoryFolder(folder / "timing_data").add(jobs)
    return pipelines


def write_files(folder: Path, steps: int) -> Path:
    rng = random.Random(1)
    names = [f"tests/test_{number}.py" for number in range(FILES // steps)]
    lines = ["steps:"]
    for key in (f"step-{number}" for number in range(steps)):
        lines += [f"- key: {key}", "  command: pytest tests/"]
        jobs = []
        for build, times in enumerate(made_up_times(names, 15, rng)):
            jobs.append(Job(key, str(build), setup_s=rng.uniform(60, 120), runs=[Run("pytest tests/", tests=times)]))
        HistoryFolder(folder / "timing_data").add(jobs)
    (folder / "pipeline.yml").write_text("\n".join(lines) + "\n")
    return folder / "pipeline.yml"


def time_it(label: str, write: Callable[[Path], Path]) -> None:
    """The search comes second, as in `insights`, so planning pays for reading the pipelines and the store."""
    with tempfile.TemporaryDirectory() as name:
        pipelines = write(Path(name))
        began_s = time.process_time()
        workspace = Workspace(pipelines=(pipelines,), timings=(Path(name, "timing_data"),), budget=BUDGET_S)
        planner = workspace.planner(whole_build=True)
        planner.plan_all()
        planning_s = time.process_time() - began_s
        found = find_slowdowns(planner.evidence).slowdowns
        search_s = time.process_time() - began_s - planning_s
    figures = f"planning {planning_s:5.1f} s, the search {search_s:5.2f} s, {search_s / planning_s:.2f} times as long"
    print(f"{label:32}{figures}; {len(found)} findings", flush=True)


def print_speeds(data: Path) -> None:
    time_it("vLLM's 37 files", lambda folder: write_vllm(folder, data))
    time_it(f"{FILES:,} files in 1 step", lambda folder: write_files(folder, 1))
    time_it(f"{FILES:,} files in 30 steps", lambda folder: write_files(folder, 30))
