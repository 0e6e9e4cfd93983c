"""A whole shared build, on the real agent and a real Redis."""

import json
from collections import Counter
from urllib.parse import quote

from tests.cli.plugin.test_whole_build import planner

STEPS = """
    steps:
      - key: tests
        commands:
          - set -x
          - pytest -v u/test_a.py
          - pytest -v u/test_b.py
          - export STATE=set
          - pytest -v t
    """
# Each of these two waits for the other. So they pass only on two shards that run side by side.
MEETS_THE_OTHER = """
    import os, pathlib, time
    def test_it():
        for _ in range(1200):
            if pathlib.Path(os.environ["RAN"]).read_text().count("test_it") >= 2:
                return
            time.sleep(0.05)
        raise TimeoutError
    """
FLAKY = "t/test_d.py::test_one"


def test_shards_share_a_build_and_a_retry_runs_what_its_shard_held(suite, new_build, redis, api, tmp_path):
    project = suite.project
    project.write("tests.yml", STEPS)
    for name in "abc":
        suite.add(name, "one")
    project.write("t/test_d.py", "import os\ndef test_one(): assert os.environ['BUILDKITE_RETRY_COUNT'] == '1'\n")
    for name in "ab":
        project.write(f"u/test_{name}.py", MEETS_THE_OTHER)
    seconds = {f"t/test_{name}.py::test_one": 60 for name in "abcd"} | {
        f"u/test_{name}.py::test_it": 600 for name in "ab"
    }
    project.run("import", project.write("made-up.json", json.dumps(seconds)))
    project.write(".buildkite/shardplan.yml", "steps: {tests: {apart: [[t/test_a.py, t/test_b.py]]}}")

    log = tmp_path / "ran.log"
    build = new_build(api, SHARDPLAN_SHARE=redis.url, RAN=log, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert build.run(planner(share=True, budget="18m", **{"api-url": api.url})).status == 0
    step, audit = build.steps
    assert step["parallelism"] == 2 and step["command"].count("shardplan_skips") == 3

    shards = build.run_side_by_side(step)
    assert sum(bool(job.status) for job in shards) == 1, "".join(job.text for job in shards)
    (failed,) = [job for job in shards if job.status]
    first_attempts = log.read_text().splitlines()
    retry = build.run(step, shards.index(failed), retry_of=failed)
    assert retry.status == 0, retry.text
    assert Counter(map(json.loads, first_attempts)) == Counter(list(seconds))
    again = list(map(json.loads, log.read_text().splitlines()[len(first_attempts) :]))
    assert FLAKY in again and again == [test for test in map(json.loads, first_attempts) if f"{test} " in failed.text]
    audited = build.run(audit)
    assert audited.status == 0 and "6 tests ran exactly once" in audited.text, audited.text

    assert any("-claims-" in artifact["path"] for artifact in build.artifacts)
    left_behind = str([[job.log for job in build.jobs], build.artifacts, build.annotations, build.uploads])
    assert redis.password not in left_behind and quote(redis.password, safe="") not in left_behind
