"""Helpers for the tests of named jobs."""

import yaml

from tests.harness import PIPELINE, script_of

WRITE = ("balance", "--shards", 2, "--style", "jobs", "--write")
RESTORE = ("balance", "--shards", 1, "--write")


def steps_of(project, name=PIPELINE):
    return yaml.safe_load(project.read(name))["steps"]


def save(project, steps):
    project.write(PIPELINE, yaml.safe_dump({"steps": steps}, sort_keys=False, width=10**6).encode())


def run_jobs(project, steps, **options):
    """No job is told an index or a count."""
    return [project.job(script_of(step), None, None, **options) for step in steps]


def codes(project, *arguments):
    return [finding["code"] for finding in project.json("check", *arguments, status=None)["findings"]]


def refusal(project, *arguments):
    before = project.read()
    plan = project.plan(*(arguments or WRITE)[1:], status=None)
    assert plan["status"] == "refused" and project.read() == before
    return plan["reason"]
