"""Every test has one owner, whatever its id and wherever the checkout is."""

from hypothesis import given
from hypothesis import strategies as st

from shardplan.runtime.ownership import Owners

ODD_IDS = ["a", "a b", "a::b", "a]", "[a", "a[0]", "é", "a-b", "ab", "a/b.py"]
NAMES = st.builds(
    "{}::{}".format,
    st.sampled_from(["a.py", "t/a.py", "u/t/a.py", "é b.py"]),
    st.builds(
        "{}{}".format,
        st.sampled_from(["t", "tt", "C::t", "C::D::t"]),
        st.sampled_from(["", *(f"[{case}]" for case in ODD_IDS)]),
    ),
)


@given(st.dictionaries(NAMES | st.sampled_from(["a.py", "t/a.py", "t/a.py::C"]), st.integers(0, 3)), NAMES)
def test_every_id_has_an_owner_that_imports_its_file_from_any_checkout(units, name):
    owners = Owners([0, 1, 2, 3], units)
    file, _, inside = name.partition("::")
    owner = owners.of_test(f"/agent-1/{file}", inside)
    assert owner == Owners([3, 2, 1, 0], dict(reversed(units.items()))).of_test(f"/b/2/{file}", inside)
    assert owner in owners.parts_of(f"/agent-1/{file}").values() and owner == units.get(name, owner)


def test_cases_that_the_plan_does_not_know_stay_with_their_function():
    """A case's id may be random. If shards went by it, each would find another owner, and the case could be lost."""
    plan = Owners([0, 1, 2], {"a.py::test_a": 0, "a.py::test_b[1]": 1, "a.py::test_b[2]": 2})
    owners_of_functions = set()
    for function in ("test_b", *(f"test_new_{number}" for number in range(20))):
        owners = {plan.of_test("a.py", f"{function}[case-{number}]") for number in range(20)}
        assert len(owners) == 1
        owners_of_functions |= owners
    assert owners_of_functions == {0, 1, 2}
