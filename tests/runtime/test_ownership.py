from shardplan.runtime.ownership import HASHED_PART, Owners


def owners_of(parts):
    return Owners([0, 1, 2, 3], {f"a.py::{part}".removesuffix("::"): shard for part, shard in parts.items()})


def test_new_cases_of_a_function_stay_together_since_their_ids_may_be_random():
    owners = owners_of({"test_f[a]": 0, "test_f[b]": 1, "test_g": 2})
    assert len({owners.of_test("a.py", f"test_f[{case}]") for case in range(50)}) == 1
    assert {owners.of_test("a.py", f"test_{function}[x]") for function in range(50)} == {0, 1, 2}


def test_the_narrowest_planned_scope_wins():
    owners = owners_of({"": 0, "TestA": 1, "TestA::test_f": 2, "TestA::test_f[a::b]": 3})
    tests = ["test_f", "TestA::test_g[1]", "TestA::test_f[1]", "TestA::test_f[a::b]"]
    assert [owners.of_test("a.py", test) for test in tests] == [0, 1, 2, 3]


def test_unseen_files_follow_the_parts_that_the_plan_gives_each_shard():
    owners = Owners([0, 2], {f"{HASHED_PART} {number} of 4": shard for number, shard in enumerate([0, 2, 2, 2])})
    chosen = [owners.of_test(f"test_{number}.py", "test_x") for number in range(1000)]
    assert 200 < chosen.count(0) < 300 and chosen.count(0) + chosen.count(2) == 1000
