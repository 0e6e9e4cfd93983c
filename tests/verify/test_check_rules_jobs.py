"""`check` on a step that is written as named jobs."""

import pytest

from shardplan.model import JobName
from tests.verify.checks import INDEX, lines_of, verdict
from tests.verify.lines import named_job

pytestmark = pytest.mark.usefixtures("project")
KEYS = [JobName("tests", shard, 2).key for shard in (0, 1)]
RELEASE = {"key": "release", "parallelism": 1}


def job(shard, *tests, added=(), **fields):
    return lines_of([*named_job(shard, *tests), *added], key=KEYS[shard], parallelism=1, **fields)


def both():
    return [*job(0, "pytest a"), *job(1, "pytest b")]


def test_sound_jobs_and_a_step_that_waits_for_them_all():
    assert verdict([*both(), *lines_of(["true"], depends_on=KEYS, **RELEASE)]) == []


@pytest.mark.parametrize("depends_on", ["tests", KEYS[0]])
def test_a_step_that_waits_for_less_than_all_the_jobs(depends_on):
    lines = [*both(), *lines_of(["true"], depends_on=depends_on, **RELEASE)]
    assert verdict(lines) == [("partial-dependency", "depends_on")]


def test_a_step_that_is_not_in_jobs_may_be_waited_for_by_the_key_that_a_generator_gives_it():
    step = ["  - label: My Tests 2.0 + GPU", "    device: h100", "    commands: [pytest a]"]
    assert verdict([*step, *lines_of(["true"], depends_on="my-tests-2-0---gpu", **RELEASE)]) == []


def test_a_deleted_job_is_the_only_finding():
    assert verdict([*job(0), *lines_of(["true"], depends_on=KEYS, **RELEASE)]) == [("missing-job", "key")]


def test_a_job_that_runs_only_set_up():
    setup = {"added": ["export X=1"]}
    assert verdict([*job(0, "pytest a", **setup), *job(1, **setup)]) == [("empty-shard", "key")]


def test_a_mirror_may_have_fewer_tests_than_its_step_has_jobs():
    first = job(0, "pytest a", mirror={"amd": {"commands": named_job(0, "pytest a", step="amd-tests", marked=False)}})
    second = job(1, "pytest b", mirror={"amd": {"commands": named_job(1, step="amd-tests")}})
    assert verdict([*first, *second]) == []


def test_broken_shell_in_a_job():
    assert verdict([*job(0, "pytest a", added=["pytest 'c"]), *job(1, "pytest b")]) == [("unreadable", "pytest 'c")]


def test_a_guard_that_was_pasted_into_the_jobs():
    guard = f'if [ "{INDEX}" -gt 0 ]; then pytest c; fi'
    assert ("unreadable", guard) in verdict([*job(0, "pytest a", added=[guard]), *job(1, "pytest b", added=[guard])])
