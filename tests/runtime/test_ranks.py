"""pytest under a launcher, whose ranks must run the same tests and count as one session."""

import shutil

import pytest

from tests.harness import SETTINGS, script_of
from tests.logs import run_stamped
from tests.runtime.share.shared_step import SharedStep
from tests.runtime.step import passed

# A stand-in for `torchrun --nproc-per-node 2 --no-python`. With LATE, rank 1 starts once rank 0 has ended.
TORCHRUN = """\
#!/bin/bash
while [[ $1 == -* ]]; do shift; done
export WORLD_SIZE=2 LOCAL_WORLD_SIZE=${HERE:-2}
RANK=0 "$@" & first=$!
[ -z "$LATE" ] || wait $first
RANK=1 "$@"; status=$?
wait $first && exit $status
"""
LAUNCH = "bin/torchrun --no-python pytest tests"
NOTED = "def test_1(): ran('{}' + os.environ.get('RANK', ''))"


@pytest.fixture
def ranked(step):
    return with_ranks(step)


def with_ranks(step):
    step.write("bin/torchrun", TORCHRUN)
    step.features.add("ranks")
    for name in "ab":
        step.tests(name, NOTED.format(name))
    return step


def test_each_launch_is_one_session_with_the_worst_of_its_ranks(ranked):
    ranked.tests("a", NOTED.format("a") + "\ndef test_2(): assert os.environ.get('RANK') != '1'")
    job = ranked.shard(0, f"pytest tests; {LAUNCH} || {LAUNCH} -k test_1")
    assert (job.status, sorted(job.ran)) == (0, ["a", "a0", "a0", "a1", "a1"])
    sessions = [(found.get("ranks"), found["exit_status"]) for found in job.manifests]
    assert sessions == [(1, 0), (2, 1), (2, 0)] and job.logged == job.manifests
    assert job.manifests[1]["tests"]["tests/test_a.py::test_2"][0] == "failed"


def test_a_rank_that_starts_after_another_has_failed_runs_the_same_tests(ranked):
    ranked.tests("a", "def test_0(): assert os.environ['RANK'] == '1'\n" + NOTED.format("a"))
    job = ranked.shard(0, LAUNCH, LATE="1")
    assert (job.status, job.ran, job.outcomes) == (1, ["a0", "a1"], {"test_0": "failed", "test_1": "passed"})


def test_every_rank_passes_over_a_cache_from_before_the_job(ranked):
    ranked.write(".pytest_cache/v/cache/lastfailed", '{"tests/test_b.py::test_1": true}')
    # Rank 0 is still in its test when rank 1 starts.
    ranked.tests("a", NOTED.format("a") + "; os.environ['RANK'] == '0' and os.system('. ./meet')")
    ranked.write("meet", 'for _ in $(seq 300); do grep -q a1 "$RAN" && break; sleep 0.1; done')
    late = 'if [ $RANK = 1 ]; then until grep -q a0 "$RAN"; do sleep 0.1; done; fi; exec "$@"'
    job = ranked.shard(0, f"bin/torchrun sh -c '{late}' - pytest tests --lf --lfnf none")
    assert (job.status, job.ran) == (0, ["a0", "a1"])


@pytest.mark.parametrize(("other_rank", "status", "outcome"), [("pass", 78, "crashed"), ("1 / 0", 0, "failed")])
def test_a_rank_may_die_only_where_another_has_failed(ranked, other_rank, status, outcome):
    ranked.tests("a", f"def test_1():\n    if os.environ['RANK'] == '0': os._exit(0)\n    {other_rank}")
    job = ranked.shard(0, f"{LAUNCH} || true")
    assert (job.status, job.outcomes, len(job.manifests)) == (status, {"test_1": outcome}, 1)


def test_ranks_on_other_machines_fail_the_job_unless_they_are_its_agents(ranked):
    job = ranked.shard(0, LAUNCH, HERE="1")
    assert (job.status, job.ran, "other machines" in job.output) == (78, [], True)
    job = ranked.shard(0, RANK="1", WORLD_SIZE="2", LOCAL_WORLD_SIZE="1")
    assert (job.status, job.outcomes) == (0, {"test_1": "passed"})


def test_ranks_that_a_shared_script_starts_keep_to_their_own_files(tmp_path):
    step = with_ranks(SharedStep(tmp_path))
    step.entry["script"] = True
    jobs = passed([step.pytest(index, LAUNCH) for index in (0, 1)])
    assert [sorted(job.ran) for job in jobs] == [["a0", "a1"], ["b0", "b1"]]


def test_the_coverage_of_every_rank_is_combined(ranked):
    ranked.use("pytest_cov.plugin")
    ranked.entry["coverage"] = True
    ranked.write("lib.py", "\n".join(f"def {name}():\n    return 1" for name in ("a0", "a1", "b0", "b1")))
    for name in "ab":
        ranked.tests(name, f"import lib\ndef test_1(): getattr(lib, '{name}' + os.environ['RANK'])()")
    own_file = "sh -c 'COVERAGE_FILE=data$RANK exec \"$@\"' -"
    command = f"bin/torchrun {own_file} python -m pytest tests --cov=lib --cov-fail-under=100"
    passed([ranked.combine(command, passed(ranked.build(command)))])


@pytest.mark.skipif(not shutil.which("ompi_info"), reason="Open MPI is not installed")
@pytest.mark.parametrize("options", ["", "--tag-output"])
def test_a_build_under_open_mpi_is_audited_and_imported(suite, options):
    project = suite.project
    command = f"mpirun --oversubscribe {options} -n 2 python -m pytest -v t"
    if options:
        project.write("t.sh", f"{command}\n")
        project.write(SETTINGS, "inside: [bash t.sh]\n")
    _, tests = suite.even(command="bash t.sh" if options else command)
    project.write("t/test_a.py", "import time\ndef test_one(): time.sleep(0.3)\ndef test_two(): pass\n")
    env = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1, "OMPI_MCA_oob_tcp_if_include": "lo"}
    env |= {"OMPI_MCA_plm": "isolated", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "RAN": project.write("ran.log", "")}
    for index in (0, 1):
        shard = {"BUILDKITE_PARALLEL_JOB": index, "BUILDKITE_PARALLEL_JOB_COUNT": 2}
        status, log = run_stamped(script_of(project.step()), project.root, **env | shard)
        assert status == 0, log.decode()
        project.write(f"logs/{index}.log", log)
    assert sorted(project.read("ran.log").split()) == sorted(f'"{test}"' for test in tests * 2)
    for evidence in (["shardplan-manifests"], ["logs/0.log", "logs/1.log"]):
        assert project.json("audit", *evidence)["steps"][0]["tests"] == 8
        store = ["--timings", f"store{len(evidence)}"]
        project.run("import", *evidence, "--build", 1, *store)
        (seconds,) = project.samples(*store)["t/test_a.py::test_one"]
        assert 0.3 <= seconds < 0.6
