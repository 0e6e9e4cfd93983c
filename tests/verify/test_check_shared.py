"""What `check` finds in a shared step that was edited by hand."""

import json

import pytest

from tests.harness import PIPELINE, commit_all
from tests.pipeline.shared_steps import PLAN, edit, keep_whole, line_with, share

PASSWORD = "hunter2-s3cret"
URL = f"rediss://:{PASSWORD}@127.0.0.1:6380"
GUARD = '  - if [ "$$BUILDKITE_PARALLEL_JOB" = "0" ]; then pytest f; fi\n'


@pytest.fixture
def shared(project):
    docker = {"image": "python", "environment": ["BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT"]}
    project.pipeline(
        "pytest a", "pytest b", "pytest c", "export STATE=set", "pytest d", "pytest e", plugins=[{"docker#v5": docker}]
    )
    keep_whole(project, together=[["pytest a", "pytest b"]])
    share(project)
    return project


def findings(project):
    return project.json("check", status=1)["findings"]


def codes(project):
    return [finding["code"] for finding in findings(project)]


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("if ! ", "if ", "broken-claim", "has no `!`"),
        ('; shardplan_ran "$$?"', "", "broken-claim", "no `shardplan_ran`"),
        ('shardplan_ran "$$?"', "shardplan_ran 0", "broken-claim", "recorded as a pass"),
        ('"$$?"; fi', '"$$?"; fi || true', "unreadable", "no longer as shardplan wrote it"),
        ('"$$?"; fi', '"$$?"; true; fi', "unreadable", "no longer as shardplan wrote it"),
        ('"$$?"; fi', '"$$?"; else pytest f; fi', "unreadable", "no longer as shardplan wrote it"),
        ("pytest d;", "pytest d -x;", "stale-plan", "was made for `pytest d`"),
        ("<runtime.sh>", "", "stale-plan", "no line before it loads"),
        ("<pytest d>", "", "stale-plan", "still holds `pytest d`"),
        ("<pytest d>", "<pytest d>  - pytest f\n", "unguarded-test", "`pytest f`"),
        ("<pytest d>", "<pytest d>" + GUARD, "mixed-guards", "`pytest f`"),
        ("<export><pytest e>", "<pytest e><export>", "moved-test", "a set-up command now stands between"),
        ("<pytest a><pytest b>", "<pytest b><pytest a>", "moved-test", "`pytest a` is kept together with"),
        ("<BUILDKITE_RETRY_COUNT>", "", "dropped-variables", "does not pass in BUILDKITE_RETRY_COUNT,"),
        ("<SHARDPLAN_SHARE>", "", "dropped-variables", "does not pass in SHARDPLAN_SHARE,"),
        ("  parallelism", "  env: {BUILDKITE_STEP_ID: x}\n  parallelism", "pinned-index", "BUILDKITE_STEP_ID"),
    ],
)
def test_each_edit_has_one_finding(shared, old, new, code, words):
    edit(shared, with_lines(shared, old), with_lines(shared, new))
    (finding,) = findings(shared)
    assert finding["code"] == code and words in finding["message"]


def with_lines(project, text):
    """`<words>` stands for the whole line that has them."""
    while "<" in text:
        before, _, rest = text.partition("<")
        words, _, after = rest.partition(">")
        text = before + line_with(project, words) + after
    return text


def test_a_copied_line(shared):
    edit(shared, line_with(shared, "pytest d"), line_with(shared, "pytest d") * 2)
    assert "repeated-test" in codes(shared)


def test_tests_may_change_places_within_their_stretch(shared):
    edit(shared, with_lines(shared, "<pytest e><pytest d>"), with_lines(shared, "<pytest d><pytest e>"))
    shared.run("check")


def test_a_missing_plan_is_said_once(shared):
    (shared.root / PLAN).unlink()
    assert codes(shared) == ["stale-plan"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda command: {"shards": [1 - command["shards"][0]]}, "its plan is for shards"),
        (lambda command: {"takers": [1 - command["shards"][0]]}, "its plan lets shards"),
        (lambda command: {"takers": []}, "not for shards that share work"),
        (lambda command: {"plugin": True}, "with `shardplan_split`"),
        (lambda command: {"order": ["x.py"]}, "each of its units once"),
    ],
)
def test_a_plan_that_disagrees_with_a_line(shared, change, words):
    plan = json.loads(shared.read(PLAN))
    plan["commands"][-1] |= change(plan["commands"][-1])
    shared.write(PLAN, json.dumps(plan))
    (finding,) = findings(shared)
    assert finding["code"] == "stale-plan" and words in finding["message"]


def test_base_says_that_a_step_now_shares(project):
    project.pipeline("pytest a", "pytest b")
    share(project, "--no-share")
    commit_all(project.root)
    share(project)
    assert "shares work" in project.run("report", "--base", "HEAD", "--timings", "timings.csv").output
    commit_all(project.root)
    assert "shares work" not in project.run("report", "--base", "HEAD", "--timings", "timings.csv").output


STEP = "steps:\n  - key: tests\n    {}\n    commands:\n      - {}\n      - pytest a\n      - pytest b\n"
POD = f"plugins: [kubernetes: {{podSpecPatch: {{containers: [env: [{{name: SHARDPLAN_SHARE, value: '{URL}'}}]]}}}}]"
DOCKER = f"plugins: [docker#v5: {{propagate-environment: true, environment: ['SHARDPLAN_SHARE={URL}']}}]"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"env:\n  SHARDPLAN_SHARE: {URL}\n" + STEP.format("", "true"), 2),
        (f"url: &url >-\n  {URL}\n" + STEP.format("env: {SHARDPLAN_SHARE: *url}", "true"), 1),
        (STEP.format(f"env: {{SHARDPLAN_SHARE: '{URL}'}}", "true"), 3),
        (STEP.format(POD, "true"), 3),
        (STEP.format(DOCKER, "true"), 3),
        (STEP.format("", f'export SHARDPLAN_SHARE="{URL}"'), 5),
    ],
    ids=["pipeline", "anchor", "step", "pod", "docker", "command"],
)
def test_a_password_is_found_and_never_shown(project, text, line):
    project.write(PIPELINE, text)
    plan = ["balance", "--share", "--shards", 2]
    shown = [project.run(*plan, "--diff", *form).output for form in ([], ["--json"], ["--format", "markdown"])]
    assert [(finding["code"], finding["line"]) for finding in findings(project)] == [("exposed-password", line)]
    shown.append(project.run(*plan, "--write").output)
    shown += [project.run("check", status=1).output, project.read(PLAN)]
    for how in (["--shard", 0], ["--shard", 0, "--json"], ["--all", "--at-once", 1, "--devices", 0]):
        shown.append(project.run("run", "--step", "tests", "--dry-run", *how, status=None).output)
    assert "shardplan_skips" in shown[0] and PASSWORD not in "".join(shown)


@pytest.mark.parametrize(
    "command",
    [
        "export SHARDPLAN_SHARE=redis://:$$SECRET@127.0.0.1",
        "export SHARDPLAN_SHARE=redis://127.0.0.1",
        f"export OWN={URL}",
    ],
)
def test_what_is_no_password_of_the_store(project, command):
    project.write(PIPELINE, STEP.format("", command))
    project.run("check")
    assert command in project.run("balance", "--share", "--shards", 2, "--diff").output
