"""`--shards 1 --write` gives back the text that sharding started from."""

import re

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.harness import PIPELINE, SETTINGS

SHARED = "common: &common\n  label: Common\n  timeout_in_minutes: 90\n  artifact_paths: &logs r.xml\nlong: &long 90\n"
ONE_COMMAND = [
    "command: pytest t",
    "command: pytest t --junitxml=r.xml",
    "commands:\n  - pytest t --junitxml=r.xml",
    'command: "pytest t"  # why',
    "commands: 'pytest t -k \"not x\"'",
    "command: >-\n  pytest t\n  -v",
    "command: >\n    pytest t\n    -v",
    "command: pytest t\n  -v",
    "command:\n    pytest t",
    "command: |\n  pytest t",
    "command:\n  - pytest t",
    "commands:\n- 'pytest t'",
    "commands: [pytest t]",
    "commands: [ \"true\", 'pytest t/test_a.py', pytest t/test_b.py ]  # why",
    'commands:\n  # first\n  - pytest t/test_a.py  # a\n\n  - "pytest t/test_b.py"',
]
IN_A_PLUGIN = [
    "command: [pytest, t]",
    'command: [ "pytest", "t" ]',
    "command:\n  - pytest\n  - --strict-markers\n  - t",
    'command:\n- "pytest"\n- "t"',
    "command: [sh, -ec, 'pytest t']",
    'command: ["sh", "-ec", "pytest t"]',
    "command:\n  - sh\n  - -ec\n  - pytest t  # why",
    "command:\n- sh\n- -ec\n- 'pytest t'",
    'command:\n  - sh\n  - -ec\n  - "pytest t"',
]
OPTIONS = [
    "",
    "propagate-environment: true",
    "environment: [CI]",
    "environment:\n  - CI  # why",
    "environment: CI",
    "environment: [BUILDKITE_PARALLEL_JOB, BUILDKITE_PARALLEL_JOB_COUNT]",
]
FIELDS = [
    ["", "<<: *common"],
    ["", "label: Tests", "label: ':x: Tests'  # why", 'name: "Tests"', "label: >\n  Tests"],
    ["", "timeout_in_minutes: 120", "timeout_in_minutes: 60 # why", "timeout_in_minutes: *long"],
    ["", "artifact_paths: r.xml", "artifact_paths: ['r.xml']", 'artifact_paths:\n  - "r.xml"', "artifact_paths: *logs"],
    ["", "env:\n  A: 1", "env: {A: '1'}"],
    ["", "parallelism: 1"],
]
WAITING = ["", "depends_on: tests", "depends_on: [tests]", 'depends_on:\n    - "tests"']
FORMS = [[], ["--inline"], ["--share"], ["--style", "jobs"]]


def indented(text, margin):
    return re.sub(r"\n(?=.)", "\n" + " " * margin, text)


@st.composite
def pipelines(draw):
    fields = ["key: tests", *(draw(st.sampled_from(choices)) for choices in FIELDS)]
    place = draw(st.sampled_from(["step", "step", "step, in a container", "plugin"]))
    options = ["image: ci", draw(st.sampled_from(OPTIONS))]
    if place == "plugin":
        options.append(draw(st.sampled_from(IN_A_PLUGIN)))
    else:
        fields.append(draw(st.sampled_from(ONE_COMMAND)))
    if place != "step":
        fields.append("plugins:\n  - docker#v5:\n      " + indented("\n".join(filter(None, options)), 6))
    step = indented("\n".join(draw(st.permutations(list(filter(None, fields))))), 4)
    waiting = indented(draw(st.sampled_from(WAITING)), 2)
    text = f"{SHARED}steps:\n  - {step}\n" + (f"  - command: make\n    {waiting}\n" if waiting else "")
    return text.replace("\n", draw(st.sampled_from(["\n", "\n", "\r\n"])))


@pytest.fixture
def timed(suite):
    for name in "abc":
        suite.add(name, "one")
    suite.project.timings({f"t/test_{name}.py": 5 for name in "abc"})
    return suite.project


@settings(max_examples=60, phases=[Phase.generate])
@given(text=pipelines(), forms=st.lists(st.sampled_from(FORMS), min_size=1, max_size=2), has_times=st.booleans())
def test_any_style_comes_back_byte_for_byte(timed, text, forms, has_times):
    timed.write(PIPELINE, text.encode())
    given_times = ["--timings", "timings.csv"] * has_times
    for count, form in enumerate(forms, 2):
        timed.run("balance", "--step", "tests", "--shards", count, "--no-share", *form, *given_times, "--write")
        assert "shardplan wrote" in timed.read()
        if ["--inline"] not in forms:
            assert max(map(len, timed.read().splitlines())) <= 200
        if "jobs" in form:
            break
    timed.run("balance", "--step", "tests", "--shards", 1, *given_times, "--write")
    assert timed.read() == text


def test_a_key_that_a_follow_up_needed_goes_again(timed):
    text = "steps:\n  - label: Tests\n    commands:\n      - pytest t\n      - ./publish.sh\n"
    timed.write(PIPELINE, text)
    timed.write(SETTINGS, "after: [./publish.sh]")
    timed.run("balance", "--shards", 2, "--write")
    assert timed.step()["key"] == "tests"
    timed.run("balance", "--shards", 1, "--write")
    assert timed.read() == text


def test_what_was_edited_meanwhile_stays(timed):
    timed.write(PIPELINE, "steps:\n  - key: tests\n    artifact_paths: r.xml\n    command: pytest t --junitxml=r.xml\n")
    timed.run("balance", "--shards", 2, "--write")
    timed.write(PIPELINE, timed.read().replace("[r.xml", "[b/*") + "      - pytest u\n")
    timed.run("balance", "--shards", 1, "--write")
    assert timed.step() == {
        "key": "tests",
        "artifact_paths": ["b/*"],
        "command": ["pytest t --junitxml=r.xml", "pytest u"],
    }
    assert "#" not in timed.read()


def sharded_with_a_timeout(project):
    project.pipeline("pytest a", "pytest b", timeout_in_minutes=60)
    project.timings({"pytest a": 10, "pytest b": 10})
    project.run("balance", "--shards", 2, "--timings", "timings.csv", "--write")
    assert "timeout_in_minutes: 20  # unsharded: 60" in project.read()


def test_a_timeout_does_not_come_back_shorter_than_the_tests_now_need(project):
    sharded_with_a_timeout(project)
    project.timings({"pytest a": 40, "pytest b": 40})
    project.run("balance", "--shards", 1, "--timings", "timings.csv", "--write")
    assert project.step()["timeout_in_minutes"] > 81 and "#" not in project.read()


def test_a_timeout_whose_note_a_formatter_took_is_not_taken_for_the_original(project):
    sharded_with_a_timeout(project)
    project.write(PIPELINE, re.sub(r" *# (unsharded|shardplan).*", "", project.read()))
    project.run("balance", "--write")
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["timeout_in_minutes"] == 40


@pytest.mark.parametrize(("by_hand", "back"), [(30, 15), (50, 50)])
def test_with_no_times_a_longer_timeout_stays_only_if_a_person_set_it(project, by_hand, back):
    project.pipeline("pytest a", "pytest b", "pytest c", "pytest d", timeout_in_minutes=15)
    for count in (4, 2):
        project.run("balance", "--shards", count, "--write")
    project.write(PIPELINE, project.read().replace("minutes: 30 ", f"minutes: {by_hand} "))
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["timeout_in_minutes"] == back
