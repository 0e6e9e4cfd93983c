"""Writes shared steps whose order of claiming is known."""

import json
import textwrap

import yaml

from tests.harness import PIPELINE, SETTINGS

PLAN = ".buildkite/shardplans/tests.json"
# Each file's made-up minutes. The order of claiming is the reverse of the alphabet's.
MINUTES = {f"pytest {name}": minutes for minutes, name in enumerate("abcdef", start=1)}


def keep_whole(project, **step_settings):
    project.write(SETTINGS, yaml.safe_dump({"never_split": ["*"], "steps": {"tests": step_settings}}))


def share(project, *options, shards=2, minutes=MINUTES, status=0):
    project.timings(minutes, builds=2)
    return project.plan("--share", "--shards", shards, "--timings", "timings.csv", "--write", *options, status=status)


def share_text(project, text, *options, **how):
    project.write(PIPELINE, textwrap.dedent(text).encode())
    original = project.read()
    share(project, *options, **how)
    return original


def frozen(project, name=PLAN):
    return {command["command"]: command for command in json.loads(project.read(name))["commands"]}


def outline(commands):
    """Each line's plain command, from the third on."""
    return [text.partition("then ")[2].partition("; shardplan_ran")[0] or text for text in commands[2:]]


def edit(project, old, new):
    assert old in project.read()
    project.write(PIPELINE, project.read().replace(old, new, 1).encode())


def line_with(project, text):
    return next(line for line in project.read().splitlines(keepends=True) if text in line)
