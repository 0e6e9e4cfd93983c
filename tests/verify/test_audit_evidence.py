"""Which evidence counts, on manifests that are written out: no real run is made to leave these at will."""

import pytest

from shardplan.model import command_id
from shardplan.runtime.manifest import log_lines
from tests.logs import echo, log_of, session
from tests.rest_api import api_job
from tests.verify.audits import codes, found
from tests.verify.manifests import COMMAND, manifest, save

PASSED = ["passed", 1]
TESTS = ["a.py::x", "b.py::y"]


def shard(index, attempt="", **fields):
    return manifest(index, {TESTS[index]: PASSED}, others=[TESTS[1 - index]], attempt=f"{attempt}{index}", **fields)


def both(attempt="", **fields):
    return [shard(index, attempt, **fields) for index in (0, 1)]


def printed(found):
    _, line = log_lines(found).splitlines()
    return line


def parallel_job(index, command=COMMAND, count=2, **fields):
    return api_job(f"j{index}", command, 9, parallel_group_index=index, parallel_group_total=count, **fields)


def not_started(index, state):
    return parallel_job(index, state=state, started_at=None), None


@pytest.mark.parametrize(
    ("own", "others", "finding"),
    [
        (["a.py::x[r3]"], ["a.py::x[r4]", "a.py::x[r5]"], ("missing-test", "a.py::x")),
        (["a.py::x[r3]", "a.py::x[r4]", "a.py::x[r5]"], [], ("doubled-test", "a.py::x")),
    ],
)
def test_cases_with_random_ids_must_add_up(project, own, others, finding):
    first = manifest(0, {"a.py::x[1]": PASSED}, others=["a.py::x[r1]", "a.py::x[r2]"])
    save(project, first, manifest(1, dict.fromkeys(own, PASSED), others=others))
    assert found(project) == [finding]


def test_shards_that_disagree_on_the_count(project):
    save(project, shard(0), shard(1, count=3))
    assert found(project) == [("different-plans", None)]
    assert "disagree on the count: 2 and 3" in project.run("audit", status=1).stdout


def test_buildkite_ran_another_count_than_the_plan_has(project, api):
    api.add_build(1, *((parallel_job(at, count=3), log_of((0, printed(shard(at))))) for at in (0, 1)))
    assert found(project, "--build", 1, *api.options) == [("different-plans", None), ("missing-shard", None)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([shard(0, "old", build="9")], both(build="10", began=5)),
        ([shard(0, "old", began=1)], both(build="10")),
        ([shard(1, "old", plan="other", count=3, began=1)], both()),
        ([shard(0, "old", session=2, began=1)], both()),
        (both("old", began=1), both()),
    ],
    ids=["an earlier build", "a run by hand", "another plan", "a session more", "every shard ran again"],
)
def test_what_an_earlier_run_left_in_the_folder_is_left_out(project, old, new):
    files = save(project, *old, *new)
    (audit,) = project.json("audit")["steps"]
    assert audit["tests"] == 2 and f"Left out {len(old)} manifest" in audit["notes"][0]
    assert found(project, *files)


@pytest.mark.parametrize(
    ("manifests", "code"),
    [
        ([*both("old", build="9"), shard(0, build="10")], "missing-shard"),
        ([*both("old", began=1), shard(0, build="10")], "missing-shard"),
        ([*both("old", began=1), shard(0, plan="other")], "different-plans"),
        ([*both("old", began=1, build="9"), *both(build="9")], "doubled-shard"),
    ],
)
def test_an_earlier_run_does_not_mend_a_later_one(project, manifests, code):
    save(project, *manifests)
    assert code in codes(project)


def test_a_command_in_a_container_joins_the_build_of_the_one_outside_it(project):
    inside = {"id": command_id("docker run tests", 1), "command": "docker run tests", "shards": [0, 1]}
    commands = [*shard(0)["commands"], inside]
    outside = both("host", build="4", job="j", retry=1, commands=commands)
    save(project, *outside, *both("container", command=inside["id"], commands=commands))
    assert [(audit["build"], audit["tests"]) for audit in project.json("audit")["steps"]] == [("4", 4)]


