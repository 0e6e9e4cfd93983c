"""Which shard runs which test, by the rules in docs/internals/runtime.md."""

import pytest

from shardplan.runtime.case_ids import has_positional_ids
from shardplan.runtime.ownership import HASHED_PART, Owners

SHARDS = [0, 1, 2, 3, 4]


@pytest.mark.parametrize("path", ["t/test_a.py", "repo/t/test_a.py", "/work/repo/t/test_a.py"])
@pytest.mark.parametrize("planned", ["t/test_a.py", "../../t/test_a.py", "/t/test_a.py"])
def test_a_planned_file_is_known_from_any_folder(planned, path):
    for shard in SHARDS:
        assert Owners(SHARDS, {planned: shard}).of_test(path, "test_x") == shard


def test_files_of_one_name_are_told_apart_by_their_folders():
    owners = Owners(SHARDS, {"test_a.py": 0, "unit/test_a.py": 1, "e2e/unit/test_a.py": 2})
    paths = ["repo/test_a.py", "repo/unit/test_a.py", "repo/e2e/unit/test_a.py"]
    assert [owners.parts_of(path) for path in paths] == [{"": 0}, {"": 1}, {"": 2}]


@pytest.mark.parametrize(
    ("test", "shard"),
    [
        ("test_f", 0),
        ("Outer::test_g[1]", 1),
        ("Outer::Inner::test_g", 2),
        ("Outer::Inner::test_f[new[1]]", 3),
        ("Outer::Inner::test_f[a::b]", 4),
    ],
)
def test_a_test_goes_with_the_narrowest_unit_that_holds_it(test, shard):
    scopes = ["", "::Outer", "::Outer::Inner", "::Outer::Inner::test_f", "::Outer::Inner::test_f[a::b]"]
    units = {f"test_a.py{scope}": at for at, scope in enumerate(scopes)}
    assert Owners(SHARDS, units).of_test("test_a.py", test) == shard


def test_a_new_file_has_the_same_owner_in_every_job_and_release():
    """Jobs of one build may differ in their folders and their versions of shardplan, so the hash is fixed."""
    owners = Owners([4, 3, 2, 1, 0], {"t/test_known.py": 0})
    for folder in ("", "t/", "/work/repo/t/"):
        assert [owners.of_test(f"{folder}test_{name}.py", "test_x") for name in "abcdef"] == [1, 2, 3, 3, 0, 4]


def test_new_files_go_only_to_the_shards_that_the_plan_sets_aside_for_them():
    owners = Owners(SHARDS, {"test_known.py": 0, f"{HASHED_PART}1": 3, f"{HASHED_PART}2": 1})
    assert {owners.of_test(f"test_{number}.py", "test_x") for number in range(20)} == {1, 3}


def test_a_new_file_is_not_cut():
    assert Owners([3], {}).parts_of("test_new.py") == {"": 3}


def test_a_new_function_stays_on_the_shards_of_its_file_with_all_of_its_cases():
    owners = Owners(SHARDS, {"test_a.py::test_one": 4, "test_a.py::test_two": 1})
    for case in ("", "[1]", "[0x7f3a]", "[a[0]]"):
        assert [owners.of_test("test_a.py", f"test_{name}{case}") for name in "abcdef"] == [1, 4, 1, 1, 1, 4]


def test_a_file_whose_name_is_not_utf_8_has_an_owner():
    assert Owners(SHARDS, {}).of_test("test_\udce9.py", "test_x") in SHARDS


@pytest.mark.parametrize(
    ("cases", "are_positional"),
    [
        (["f[arg0]", "f[arg1]"], True),
        (["f[cpu-config0-fp16]", "f[cpu-config1-fp16]"], True),
        (["f[arg0-x[a]]", "f[arg1-x[a]]"], True),
        (["f[arg0]"], False),
        (["f[arg1]", "f[arg2]"], False),
        (["f[0]", "f[1]"], False),
        (["f[size10]", "f[size11]"], False),
        (["f[v1.0]", "f[v1.1]"], False),
        (["test_0", "test_1"], False),
    ],
)
def test_ids_that_name_a_place_in_a_list(cases, are_positional):
    assert has_positional_ids(cases) is are_positional
