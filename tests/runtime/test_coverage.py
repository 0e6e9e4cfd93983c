import re
import sqlite3
from contextlib import closing

import pytest

from tests.runtime.step import ALL, passed, ran

COV = "pytest tests --cov=app --cov-fail-under=70"


@pytest.fixture
def step(step):
    """Each shard alone covers less than 70% of app, and both cover more, but not all of it."""
    step.use("pytest_cov.plugin")
    step.entry["coverage"] = True
    step.features |= {"coverage", "reruns"}
    step.write("conftest.py", "")
    step.write("app/__init__.py", "")
    step.write("app/unused.py", "x = 1\n")
    for name in "ab":
        step.write(f"app/{name}.py", "def f(x):\n    if x:\n" + "        x = 1\n" * 10 + "    return x\n")
        step.tests(
            name, f"from app import {name}\ndef test_1(): ran('{name}1'); {name}.f(1)\ndef test_2(): ran('{name}2')"
        )
    return step


def report_of(job):
    report = (job.folder / "coverage.xml").read_text().replace(str(job.folder), "")
    return re.sub(r'timestamp="\d+"', "", report)


def files_in_data(job):
    with closing(sqlite3.connect(job.folder / ".coverage")) as database:
        return sorted(path.replace(str(job.folder), "") for (path,) in database.execute("select path from file"))


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("pytest tests --cov --cov-branch --cov-report=xml --cov-fail-under=85", ""),
        (
            "pytest tests -k test_1 -n 1 --cov=. --cov-report= --cov-fail-under=0 && pytest tests -k test_2 --cov=. --cov-append --cov-report=xml",
            "[report]\nfail_under = 85\ninclude_namespace_packages = true\n",
        ),
        (
            "coverage run -p -m pytest tests && coverage combine && python -m coverage xml --fail-under=85",
            "[run]\nbranch = true\n",
        ),
    ],
    ids=["bare --cov", "xdist and append", "coverage run"],
)
def test_the_combined_result_is_the_unsharded_one(step, command, settings):
    if "-n" in command:
        step.use("pytest_cov.plugin", "xdist.plugin")
    step.write(".coveragerc", settings)
    shards = passed(step.build(command))
    assert ran(shards) == ALL and not any((job.folder / "coverage.xml").exists() for job in shards)
    (combined,) = passed([step.combine(command, shards)])
    (whole,) = passed([step.run(f"rm -r .buildkite; {command}")])
    assert not combined.ran and "Warning" not in combined.output
    assert report_of(combined) == report_of(whole) and files_in_data(combined) == files_in_data(whole)


def test_the_threshold_is_held_against_this_builds_last_attempts_and_needs_every_shard(step):
    first, second = passed(step.build(COV))
    too_high = step.combine(COV.replace("70", "99"), [first, second])
    assert (
        too_high.status == 1 and "Required test coverage of 99% not reached. Total coverage: 96.30%" in too_high.output
    )

    other_build = step.shard(1, COV, BUILDKITE_BUILD_NUMBER="6")
    failed = step.shard(1, f"{COV} && false")
    missing = step.combine(f"{COV} || true", [first, other_build, failed])
    assert missing.status == 78 and "from shards [1]" in missing.output

    step.tests("b", "def test_1(): pass")
    retry = step.shard(1, COV, BUILDKITE_RETRY_COUNT="1")
    assert "not reached" in step.combine(COV, [first, second, retry]).output


def test_the_follow_up_takes_the_path_of_a_script_that_retries(step):
    step.tests("a", """
        from app import a
        def test_1():
            if not os.path.exists("tried"):
                open("tried", "w").close()
                assert False
            a.f(1)
        """)  # fmt: skip
    command = "pytest tests --cov=app || pytest tests --lf --cov=app --cov-append --cov-fail-under=90"
    (combined,) = passed([step.combine(command, passed(step.build(command)))])
    assert "Required test coverage of 90% reached" in combined.output


def test_a_threshold_that_no_job_combines_stays_in_force(step):
    del step.entry["coverage"]
    job = step.shard(0, "pytest tests --cov --cov-fail-under=95")
    assert job.status == 1 and "held against this shard's tests alone" in job.output
    assert "runtime.py" not in " ".join(files_in_data(job))


def test_the_users_sitecustomize_still_runs(step):
    step.write("site/sitecustomize.py", "print('customized')")
    assert "customized" in step.shard(0, "PYTHONPATH=$PYTHONPATH:site python -c pass").output
