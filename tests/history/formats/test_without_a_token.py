"""vLLM's timings, saved builds and job tables. All times here are made up."""

import json

import pytest
import yaml

from tests.harness import PIPELINE
from tests.rest_api import api_job

LONG = "pytest -v -s --durations=10 --timeout=3000 -m 'not slow_test and not distributed' --tb=short"
HEADER = "pipeline,build,job,queue,state,wall_seconds,queue_wait_seconds\n"


def reply(*files, **fields):
    return json.dumps({"setupMs": 60_000, "files": list(files), **fields})


def timed(command, file, seconds, **tests):
    preview = command[:80].replace("'", "").replace('"', "").replace("$", "")
    listed = [{"nodeid": f"{file}::{name}", "observedMs": value * 1000} for name, value in tests.items()]
    return {"command": preview, "file": file, "observedMs": seconds * 1000, "tests": listed}


def lanes(project):
    return {(step["key"], step["queue"]): step for step in project.json("history")["steps"]}


def test_commands_with_one_preview_are_told_apart_by_their_files(project):
    first, second = f"{LONG} a", f"{LONG} b"
    project.pipeline(first, second, device="h100")
    text = reply(timed(first, "tests/a/test_x.py", 600), timed(second, "tests/b/test_x.py", 700))
    plan = project.plan("--budget", "20m", "--timings", project.write("reply.json", text))
    assert sorted((shard["units"], shard["test_s"]) for shard in plan["shards"]) == [([first], 600), ([second], 700)]


def test_a_file_that_two_such_commands_run_counts_for_both_with_a_warning(project):
    project.pipeline(f"{LONG} a -k x", f"{LONG} a -k y")
    text = reply(timed(LONG, "a/test_x.py", 600))
    result = project.run("balance", "--budget", "1h", "--timings", project.write("reply.json", text), "--json")
    assert "commands that start alike run 1 file" in result.stderr
    assert json.loads(result.stdout)["steps"][0]["shards"][0]["test_s"] == 1200


def test_times_from_builds_that_we_sharded_find_their_commands(project):
    project.pipeline("pytest a", "pytest b")
    guarded = 'if [ "$BUILDKITE_PARALLEL_JOB" = "{}" ]; then pytest a; fi'
    files = [timed(guarded.format(shard), "a/test_x.py", seconds) for shard, seconds in enumerate([600, 500])]
    text = reply(*files, timed("( shardplan_split 382e20e8 0,1", "b/test_x.py", 30), stepKey="tests")
    plan = project.plan("--budget", "1h", "--timings", project.write("reply.json", text))
    assert plan["shards"][0]["test_s"] == 630 and "borrowed" not in " ".join(plan["notes"])


def test_a_long_file_is_cut_by_its_tests_times(project):
    project.split_within()
    project.pipeline("pytest -v t")
    text = reply(timed("pytest -v t", "t/test_x.py", 1400, test_a=700, test_b=700), stepKey="tests")
    project.write("replies/tests.json", text)
    plan = project.plan("--budget", "20m", "--timings", "replies")
    assert [shard["units"] for shard in plan["shards"]] == [["t/test_x.py::test_a"], ["t/test_x.py::test_b"]]


def test_replies_never_add_up_to_many_builds(project):
    project.pipeline("pytest t")
    for day in range(8):
        text = reply(timed("pytest t", "t/test_x.py", 900 + day), buildNumber=day, stepKey="tests")
        project.run("import", project.write("reply.json", text), "--build", day)
    lane = lanes(project)["tests", None]
    assert (len(lane["builds"]), lane["setup_s"], project.samples()["t/test_x.py"]) == (1, [60], [907])
    assert "thin: 1 build" in project.run("balance", "--budget", "1h").stdout
    assert "medians count as one build" in " ".join(project.plan("--budget", "1h")["notes"])


