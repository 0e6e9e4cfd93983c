"""Cases that a plan parts still run once where their ids differ between agents."""

import pytest

from shardplan.runtime.ownership import digested
from tests.runtime.step import passed, ran

# Each gives `test_each` four cases, whose value ends in its number. The ids hold AGENT, or the checkout's path.
MAKERS = {
    "a path": """
        import helper
        @pytest.mark.parametrize("value", helper.PATHS)
        def test_each(value): ran(value[-1])
        """,
    "a variable": """
        from os import environ as variables
        VALUES = []
        for number in range(4):
            VALUES.append(variables["AGENT"] + f"-n.{number}")
        @pytest.mark.parametrize("value", VALUES)
        def test_each(value): ran(value[-1])
        """,
    "a fixture": """
        def values(): return [os.getenv("AGENT") + f"-n.{number}" for number in range(4)]
        @pytest.fixture(params=values())
        def value(request): return request.param
        def test_each(value): ran(value[-1])
        """,
    "a set": """
        @pytest.mark.parametrize("value", [f"{place}{value}" for place, value in enumerate({"0", "1", "2", "3"})])
        def test_each(value): ran(value[-1])
        """,
    "a hook": """
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("value", [os.getenv("AGENT") + f"-n.{number}" for number in range(4)])
        def test_each(value): ran(value[-1])
        """,
    "the file's mark": """
        pytestmark = pytest.mark.parametrize("value", "0123", ids=lambda value: os.getenv("AGENT") + f"-n.{value}")
        def test_each(value): ran(value)
        """,
}


def test_cases_with_ids_of_one_agent_stay_together(step):
    step.write("tests/helper.py", "PATHS = [f'{__file__}-n.{number}' for number in range(4)]")
    folders = [step.folder / f"agent{number}" / "work" for number in (1, 2)]
    files = [f"tests/test_{at}.py" for at in range(len(MAKERS))]
    for at, (maker, text) in enumerate(MAKERS.items()):
        step.tests(at, text)
        on_the_first_agent = f"{folders[0]}/tests/helper.py" if maker == "a path" else "first"
        step.entry["units"] |= {f"{files[at]}::test_each[{on_the_first_agent}-n.{n}]": n % 2 for n in range(4)}
    command = f"pytest {' '.join(files)}"
    jobs = passed([step.shard(0, command, AGENT="first"), step.shard(1, command, AGENT="second")])
    assert [job.folder for job in jobs] == folders
    assert ran(jobs) == sorted("0123" * len(MAKERS))
    assert sorted(names for job in jobs for names in job.manifests[0]["ties"]) == [[file] for file in files]


@pytest.mark.parametrize("planned_as", ["ids", "digests"])
def test_cases_with_steady_ids_are_parted(step, planned_as):
    step.tests("a", """
        import itertools
        NAMES = [first + second for first, second in itertools.product("ab", "xy")]
        @pytest.mark.skipif(os.name == "nt", reason="")
        @pytest.mark.parametrize("name", NAMES)
        def test_each(name): ran(name)
        """)  # fmt: skip
    spell = digested if planned_as == "digests" else str
    owners = {"ax": 0, "ay": 1, "bx": 1, "by": 0}
    step.entry["units"] = {spell(f"tests/test_a.py::test_each[{name}]"): shard for name, shard in owners.items()}
    jobs = passed(step.build("pytest tests/test_a.py"))
    assert [job.ran for job in jobs] == [["ax", "by"], ["ay", "bx"]]
    assert jobs[0].manifests[0]["ties"] == []
