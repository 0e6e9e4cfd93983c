from shardplan.runtime.ownership import HASHED_PART, Owners, digested_case


def test_new_cases_of_a_function_stay_together_since_their_ids_may_be_random():
    parts = {"test_f[a]": 0, "test_f[b]": 1, "test_g": 2}
    assert len({Owners.within(parts, f"test_f[{case}]") for case in range(50)}) == 1
    assert {Owners.within(parts, f"test_{function}[x]") for function in range(50)} == {0, 1, 2}


def test_the_narrowest_planned_scope_wins():
    parts = {"": 0, "TestA": 1, "TestA::test_f": 2, digested_case("TestA::test_f[a::b]"): 3}
    tests = ["test_f", "TestA::test_g[1]", "TestA::test_f[1]", "TestA::test_f[a::b]"]
    assert [Owners.within(parts, test) for test in tests] == [0, 1, 2, 3]


def test_unseen_files_follow_the_parts_that_the_plan_gives_each_shard():
    owners = Owners([0, 2], {f"{HASHED_PART} {number} of 4": shard for number, shard in enumerate([0, 2, 2, 2])})
    chosen = [owners.of_test(f"test_{number}.py", "test_x") for number in range(1000)]
    assert 200 < chosen.count(0) < 300 and chosen.count(0) + chosen.count(2) == 1000
