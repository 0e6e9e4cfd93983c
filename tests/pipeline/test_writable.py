"""A plan says the same whether or not it is then written."""

import pytest

from tests.harness import PIPELINE, script_of

IN_DOCKER = {"plugins": [{"docker#v5": {"environment": ["BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT"]}}]}
UNWRITABLE = {
    "reuses it through an anchor": "steps:\n- &one {key: one, commands: [pytest a, pytest b]}\n- {<<: *one, key: two}\n",
    "needs the key one-after": "steps:\n- {key: one, commands: [pytest a, pytest b, coverage report]}\n- {key: one-after, command: ls}\n",
}


@pytest.mark.parametrize("reason", UNWRITABLE)
def test_a_refusal_of_writing_is_part_of_the_plan(project, reason):
    project.write(PIPELINE, UNWRITABLE[reason])
    plain, diffed, written = (
        project.plan("--shards", 2, "--step", "one", *flags, status=1) for flags in ([], ["--diff"], ["--write"])
    )
    assert plain == diffed == written
    assert plain["status"] == "refused" and reason in plain["reason"]
    assert project.read() == UNWRITABLE[reason]


@pytest.mark.parametrize(
    ("padding", "fields", "flags", "fits"),
    [
        (["x" * 95_000], {}, ["--inline"], True),  # The bundle has a variable of its own.
        (["x" * 95_000], IN_DOCKER, ["--inline"], False),
        (["é" * 48_000], IN_DOCKER, ["--inline"], False),
        (["x" * 9_000], IN_DOCKER, ["--inline"], True),
        (["x" * 95_000], IN_DOCKER, [], True),
        (["x" * 130_000], {}, [], False),
        (["x" * 95_000], {"device": "mi300_1", "working_dir": "."}, ["--inline"], False),
        (["x"] * 170, {"device": "h100", "working_dir": "."}, ["--inline"], False),  # Each command gets a header.
    ],
)
def test_the_whole_script_must_fit_in_one_variable(project, suite, padding, fields, flags, fits):
    suite.add("a", "one")
    suite.add("b", "one")
    project.pipeline(*(f"echo {text}" for text in padding), "pytest t", **fields)
    plan = project.plan("--shards", 2, "--write", *flags, status=None)
    assert project.step().get("parallelism") == (2 if fits else None)
    if fits:
        assert len(script_of(project.step()).encode()) < 128 << 10
    else:
        assert "too large for one variable" in plan["reason"]
