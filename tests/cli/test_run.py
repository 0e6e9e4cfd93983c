from tests.harness import PIPELINE, SETTINGS


def test_run_gives_one_shard_its_environment_and_passes_on_its_status(project):
    project.write("tests/a.sh", 'echo "a $MODE" >> out')
    project.write("tests/b.sh", "exit 6")
    project.pipeline("bash tests/a.sh", "bash tests/b.sh", env={"MODE": "fast"})
    project.write(SETTINGS, "tests: ['bash tests/*']")
    before = project.read(PIPELINE)
    project.run("run", "--step", "tests", "--shard", 0, "--shards", 2)
    assert project.read("out") == "a fast\n" and project.read(PIPELINE) == before
    assert "no shard 1" in project.error("run", "--step", "tests", "--shard", 1)
    project.run("balance", "--shards", 2, "--write")
    project.run("run", "--step", "tests", "--shard", 1, status=6)


def test_a_dry_run_lists_only_the_shards_own_commands(example):
    plan = example.plan("--budget", "20m")
    shown = example.run("run", "--step", plan["key"], "--shard", 1, "--budget", "20m", "--dry-run").stdout.splitlines()
    assert [line for line in shown if line.startswith("pytest")] == plan["shards"][1]["units"]
    assert "export VLLM_WORKER_MULTIPROC_METHOD=spawn" in shown
