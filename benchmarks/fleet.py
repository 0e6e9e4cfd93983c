"""Plans the jobs of a real build on pools from tight to ample: all steps together, beside each step alone.

A job's real wall is taken as 2 minutes of set-up (or half the wall, if less), plus equal units of at most 4 minutes.
"""

import argparse
import json
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from harness import DEFAULT_DATA, PLAN_STATUSES, SHARDPLAN, Measured, measure

SETUP_S = 120
LONGEST_UNIT_S = 240
BUILDS = 3  # The history holds this many identical builds.
AGENTS_PER_JOB = (0.1, 0.25, 0.5, 1, 2, 16)  # At 16, every job could have the most shards that a step gets by default.

TIMED_STEPS = 300
TIMED_AGENTS_PER_JOB = (0.25, 16)


class RealJob(NamedTuple):
    queue: str
    wall_s: float


def real_jobs(data: Path) -> list[RealJob]:
    """The build's jobs, without the attempts that were retried."""
    build = json.loads((data / "api" / "vllm_build_65099.json").read_text())
    jobs = []
    for job in build["jobs"]:
        if not job["retried"]:
            queue = job["agent_query_rules"][0].partition("=")[2]
            wall = parse_time(job["finished_at"]) - parse_time(job["started_at"])
            jobs.append(RealJob(queue, wall.total_seconds()))
    return jobs


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))  # Python 3.10 does not read the "Z".


def write_pipeline_and_history(folder: Path, jobs: Sequence[RealJob]) -> None:
    """Each job becomes a step."""
    steps = []
    rows = ["step,build,kind,unit,seconds"]
    for number, job in enumerate(jobs):
        key = f"job-{number}"
        setup_s = min(SETUP_S, job.wall_s / 2)
        test_s = job.wall_s - setup_s
        commands = [f"pytest test_{unit}.py" for unit in range(math.ceil(test_s / LONGEST_UNIT_S))]
        steps.append({"key": key, "agents": {"queue": job.queue}, "commands": commands})
        for build in range(BUILDS):
            rows.append(f"{key},{build},setup,,{setup_s}")
            for command in commands:
                rows.append(f"{key},{build},test,{command},{test_s / len(commands)}")
    (folder / "pipeline.yml").write_text(json.dumps({"steps": steps}, indent=1))
    (folder / "timings.csv").write_text("\n".join(rows) + "\n")


def write_fleet(folder: Path, jobs: Sequence[RealJob], agents_per_job: float) -> int:
    """Each queue gets agents in proportion to its jobs. Returns how many there are in all."""
    queues = []
    for name, job_count in Counter(job.queue for job in jobs).items():
        queues.append({"name": name, "agents": math.ceil(job_count * agents_per_job), "gpus_per_agent": 1})
    (folder / "fleet.yml").write_text(json.dumps({"queues": queues}))
    return sum(queue["agents"] for queue in queues)


def balance(folder: Path, *options: str) -> Measured:
    arguments = ["balance", "pipeline.yml", "--timings", "timings.csv", "--budget", "20m", "--json", *options]
    return measure(folder, *SHARDPLAN, *arguments, statuses=PLAN_STATUSES)


def compare_plans(folder: Path, jobs: Sequence[RealJob]) -> None:
    queues = {job.queue for job in jobs}
    print(f"{len(jobs)} jobs on {len(queues)} queues, each counted as one GPU; together (alone)")
    write_pipeline_and_history(folder, jobs)
    for agents_per_job in AGENTS_PER_JOB:
        agents = write_fleet(folder, jobs, agents_per_job)
        result = json.loads(balance(folder, "--fleet", "fleet.yml").output)
        together = result["build"]
        alone = together["planned_alone"]
        shards = sum(len(step["shards"]) for step in result["steps"])
        within_budget = sum(step["status"] == "ok" for step in result["steps"])
        print(
            f"{agents:5} agents: ends at {together['finish_s'] / 60:6.1f} ({alone['finish_s'] / 60:6.1f}) minutes, "
            f"{together['gpu_minutes']:5.0f} ({alone['gpu_minutes']:5.0f}) GPU-minutes, "
            f"{shards} jobs, {within_budget} steps within budget",
            flush=True,
        )


def compare_planning_time(folder: Path, jobs: Sequence[RealJob]) -> None:
    """The real jobs are repeated to make up TIMED_STEPS."""
    jobs = list(islice(cycle(jobs), TIMED_STEPS))
    write_pipeline_and_history(folder, jobs)
    for agents_per_job in TIMED_AGENTS_PER_JOB:
        agents = write_fleet(folder, jobs, agents_per_job)
        plain_s = balance(folder).cpu_s
        fleet_s = balance(folder, "--fleet", "fleet.yml").cpu_s
        print(
            f"{TIMED_STEPS} steps, {agents} agents: {fleet_s:.1f} s, "
            f"{fleet_s / plain_s:.1f} times the {plain_s:.1f} s with no fleet"
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with api/")
    jobs = real_jobs(parser.parse_args(argv).data)
    with tempfile.TemporaryDirectory() as folder:
        compare_plans(Path(folder), jobs)
        compare_planning_time(Path(folder), jobs)


if __name__ == "__main__":
    main()