def test_a_reply_of_no_known_step_lends_no_set_up_to_others(project):
    said = project.run("import", project.write("reply.json", reply(timed("pytest t", "t/test_x.py", 9)))).stderr
    assert "pass --step" in said and lanes(project)["", None]["setup_s"] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (reply({"file": "a.py", "observedMs": -1}), "files.0.observedMs: -1 is not a time"),
        (reply({"file": "a.py", "observedMs": True}), "True is not a time"),
        (reply({"file": "a.py", "observedMs": 1, "tests": [7]}), "is not vLLM's timings (files.0.tests.0: "),
        (reply(None), "is not vLLM's timings (files.0: "),
        ('{"number": "x", "jobs": []}', "is not a build"),
        (HEADER + "ci,1,A,q,passed,soon,\n", "bad:2: 'soon' is not a time"),
        (HEADER + "ci,1,,q,passed,5,\n", "bad:2: the row names no job"),
        ("build,unit,seconds\n" + "1,A @q,5\n" * 20 + "1,test_a.py,5\n", "bad:22: the rows above name jobs"),
    ],
)
def test_bad_input_names_its_place(project, text, said):
    assert said in project.error("import", project.write("bad", text))


def test_a_saved_build_gives_walls_and_fetch_still_reads_its_logs(project, api):
    job = api_job("job-1", "pytest t", 300, step_key="tests")
    text = json.dumps([{"number": 7, "jobs": [job, {"type": "waiter"}]}])
    assert "the walls of 1 job" in project.run("import", project.write("builds.json", text)).stdout
    assert [lane["wall_s"] for lane in lanes(project).values()] == [[300]]
    assert "(wall, per job)" in project.run("history").stdout
    api.add_build(7)
    api.builds[0]["jobs"].append(job)
    assert project.json("fetch", *api.options)["new_jobs"] == 1
    assert [lane["wall_s"] for lane in lanes(project).values()] == [[300]]


def test_a_table_is_sorted_into_steps_shards_and_lanes(project):
    steps = [{"label": "LoRA %N", "key": "adapters"}, {"label": "Models 1"}, {"label": "Models 2"}]
    project.write(PIPELINE, yaml.safe_dump({"steps": [step | {"command": "pytest t"} for step in steps]}))
    rows = """\
ci,1,LoRA 1,gpu,passed,100,5
ci,1,LoRA 2,gpu,soft_fail,7,
ci,1,LoRA 2,gpu,passed,200,6
ci,1,AMD: LoRA 1 (mi300_1),amd,passed,300,
ci,2,LoRA 1,,passed,999,
ci,1,Models 1,gpu,passed,10,
ci,1,Models 2,gpu,passed,20,
ci,1,Python 3,gpu,passed,30,
"""
    assert "left out 1 of its jobs" in project.run("import", project.write("jobs.csv", HEADER + rows)).stderr
    assert {lane: known["wall_s"] for lane, known in lanes(project).items()} == {
        ("adapters", "gpu"): [100, 200],
        ("amd-adapters", "amd"): [300],
        ("models-1", "gpu"): [10],
        ("models-2", "gpu"): [20],
        ("python-3", "gpu"): [30],
    }
    assert lanes(project)["adapters", "gpu"]["wait_s"] == [5, 6]
    assert project.json("import", "jobs.csv")["new_jobs"] == 0


def test_a_table_as_a_spreadsheet_saves_it(project):
    rows = "Build;Job;Wall seconds\n62\u00a0613;LoRA\u00a01;1,5\n62613;LoRA 2;2\nTotal;;3,5\n"
    project.run("import", project.write("jobs.csv", rows))
    assert [(lane["key"], lane["builds"], lane["wall_s"]) for lane in lanes(project).values()] == [
        ("lora", ["62613"], [1.5, 2])
    ]


def test_units_that_are_jobs_give_walls_and_commands_do_not(project):
    project.run("import", project.write("jobs.csv", "build,unit,seconds\n1,LoRA TP @gpu,60\n1,Docs @,5\n"))
    assert {lane: known["wall_s"] for lane, known in lanes(project).items()} == {
        ("lora-tp", "gpu"): [60],
        ("docs", None): [5],
    }
    tests = project.write("tests.csv", "build,unit,seconds\n1,pytest @arguments,60\n")
    assert project.samples("--timings", tests) == {"pytest @arguments": [60]}


def test_the_real_build_and_tables(project, shared_data):
    for name, wall_s in [("api/vllm_build_65099.json", 2448.797), ("histories/vllm_ci_job_wall.csv", 2322)]:
        steps = project.json("history", "--timings", shared_data / name, "--step", "lora-tp-distributed")["steps"]
        assert [(step["queue"], step["wall_s"][-1]) for step in steps] == [("gpu_4_queue", wall_s)]
