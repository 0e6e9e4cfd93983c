"""Small builds whose times never vary, so that every figure can be worked out by hand."""

import yaml

from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
from tests.harness import PIPELINE

BUILDS = 12


class Pipeline:
    """Times are in minutes."""

    def __init__(self, project):
        self.project = project
        self.jobs = []

    def tests(self, key, minutes, *, setup=1, wait=0, queue="gpu", **fields):
        commands = [f"pytest test_{number}.py" for number in range(len(minutes))]
        self.ran(key, dict(zip(commands, minutes, strict=True)), setup=setup, wait=wait, queue=queue)
        return {"key": key, "commands": commands, **fields}

    def ran(self, key, minutes, *, setup=1, wait=0, queue="gpu", builds=range(1, BUILDS + 1)):
        runs = [Run(command, seconds=60.0 * value) for command, value in minutes.items()]
        times = {"wall_s": 60.0 * (setup + sum(minutes.values())), "setup_s": 60.0 * setup, "wait_s": 60.0 * wait}
        self.jobs += [Job(key, str(build), queue=queue, runs=runs, **times) for build in builds]

    def walls(self, key, *minutes, wait=0, queue="cpu"):
        for build in range(1, BUILDS + 1):
            for shard, wall in enumerate(minutes):
                place = {"shard": shard, "shards": len(minutes)} if len(minutes) > 1 else {}
                self.jobs.append(Job(key, str(build), queue=queue, wall_s=60.0 * wall, wait_s=60.0 * wait, **place))

    def write(self, *steps, **top):
        self.project.write(PIPELINE, yaml.safe_dump({**top, "steps": list(steps)}, sort_keys=False).encode())
        HistoryFolder(self.project.root / "timing_data").add(self.jobs)
        return self.project

    def fleet(self, agents=99, **fields):
        queues = [{"name": name, "agents": agents, "gpus_per_agent": 8, **fields} for name in ("gpu", "cpu", "mi300_1")]
        return ["--fleet", self.project.write("fleet.yml", yaml.safe_dump({"queues": queues}))]


def two_stages(build):
    """An image of 10, then `a` of 25 beside `b` of 12, then `c` of 17. With 2 of waiting for `c`, that is 54."""
    build.walls("image", 10)
    return build.write(
        {"key": "image", "command": "docker build ."},
        build.tests("a", [6, 6, 6, 6], depends_on="image"),
        build.tests("b", [5.5, 5.5], depends_on="image"),
        "wait",
        build.tests("c", [4, 4, 4, 4], wait=2, queue="cpu2"),
    )
