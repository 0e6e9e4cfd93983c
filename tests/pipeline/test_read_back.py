import pytest

from tests.harness import ran

I = "$$BUILDKITE_PARALLEL_JOB"  # noqa: E741

HAND_WRITTEN = {
    "or": [f'test "{I}" != "1" || pytest a', f'[ "{I}" -ne 0 ] || pytest b', f'test "{I}" != 1 || pytest c'],
    "and": [f'[ "{I}" = 1 ] && pytest a', f'[[ {I} == "0" ]] && pytest b', f"test {I} -eq 1 && pytest c"],
    "braces": [f'if [ "$${{{I[2:]}:-0}}" = {n} ]; then pytest {t}; fi' for n, t in ((1, "a"), (0, "b"), (1, "c"))],
    "if-else": [f'if [ "{I}" = 1 ]; then pytest a; else pytest b; fi', f'if [ "{I}" != 0 ]; then\n  pytest c\nfi'],
    "case": [
        f'case "{I}" in\n 1) pytest a ;;\n 0) pytest b ;;\n *) echo no; exit 1 ;;\nesac',
        f"case {I} in 1) pytest c;; esac",
    ],
}


@pytest.mark.parametrize("guards", HAND_WRITTEN.values(), ids=HAND_WRITTEN)
def test_hand_written_guards_give_their_commands_and_assignment(project, guards):
    validator = f'case "{I}" in 0|1) ;; *) echo "bad index"; exit 1;; esac'
    project.pipeline(validator, "export A=1", *guards, parallelism=2)
    plan = project.plan("--shards", 2, "--write")
    assert [shard["units"] for shard in plan["shards"]] == [["pytest b"], ["pytest a", "pytest c"]]
    assert [job.ran for job in project.build(project.step())] == [["b"], ["a", "c"]]
    project.run("balance", "--shards", 1, "--write")
    assert project.step() == {
        "label": "Tests",
        "key": "tests",
        "commands": ["export A=1", "pytest a", "pytest b", "pytest c"],
    }


def test_a_leaking_guard_is_mended(project):
    project.pipeline(f'test "{I}" != 0 || pytest a && pytest b', f'test "{I}" != 1 || pytest c', parallelism=2)
    assert ran(project.build(project.step())) == ["a", "b", "b", "c"]
    project.run("balance", "--shards", 2, "--write")
    assert ran(project.build(project.step())) == ["a", "b", "c"]


def test_a_case_arm_with_several_tests_gives_each(project):
    project.pipeline(f'case "{I}" in 0) pytest a; pytest b;; 1) pytest c;; esac', parallelism=2)
    project.run("balance", "--shards", 3, "--write")
    assert sorted(job.ran for job in project.build(project.step())) == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize("ending", ["./a.sh\n", "./a.sh \n    ./b.sh\n", "./a.sh\n\n    ./b.sh\n\n", "./a.sh # why\n"])
def test_the_last_lines_of_a_script_move_to_the_follow_up_and_back(project, ending):
    project.write(".buildkite/shardplan.yml", "after: [./*.sh]")
    script = f"    pytest a\n    pytest b\n    {ending}"
    project.write(".buildkite/pipeline.yml", f"steps:\n- key: tests\n  command: |\n{script}  priority: 1\n")
    project.run("balance", "--shards", 2, "--write")
    assert project.step()["priority"] == 1 and ".sh" not in project.step()["command"]
    assert "./a.sh" in project.step(1)["commands"][-ending.count(".sh")]
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["command"].count(".sh") == ending.count(".sh")
