import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from shardplan import yamltree as tree
from shardplan.errors import InputError
from shardplan.pipeline.draft import Draft, Edited
from shardplan.pipeline.splice import splice

ANCHORS = """\
a: &a {label: A, only_a: 1}
b: &b {label: B, only_b: 1}
twice: &twice {label: first, label: second}
both: &both {<<: *a, <<: *b}
"""
BOTH = {"only_a": 1, "only_b": 1}
# What buildkite-agent 3.137.0 makes of each step.
TAKEN = {
    "<<: *a, <<: *b": {"label": "A", **BOTH},
    "<<: [[*b], *a]": {"label": "B", **BOTH},
    "<<: *both": {"label": "A", **BOTH},
    "label: own, <<: *a, <<: *b": {"label": "own", **BOTH},
    "<<: *a, label: own, <<: *b": {"label": "own", **BOTH},
    "label: first, <<: *a, label: second": {"label": "second", "only_a": 1},
    "env: {A: first}, env: {B: second}": {"env": {"B": "second"}},
    "<<: *twice": {"label": "first"},
    "other: *twice": {"other": {"label": "second"}},
    "'<<': *a": {"<<": {"label": "A", "only_a": 1}},
}
PIPELINE = ANCHORS + "steps:\n" + "".join(f"- {{command: x, {keys}}}\n" for keys in TAKEN)
STEPS = [{"command": "x", **fields} for fields in TAKEN.values()]


def parse(text):
    return tree.parse(text, Path("p.yml"), allow_repeats=True)


def first_step(document):
    return document.root.merged()["steps"].items[0]


def test_the_value_that_wins():
    assert parse(PIPELINE).root.data()["steps"] == STEPS


@pytest.mark.skipif(not shutil.which("buildkite-agent"), reason="buildkite-agent is not installed")
def test_the_real_agent_takes_the_same_values():
    offline = {"BUILDKITE_AGENT_ENDPOINT": "http://127.0.0.1:9", "BUILDKITE_AGENT_ACCESS_TOKEN": "dummy-token"}
    command = ["buildkite-agent", "pipeline", "upload", "--dry-run"]
    output = subprocess.check_output(command, input=PIPELINE, text=True, env={"PATH": os.environ["PATH"], **offline})
    assert json.loads(output)["steps"] == STEPS


@pytest.mark.parametrize("text", ["a: 1\na: 2", "<<: {a: 1}\n<<: {b: 1}"])
def test_repeats_are_refused_unless_allowed(text):
    with pytest.raises(InputError, match=r"p.yml:2: duplicate key .* first given on line 1"):
        tree.parse(text, Path("p.yml"))


def test_repeats_and_sources_are_listed():
    step = first_step(parse(ANCHORS + "steps:\n- key: 1\n  <<: *b\n  key: 2\n  <<: [*a, *twice]\n  label: x\n"))
    assert step.repeated == {"key": 8}
    assert [source.line for source in step.merge_sources()] == [2, 1, 3]
    assert step.merge_sources()[2].repeated == {"label": 3}


def test_a_mapping_with_repeats_is_edited():
    document = parse(ANCHORS + "steps:\n- <<: *a\n  key: 1\n  gone: 1\n  gone: 2\n  key: 2\n  <<: *b\n")
    step = first_step(document)
    draft = Draft(document.root)
    draft.set(step, "label", "own")
    draft.set(step, "key", 3)
    draft.remove(step, "gone")
    draft.put(Edited(step.parent, [step, "wait"]))
    result = splice(document, draft.wanted(document.root)).text
    assert result == ANCHORS + "steps:\n- label: own\n  <<: *a\n  key: 1\n  key: 3\n  <<: *b\n- wait\n"