def names(index, text="shardplan exec --files '*.js' -- jest", nth=1, outcome="passed", **fields):
    files = ["app/[id].test.js", "app/[slug].test.js"]
    command = {"id": command_id(text, nth), "command": text, "nth": nth, "shards": [0, 1]}
    fields |= {"command": command["id"], "commands": [command], "attempt": f"{command['id']}{index}", "names": True}
    return manifest(index, {files[index]: [outcome, None]}, others=[files[1 - index]], **fields)


def test_exec_proves_names_and_needs_no_logs(project):
    save(project, names(0), names(1), *(names(at, "shardplan exec --list ls -- go", plan="other") for at in (0, 1)))
    (audit,) = project.json("audit")["steps"]
    assert (audit["names"], audit["tests"], audit["proved"]) == (4, 0, ["names"])
    assert "names and not tests" in project.run("audit").stdout
    assert "every audited name ran exactly once" in project.run("audit", "--format", "markdown").stdout


def test_exec_that_is_called_again_after_a_failure(project):
    save(project, names(0, outcome="failed", exit_status=1, began=1), names(0, nth=2), names(1))
    assert found(project) == []


def test_jobs_of_exec_that_made_different_assignments(project):
    save(project, names(0), names(1, plan="other") | {"tests": names(0)["tests"]})
    assert codes(project) == ["different-plans", "doubled-test", "missing-test"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("shardplan exec --files '*.js' -- jest {}", []),
        ("shardplan exec --files x -- jest\npytest t", ["doubled-test"]),
    ],
)
def test_a_log_of_exec_is_covered_by_its_manifest(project, script, expected):
    for index in (0, 1):
        ran = session(2, ("t/test_a.py::x", 1)) if "pytest" in script else []
        project.write(f"logs/{index}.log", log_of((0, echo(script)), (1, printed(names(index))), *ran))
    assert codes(project, "logs") == expected


@pytest.mark.parametrize(
    ("state", "why"), [("waiting_failed", "an earlier step failed"), ("broken", "skipped"), ("canceled", "canceled")]
)
def test_a_step_that_never_started_passes(project, api, state, why):
    api.add_build(1, not_started(0, state), not_started(1, state))
    baseline = project.write("listed.txt", "a.py::x\n")
    (audit,) = project.json("audit", "--build", 1, *api.options, "--baseline", baseline)["steps"]
    assert why in audit["never_ran"] and audit["proved"] == []
    assert "ok: nothing ran" in project.run("audit", "--build", 1, *api.options).stdout


def test_a_shard_that_never_started_while_another_ran_or_may_yet(project, api):
    api.add_build(1, (parallel_job(0), log_of((0, printed(shard(0))))), not_started(1, "canceled"))
    api.add_build(2, not_started(0, "scheduled"), not_started(1, "canceled"))
    for number in (1, 2):
        assert "missing-shard" in codes(project, "--build", number, *api.options)


def test_a_whole_command_whose_log_shows_a_test_newly_skipped(project):
    commands = [f'test "$BUILDKITE_PARALLEL_JOB" != "{index}" || pytest -v t/test_{index}.py' for index in (0, 1)]
    for index, status in enumerate([b"PASSED", b"SKIPPED (needs 0)"]):
        log = log_of((0, echo("\n".join(commands))), *session(1, (f"t/test_{index}.py::x", 5)))
        project.write(f"logs/{index}.log", log.replace(b"PASSED", status))
    baseline = project.write("whole.log", log_of(*session(1, ("t/test_0.py::x", 5), ("t/test_1.py::x", 5))))
    (audit,) = project.json("audit", "logs")["steps"]
    assert (audit["proved"], audit["collections_proved"]) == (["commands"], False)
    assert found(project, "logs", "--baseline", baseline) == [("newly-skipped", "t/test_1.py::x")]


def test_a_case_with_a_random_id_that_is_newly_skipped(project):
    save(project, manifest(0, {"a.py::x[r1]": ["skipped", 0]}), manifest(1, {}, others=["a.py::x[r2]"]))
    baseline = project.write("whole.xml", '<testsuite><testcase file="t/a.py" name="x[r0]"/></testsuite>')
    assert found(project, "--baseline", baseline) == [("newly-skipped", "a.py::x")]
