"""Runs `audit` on what real jobs left."""

import json
import shutil

from tests.logs import log_of


def found(project, *arguments):
    """Each finding's code and test. The exit status and `ok` must agree with them."""
    run = project.run("audit", *arguments, "--json", status=None)
    result = json.loads(run.stdout)
    assert (run.exit_code, result["ok"]) == ((1, False) if result["findings"] else (0, True))
    return sorted({(finding["code"], finding["test"]) for finding in result["findings"]}, key=str)


def codes(project, *arguments):
    return sorted({code for code, _ in found(project, *arguments)})


def log_of_job(job, shard):
    """All lines have one timestamp, as when a job's output comes in one write."""
    lines = [(0, f"+++ shardplan run c1 shard {shard}"), (0, job.output)]
    if job.status:
        lines.append((0, f"🚨 Error: The command exited with status {job.status}"))
    return log_of(*lines)


def logs(project, jobs, shards=(0, 1)):
    return [project.write(f"logs/{at}.log", log_of_job(job, shards[at])) for at, job in enumerate(jobs)]


def gathered(project, jobs):
    """Copies the jobs' manifests into the project's own folder."""
    for job in jobs:
        shutil.copytree(job.folder / "shardplan-manifests", project.root / "shardplan-manifests", dirs_exist_ok=True)
    return project
