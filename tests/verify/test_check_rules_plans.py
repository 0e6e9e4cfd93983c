"""`check` on frozen plans and follow-up jobs that no longer fit their step."""

import json

import pytest

from shardplan.model import command_id
from shardplan.pipeline.joining import runtime_files
from tests.verify.checks import OURS, A, B, check, lines_of, on, on_both, verdict
from tests.verify.lines import FOLLOW_UP_MARKER, with_split

LOADER = "SHARDPLAN_PLAN=plans/tests.json && . plans/runtime.sh"
FILES = [f"t/test_{number}.py" for number in range(10)]


def cut(project, text="pytest t", *, files=FILES, count=2, shards=(0, 1), units=None):
    """Checks in a plan for FILES and a checkout that has `files`, and returns the command that the plan cuts."""
    units = units or {f"{file}::test_x": at % 2 for at, file in enumerate(FILES)}
    planned = {"id": command_id(text, 1), "command": text, "shards": shards, "units": units}
    project.write("plans/tests.json", json.dumps({"format": 4, "step": "tests", "count": count, "commands": [planned]}))
    for name, code in runtime_files([]).items():
        project.write(f"plans/{name}", code.encode())
    for file in files:
        project.write(file, "def test_x(): pass")
    return f"( {with_split(text, shards)} )"


def assert_stale(command, *others):
    assert check(OURS, LOADER, command, *others) == [("stale-plan", command)]


def test_a_plan_that_fits_needs_no_guard_if_all_shards_share_it(project):
    command = cut(project)
    assert check(OURS, LOADER, on_both(command)) == []
    assert check(OURS, LOADER, command.strip("( )")) == []


def test_a_plan_that_is_missing(project):
    command = on_both(cut(project))
    (project.root / "plans/tests.json").unlink()
    assert_stale(command)


def test_a_plan_for_another_count(project):
    assert_stale(on_both(cut(project, count=3)))


def test_a_guard_that_leaves_out_one_of_the_plans_shards(project):
    assert_stale(on(0, cut(project)), B)


def test_a_line_that_names_other_shards_than_its_plan(project):
    assert_stale(on_both(cut(project).replace(" 0,1 ", " 0 ")))


def test_a_plan_that_gives_a_test_to_a_shard_that_does_not_run_the_command(project):
    assert_stale(on_both(cut(project, units=dict.fromkeys(FILES, 2))))


def test_a_command_that_was_edited_after_its_plan_was_made(project):
    assert_stale(on_both(cut(project).replace("pytest t", "pytest t -x")))


@pytest.mark.parametrize(
    ("files", "is_stale"),
    [
        (FILES[1:], False),
        ([*FILES, "t/test_new.py"], False),
        (FILES[2:], True),
        ([*FILES, "t/test_new.py", "t/test_newer.py"], True),
        ([*FILES[1:], "t/test_new.py"], True),
        (["t/test_new.py"], False),
        ([], False),
    ],
    ids=["one went", "one came", "two went", "two came", "one of each", "recorded elsewhere", "no checkout"],
)
def test_a_plan_is_stale_once_over_a_tenth_of_its_files_came_or_went(project, files, is_stale):
    command = on_both(cut(project, files=files))
    assert check(OURS, LOADER, command) == ([("stale-plan", command)] if is_stale else [])


def test_files_are_not_counted_where_the_command_does_not_show_what_it_runs(project):
    project.write("run.sh", "pytest t")
    command = on_both(cut(project, "bash run.sh", files=FILES[5:]))
    assert "stale-plan" not in dict(check(OURS, LOADER, command))


def test_files_are_not_counted_in_a_checkout_that_lacks_one_of_the_commands_folders(project):
    units = {"t/test_0.py": 0, "generated/test_1.py": 1}
    assert check(OURS, LOADER, on_both(cut(project, "pytest t generated", files=FILES[:1], units=units))) == []


def test_a_report_that_the_shards_of_a_cut_command_would_overwrite_is_unsafe(project):
    command = on_both(cut(project, "pytest t > tests.log"))
    assert check(OURS, LOADER, command, artifact_paths="tests.log") == [("unsafe", command)]
    assert check(OURS, on(0, "pytest t > tests.log"), B, artifact_paths="tests.log") == []


STALE = [("stale-follow-up", "key")]


@pytest.mark.parametrize(
    ("copied", "fields", "expected"),
    [("export X=1", {}, []), ("export X=0", {}, STALE), ("export X=1", {"branches": "main"}, STALE)],
)
def test_a_follow_up_job_must_have_the_steps_set_up_and_fields(project, copied, fields, expected):
    follow_up = lines_of(
        [copied, FOLLOW_UP_MARKER, "./publish.sh"], key="tests-after", parallelism=1, depends_on="tests"
    )
    lines = [*lines_of([OURS, "export X=1", A, B], **fields), *follow_up]
    assert verdict(lines, {"after": ["./publish.sh"]}) == expected
