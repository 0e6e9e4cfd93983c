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

from harness import DEFAULT_DATA, SHARDPLAN, measure

SETUP_S, UNIT_S, BUILDS = 120, 240, 3
AGENTS_A_JOB = (0.1, 0.25, 0.5, 1, 2, 16)
BALANCE = (*SHARDPLAN, "balance", "pipeline.yml", "--timings", "timings.csv", "--budget", "20m", "--json")


def real_jobs(data: Path) -> list[tuple[str, float]]:
    """The queue and the wall of each job that was not retried."""
    jobs = json.loads((data / "api" / "vllm_build_65099.json").read_text())["jobs"]
    found = []
    for job in (job for job in jobs if not job["retried"]):
        began, ended = (
            datetime.fromisoformat(job[name].replace("Z", "+00:00")) for name in ("started_at", "finished_at")
        )
        found.append((job["agent_query_rules"][0].partition("=")[2], (ended - began).total_seconds()))
    return found


def write_build(folder: Path, jobs: Sequence[tuple[str, float]], agents_a_job: float) -> int:
    steps, rows = [], ["step,build,kind,unit,seconds"]
    for number, (queue, wall_s) in enumerate(jobs):
        setup_s = min(SETUP_S, wall_s / 2)
        commands = [f"pytest test_{unit}.py" for unit in range(math.ceil((wall_s - setup_s) / UNIT_S))]
        steps.append({"key": f"job-{number}", "agents": {"queue": queue}, "commands": commands})
        for build in range(BUILDS):
            rows.append(f"job-{number},{build},setup,,{setup_s}")
            rows += [
                f"job-{number},{build},test,{command},{(wall_s - setup_s) / len(commands)}" for command in commands
            ]
    pools = {queue: math.ceil(count * agents_a_job) for queue, count in Counter(queue for queue, _ in jobs).items()}
    queues = [{"name": queue, "agents": agents, "gpus_per_agent": 1} for queue, agents in pools.items()]
    (folder / "pipeline.yml").write_text(json.dumps({"steps": steps}, indent=1))
    (folder / "fleet.yml").write_text(json.dumps({"queues": queues}))
    (folder / "timings.csv").write_text("\n".join(rows) + "\n")
    return sum(pools.values())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with api/")
    jobs = real_jobs(parser.parse_args(argv).data)
    print(f"{len(jobs)} jobs on {len({queue for queue, _ in jobs})} queues, each counted as one GPU; together (alone)")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for share in AGENTS_A_JOB:
            agents = write_build(folder, jobs, share)
            result = json.loads(measure(folder, *BALANCE, "--fleet", "fleet.yml", statuses=(0, 1)).output)
            ours, alone = result["build"], result["build"]["planned_alone"]
            print(
                f"{agents:5} agents: ends at {ours['finish_s'] / 60:6.1f} ({alone['finish_s'] / 60:6.1f}) minutes, "
                f"{ours['gpu_minutes']:5.0f} ({alone['gpu_minutes']:5.0f}) GPU-minutes, "
                f"{sum(len(step['shards']) for step in result['steps'])} jobs, "
                f"{sum(step['status'] == 'ok' for step in result['steps'])} steps within budget",
                flush=True,
            )
        for share in (0.25, 16):
            agents = write_build(folder, list(islice(cycle(jobs), 300)), share)
            plain, joint = (
                measure(folder, *BALANCE, *more, statuses=(0, 1)).cpu_s for more in ((), ("--fleet", "fleet.yml"))
            )
            print(
                f"300 steps, {agents} agents: {joint:.1f} s, {joint / plain:.1f} times the {plain:.1f} s with no fleet"
            )


if __name__ == "__main__":
    main()
