"""What is safe with guards, and not where tests change places and any shard may take them."""

import pytest

from tests.harness import PIPELINE
from tests.pipeline.shared_steps import keep_whole, share, share_text

IDENTITY = ["BUILDKITE_BUILD_ID", "BUILDKITE_STEP_ID", "BUILDKITE_RETRY_COUNT", "BUILDKITE_JOB_ID"]
SHARD = ["BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT"]
PREPARES = "pip install other && pytest b"
COLLECTOR = {"files": "*.xml", "format": "junit"}
COMPOSE = {"run": "app", "propagate-environment": True, "environment": {"A": "1"}, "env": {"B": "2"}}

# The commands, the step's other fields, its settings, and words of the refusal.
REFUSED = [
    (["set +e", "pytest a", "pytest b"], {}, {}, "the status of its last test"),
    (["pytest a", PREPARES], {}, {}, "changes the machine, with `pip install other`"),
    (["pytest a < data.txt", "pytest b > data.txt"], {}, {}, "which writes it, first"),
    (["pytest a --lf", "pytest b"], {}, {}, "depends on the run before it"),
    (["pytest a", "pytest b &", "wait"], {}, {}, "goes on in the background"),
    (["pytest a >> log", "pytest b >> log", "cat log"], {}, {"setup": ["cat log"]}, "finds no test left never writes"),
    (["pytest a", "pytest b"], {"plugins": [{"test-collector#v1": COLLECTOR}]}, {}, "`missing-error: 0`"),
    (["pytest a", "pytest b"], {"env": {"BUILDKITE_BUILD_ID": "1"}}, {}, "`env` sets BUILDKITE_BUILD_ID"),
    (["export BUILDKITE_RETRY_COUNT=0", "pytest a", "pytest b"], {}, {}, "sets BUILDKITE_RETRY_COUNT"),
    (["pytest a", "pytest b"], {"plugins": [{"docker-compose#v5": COMPOSE}]}, {}, "make its `environment` a list"),
]
ACCEPTED = [
    (["set +e", "pytest a", "pytest b", "set -e", "pytest c"], {}, {}),
    (["pytest a", PREPARES], {}, {"tests": [PREPARES]}),
    (["pytest a", "export STATE=set", PREPARES], {}, {}),
    ([PREPARES.replace("b", "a"), PREPARES], {}, {}),
    (["pytest a", "pytest b"], {"plugins": [{"test-collector#v1": COLLECTOR | {"missing-error": 0}}]}, {}),
]


@pytest.mark.parametrize(("commands", "fields", "settings", "words"), REFUSED, ids=[case[-1] for case in REFUSED])
def test_refused_only_where_shards_share(project, commands, fields, settings, words):
    project.pipeline(*commands, **fields)
    keep_whole(project, **settings)
    assert project.plan("--shards", 2)["status"] == "ok"
    plan = project.plan("--shards", 2, "--share", "--write")
    assert plan["status"] == "refused" and words in plan["reason"] and "shardplan_skips" not in project.read()


@pytest.mark.parametrize(("commands", "fields", "settings"), ACCEPTED)
def test_each_remedy_is_accepted(project, commands, fields, settings):
    project.pipeline(*commands, **fields)
    keep_whole(project, **settings)
    project.run("balance", "--shards", 2, "--share", "--write")
    assert "shardplan_skips" in project.read()


CONTAINER = """\
    steps:
      - key: tests
        commands: ["pytest a", "pytest b"]
        plugins:
          - docker#v5:
              image: python
              {}
    """


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ("propagate-environment: true", ["SHARDPLAN_SHARE"]),
        (f"environment: [{', '.join(SHARD)}]", [*IDENTITY, "SHARDPLAN_SHARE"]),
        (f"environment: [SHARDPLAN_SHARE=/mnt, {', '.join(SHARD)}, BUILDKITE_JOB_ID]", IDENTITY),
        (
            "environment:" + "".join(f"\n                - {name}  # Why." for name in SHARD),
            [*IDENTITY, "SHARDPLAN_SHARE"],
        ),
    ],
)
def test_a_container_gets_the_variables_by_name_while_the_step_shares(project, options, added):
    original = share_text(project, CONTAINER.format(options))
    assert project.step()["plugins"][0]["docker#v5"]["environment"][-len(added) :] == added
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.read().endswith(original.partition("plugins:")[2])


def test_a_container_that_other_steps_reuse_is_not_edited(project):
    text = CONTAINER.format("propagate-environment: true").replace("v5:", "v5: &docker").rstrip(" ")
    project.write(PIPELINE, text + "      - {command: echo, plugins: [docker#v5: *docker]}\n")
    original = project.read()
    assert "list SHARDPLAN_SHARE under its `environment`" in share(project, "--step", "tests", status=1)["reason"]
    assert project.read() == original
    project.write(PIPELINE, original.replace("image: python", "environment: [SHARDPLAN_SHARE]"))
    share(project, "--step", "tests")
    project.run("balance", "--step", "tests", "--shards", 1, "--write")
    assert "[SHARDPLAN_SHARE]" in project.read() and "shardplan_skips" not in project.read()


def test_a_container_with_no_checkout_needs_an_inline_plan(project):
    project.write(PIPELINE, CONTAINER.format("mount-checkout: false\n              propagate-environment: true"))
    assert "pass --inline" in share(project)["reason"]
    assert share(project, "--inline")["status"] == "ok"
