"""With no history, a large file is dealt out to all shards, and the other files stay whole."""

from collections import Counter

import pytest

from tests.harness import SETTINGS

LARGE = "tests/test_large.py"
COMPUTED = "import pytest\n" + "@pytest.mark.parametrize('a', found())\ndef test_{}(a): pass\n" * 4


def functions(count):
    return "".join(f"def test_{number}(): pass\n" for number in range(count))


@pytest.fixture
def suite(project):
    """A shard's share is 110 tests, of which the large file has 40."""
    project.pipeline("pytest tests")
    project.write(LARGE, functions(40))
    for number in range(40):
        project.write(f"tests/test_{number}.py", functions(10))
    return project


def parts_by_shard(plan):
    return [Counter(unit.partition("::")[0] for unit in shard["units"] if "::" in unit) for shard in plan["shards"]]


def test_each_shard_gets_an_even_hand_of_a_large_file(suite):
    plan = suite.plan("--shards", 4, "--write")
    assert parts_by_shard(plan) == [{LARGE: 10}] * 4
    assert [len(shard["units"]) for shard in plan["shards"]] == [20] * 4
    assert any(LARGE in note and "never_split" in note for note in plan["notes"])
    assert [shard["units"] for shard in suite.plan("--shards", 4)["shards"]] == [s["units"] for s in plan["shards"]]


def test_computed_cases_make_a_short_file_large(suite):
    suite.write(LARGE, COMPUTED.format(*"abcd"))
    assert parts_by_shard(suite.plan("--shards", 4)) == [{LARGE: 1}] * 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (LARGE, "import pytest\n@pytest.fixture(scope='module')\ndef server(): pass\n" + functions(40)),
        ("tests/conftest.py", "import pytest\n@pytest.fixture(scope='module')\ndef server(): pass\n"),
        (LARGE, "import pytest\npytestmark = pytest.mark.order(1)\n" + functions(40)),
        (LARGE, functions(25)),
        (SETTINGS, "never_split: [test_large.py]"),
    ],
    ids=["its fixture", "a conftest's fixture", "tied tests", "not large", "a setting"],
)
def test_a_file_stays_whole_where_dealing_may_cost_more(suite, name, text):
    suite.write(name, text)
    assert parts_by_shard(suite.plan("--shards", 4)) == [{}] * 4


def test_a_small_suite_is_split_by_file(suite):
    assert parts_by_shard(suite.plan("--shards", 5)) == [{}] * 5


def test_the_users_rules_outrank_dealing(suite):
    suite.write(SETTINGS, "steps: {tests: {alone: [test_0.py]}}")
    assert ["tests/test_0.py"] in [shard["units"] for shard in suite.plan("--shards", 4)["shards"]]


def test_a_shard_that_a_whole_command_fills_is_dealt_less(project):
    project.pipeline("pytest tests", "pytest other")
    project.write(LARGE, functions(300))
    project.write("tests/test_small.py", functions(10))
    project.write("other/test_whole.py", functions(140))
    hands = [parts[LARGE] for parts in parts_by_shard(project.plan("--shards", 3))]
    assert sorted(hands) == [10, 140, 150]
