"""`mode: audit` on the real agent, with no API token."""

import json

import pytest

from shardplan.cli.plugin.audit_step import EXPECTED_VARIABLE
from shardplan.files import packed
from tests.cli.plugin.conftest import VENDORED
from tests.verify.manifests import manifest

AUDIT = {
    "env": {EXPECTED_VARIABLE: packed({"format": 1, "steps": {"tests": {"shards": 2, "manifests": True}}})},
    "plugins": [{VENDORED: {"mode": "audit"}}],
}
UPLOAD = {"command": "true", "artifact_paths": ["shardplan-manifests/*.json"]}


def audited(project, new_build, manifests, audit=AUDIT, **attributes):
    """`attributes` are Buildkite's answers to `step get`."""
    for found in manifests:
        project.write(f"shardplan-manifests/{found['run']}.json", json.dumps(found).encode())
    build = new_build(number=7)
    route = build.route

    def answer(request):
        if request.path.endswith("/steps/tests/export"):
            return 200, {"output": attributes.get(json.loads(request.body)["attribute"], "")}, {}
        return route(request)

    build.route = answer
    if manifests:
        assert build.run(UPLOAD).status == 0
    job = build.run(audit)
    return job.status, build.annotations[-1]["body"]


@pytest.mark.parametrize(
    ("attributes", "status", "said"),
    [
        ({"state": "ignored"}, 0, "nothing ran, since the step was skipped"),
        ({"state": "finished", "outcome": "neutral"}, 0, "nothing ran"),
        ({"state": "finished", "outcome": "hard_failed"}, 0, "cannot tell if any started"),
        ({"state": "finished", "outcome": "passed"}, 1, "missing-shard"),
        ({}, 1, "cannot tell whether these shards never started"),
    ],
)
def test_shards_that_left_nothing(project, new_build, attributes, status, said):
    got, annotation = audited(project, new_build, [], **attributes)
    assert got == status and said in annotation


@pytest.mark.parametrize(("outcome", "status"), [("soft_failed", 0), ("passed", 1)])
def test_a_soft_failure_that_left_nothing_does_not_fail_the_audit(project, new_build, outcome, status):
    project.pipeline("shardplan exec -- go test ./...", parallelism=2, soft_fail=[{"exit_status": 42}])
    audit = {"plugins": AUDIT["plugins"]}
    got, annotation = audited(project, new_build, [], audit, state="finished", outcome=outcome)
    assert got == status and "missing-shard" in annotation


def test_a_shard_that_is_missing_while_another_ran(project, new_build):
    status, annotation = audited(project, new_build, [manifest(0, {"a.py::x": ["passed", 1]})], state="canceled")
    assert status == 1 and "missing-shard" in annotation


def test_manifests_with_no_build_count_and_those_of_another_build_do_not(project, new_build):
    manifests = [
        manifest(0, {"a.py::x": ["passed", 1]}),
        manifest(1, {}, others=["a.py::x"]),
        manifest(0, {"a.py::x": ["passed", 1]}, attempt="other", build="8", began=2e9),
    ]
    status, annotation = audited(project, new_build, manifests)
    assert status == 0 and "1 test ran exactly once" in annotation


@pytest.mark.parametrize(("outcome", "status"), [("hard_failed", 0), ("passed", 1)])
def test_a_test_that_was_not_reached_fails_the_audit_only_if_its_step_is_green(project, new_build, outcome, status):
    tests = {"a.py::x": ["failed", 1], "a.py::y": ["not run", 0]}
    manifests = [manifest(0, tests, exit_status=1), manifest(1, {}, others=list(tests))]
    got, annotation = audited(project, new_build, manifests, outcome=outcome)
    assert got == status and "not-reached" in annotation


def test_a_shared_step_is_audited_with_the_artifacts_of_its_earlier_attempts(retried, new_build):
    build = new_build(number=retried.number)
    last = None
    for names in (["s0r0", "s1r0", "s1r1"], ["s0r1", "s1r2", "s2r1"]):
        # Each job uploads what several attempts left, and the first is then retried.
        paths = [f"artifacts/{name}/shardplan-manifests/*.json" for name in names]
        last = build.run({"command": "true", "artifact_paths": paths}, retry_of=last)
    expected = packed({"format": 1, "steps": {"tests": {"shards": 3, "manifests": True}}})
    assert build.run(AUDIT | {"env": {EXPECTED_VARIABLE: expected}}).status == 0
    annotation = build.annotations[-1]["body"]
    assert "8 tests and 2 commands ran exactly once" in annotation and "7 tests and 2 commands ran again" in annotation
