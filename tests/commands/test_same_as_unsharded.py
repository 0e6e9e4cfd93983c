"""A sharded build runs what the unsharded one ran, and has its colour. benchmarks/same_as_unsharded.py tries more."""

from collections import Counter

import pytest

from tests.commands.builds import REFUSED, SAME, outcome
from tests.commands.random_steps import KINDS, PIECES, case_of, random_case

RANDOM_STEPS = 30


def outcome_of_piece(name):
    case = case_of(name)
    if name in KINDS["pytest"]:
        case.shards = 2
        return outcome(case, [""])
    return outcome(case, ["", case.tests[1]])


@pytest.mark.parametrize("name", PIECES)
def test_each_piece(name):
    allowed = [SAME] if PIECES[name].get("ordinary") else [SAME, REFUSED]
    assert outcome_of_piece(name) in allowed


def test_random_steps():
    found = Counter()
    for seed in range(RANDOM_STEPS):
        case = random_case(seed, pytest_share=0)
        result = outcome(case, ["", case.tests[seed % len(case.tests)]])
        assert result in (SAME, REFUSED), f"seed {seed}:\n{case.pipeline()}"
        found[result] += 1
    assert found[SAME] >= RANDOM_STEPS * 0.6, "too few steps were sharded for the comparison to mean much"


@pytest.mark.parametrize(
    ("rule", "piece", "fault"),
    [
        ("hooks.unsafe_hooks", "hook that publishes", "added ['publish ']"),
        ("order.state_left_by_tests", "counter", "a red build turned green"),
        ("order.tests_that_prepare", "branch by an and-list", "a green build lost"),
        ("order.files_left_by_tests", "output that is removed", "a green build turned red"),
    ],
)
def test_the_comparison_notices_a_rule_that_is_switched_off(monkeypatch, rule, piece, fault):
    monkeypatch.setattr(f"shardplan.commands.{rule}", lambda step: ())
    assert fault in outcome_of_piece(piece)


@pytest.mark.parametrize(
    ("body", "is_refused"),
    [
        ("if not session.testsfailed: ship()", True),
        ("if exitstatus == pytest.ExitCode.OK: ship()", True),
        ("if exitstatus != 0: return\n    ship()", True),
        ("if exitstatus != 0: dump_logs()", False),
        ("if exitstatus == 5: session.exitstatus = 0", False),
        ("if exitstatus == 0: print('fine')", False),
    ],
)
def test_a_conftest_may_not_act_on_success_even_in_a_command_that_stays_whole(project, body, is_refused):
    project.write("b/conftest.py", f"def pytest_sessionfinish(session, exitstatus):\n    {body}\n")
    project.pipeline("pytest a", "pytest b")
    assert ("b/conftest.py acts" in (project.plan("--shards", 2)["reason"] or "")) is is_refused
