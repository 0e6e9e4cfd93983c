"""No test is lost to a smaller job. Real pytest runs in the written jobs, with a stand-in count of GPUs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import with_our_python
from tests.sizes import gpus_of, jobs_of, run_job, settings

HEADING = "import os, pytest\nGPUS = int(os.environ['GPUS'])\ndef test_fine(): pass\n"
SKIPS = "def test_it():\n    if GPUS < 4: pytest.skip('few')\n"
IS_MARKED = "@pytest.mark.skipif(GPUS < 4, reason='few')\ndef test_it(): pass\n"
ALWAYS_SKIPS = "@pytest.mark.skip\n@pytest.mark.parametrize('n', ['a b', 2])\ndef test_off(n): pass\n"
IN_A_CHILD = """
def forked(test):
    def wrapper():
        if os.fork() == 0:
            try: test()
            finally: os._exit(0)
        os.wait()
    return wrapper
@forked
def test_forks(): pass
@forked
"""
SKIPS_ITS_FILE = "if GPUS < 4: pytest.skip('few', allow_module_level=True)\n"
FEWER_CASES = "@pytest.mark.parametrize('n', range(GPUS))\ndef test_it(n): pass\n"
OTHER_CASES = "@pytest.mark.parametrize('n', [GPUS])\ndef test_it(n): pass\n"
IS_NOT_DEFINED = "if GPUS >= 4:\n    def test_it(): pass\n"
WHOLE = ["pytest -v t/test_small.py", "pytest -v t/test_big.py"]
CUT = ["pytest -v t"]


def suite(project, small, commands=CUT, big="", **more):
    project.write("t/test_small.py", HEADING + small)
    project.write("t/test_big.py", HEADING + big)
    project.pipeline(*commands, agents={"queue": "gpu-4"})
    times = project.timings({"t/test_small.py": 12, "t/test_big.py": 12}, step="")
    project.run("import", times)
    settings(project, {"test_small.py": 2}, **more)


def import_a_run(project, *options, gpus=4, only=""):
    command = [sys.executable, "-m", "pytest", "t", "--junitxml=report.xml", "-k", only]
    subprocess.run(command, env=with_our_python(GPUS=gpus, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1), capture_output=True)
    project.run("import", "report.xml", *options)


def written(project, *options):
    """The job on 2 GPUs, and the one on 4."""
    project.run("balance", "--shards", 2, "--write", *options)
    project.run("check")
    small, big = sorted(jobs_of(project), key=gpus_of)
    assert (gpus_of(small), gpus_of(big)) == (2, 4)
    return small, big


def assert_red(done, *words):
    assert done.returncode and all(word in done.stdout for word in (*words, "steps.tests.needs_gpus")), done.stdout


@pytest.mark.parametrize(
    ("code", "commands", "name"),
    [
        (SKIPS, WHOLE, "::test_it"),
        (IS_MARKED, CUT, "::test_it"),
        (ALWAYS_SKIPS, CUT, "::test_off"),
        (SKIPS_ITS_FILE, CUT, ""),
        (SKIPS, ["pytest -p xdist -n 2 t"], "::test_it"),
        (IN_A_CHILD + SKIPS, WHOLE, "::test_it"),
        (IN_A_CHILD + SKIPS, ["pytest -p xdist -n 2 t --junitxml=job.xml"], "::test_it"),
    ],
)
def test_with_only_times_any_skip_fails(project, code, commands, name):
    suite(project, code, commands)
    assert_red(run_job(project, written(project)[0]), f"test_small.py{name}", "was skipped on this 2-GPU job")


@pytest.mark.parametrize(
    ("code", "commands"),
    [(FEWER_CASES, WHOLE), (OTHER_CASES, CUT), (IS_NOT_DEFINED, CUT), (FEWER_CASES, ["pytest -p xdist -n 2 t"])],
)
def test_a_case_that_is_not_collected_fails(project, code, commands):
    suite(project, code, commands)
    import_a_run(project, "--step", "tests")
    assert_red(run_job(project, written(project)[0]), "t/test_small.py::test_it had cases")


def test_a_file_that_is_not_collected_fails(project):
    suite(project, "")
    project.write("t/conftest.py", "import os\ncollect_ignore = ['test_small.py'] * (os.environ['GPUS'] == '2')\n")
    import_a_run(project, "--step", "tests")
    assert_red(run_job(project, written(project)[0]), "t/test_small.py::test_fine had cases")


def test_a_skip_at_every_size_passes_but_a_new_one_does_not_and_cannot_be_imported(project):
    suite(
        project,
        ALWAYS_SKIPS + "def test_gone(): pass\n",
        ["pytest -v t --junitxml=job.xml"],
        big=IS_MARKED + FEWER_CASES.replace("_it", "_n"),
    )
    import_a_run(project, "--step", "tests")
    small, big = written(project)
    project.write("t/test_small.py", HEADING + ALWAYS_SKIPS)  # A test that was deleted is not missed.
    for job in (small, big):
        done = run_job(project, job, BUILDKITE_BUILD_NUMBER=50)
        assert done.returncode == 0, done.stdout
    audit = project.json("audit", "shardplan-manifests")["steps"][0]
    assert [shard["gpus"] for shard in audit["shards"]] == [None, 2]

    project.write("t/test_small.py", HEADING + ALWAYS_SKIPS + IS_MARKED)
    assert_red(run_job(project, small, BUILDKITE_BUILD_NUMBER=51), "::test_it")
    project.run("import", "shardplan-manifests")
    project.run("import", "job.xml", "--step", "tests")
    assert_red(run_job(project, written(project)[0]), "::test_it")


def run_build(project, jobs, number):
    """Returns whether each job passed, and imports what they left."""
    done = [run_job(project, job, BUILDKITE_BUILD_NUMBER=number, BUILDKITE_JOB_ID=job["key"]) for job in jobs]
    project.run("import", "shardplan-manifests")
    return [each.returncode == 0 for each in done]


@pytest.mark.parametrize(
    ("before", "after", "passes"),
    [
        ("", ALWAYS_SKIPS, True),
        ("@pytest.mark.skip\n" + IS_MARKED, IS_MARKED, False),
        ("", FEWER_CASES, False),
        ("", IN_A_CHILD + SKIPS.replace("< 4", "< 8"), True),
        ("", IN_A_CHILD + SKIPS, False),
    ],
)
def test_one_build_on_a_full_size_job_renews_what_is_known_of_a_file(project, before, after, passes):
    suite(project, before)
    import_a_run(project, "--step", "tests", "--build", 40)
    project.write("t/test_small.py", HEADING + after)
    settings(project, {"test_big.py": 2})
    assert run_build(project, written(project), 41) == [True, True]
    settings(project, {"test_small.py": 2})
    project.run("import", project.timings({"t/test_small.py": 12, "t/test_big.py": 12}, step=""))
    assert (run_job(project, written(project)[0]).returncode == 0) == passes


def test_a_full_size_job_shows_that_a_file_skips_itself(project):
    suite(project, "pytest.importorskip('absent')\n")
    jobs = written(project)
    assert run_build(project, jobs, 41) == [False, True]
    assert run_job(project, written(project)[0]).returncode == 0


def test_a_test_that_is_switched_on_again_is_no_longer_excused(project):
    suite(project, "@pytest.mark.skip(reason='flaky')\n" + IS_MARKED + ALWAYS_SKIPS)
    import_a_run(project, "--step", "tests")
    written(project)
    project.write("t/test_small.py", HEADING + IS_MARKED + "# A note.\n" + ALWAYS_SKIPS.replace("'", '"'))
    done = run_job(project, written(project)[0])
    assert_red(done, "::test_it was skipped", "it was edited since")
    assert "2 skipped" in done.stdout


def test_a_case_that_was_edited_is_held_to_its_id(project):
    suite(project, OTHER_CASES.replace("GPUS", "2"))
    import_a_run(project, "--step", "tests")
    project.write("t/test_small.py", HEADING + OTHER_CASES)
    import_a_run(project, "--step", "tests")
    assert_red(run_job(project, written(project)[0]), "::test_it had cases")


def test_cases_whose_ids_keep_changing_are_counted(project):
    suite(project, OTHER_CASES.replace("GPUS", "os.getpid()"))
    for _ in range(3):
        import_a_run(project, "--step", "tests")
    assert run_job(project, written(project)[0]).returncode == 0


BASE = "class Base:\n    def test_kept(self): pass\n"
INHERITS = "from base import *\nclass TestOwn(Base): pass\n"
FOR_EACH_GPU = "for n in range(GPUS): globals()[f'test_{n}'] = lambda: None\n"


@pytest.mark.parametrize(
    ("before", "after", "base_after", "passes"),
    [
        ("def test_it(): pass\n", "# def test_it(): pass\n", BASE, True),
        ("def test_it(): pass\n", "class TestIt:\n    def test_it(self): pass\n", BASE, True),
        (INHERITS + "def test_it(): pass\n", INHERITS, BASE, True),
        (INHERITS, INHERITS, BASE + "    if False:\n        def test_base(self): pass\n", False),
        (FOR_EACH_GPU, FOR_EACH_GPU, BASE, False),
    ],
)
def test_a_test_that_is_gone_from_the_source_is_not_missed(project, before, after, base_after, passes):
    project.write("t/base.py", BASE + "    def test_base(self): pass\n")
    suite(project, before)
    import_a_run(project, "--step", "tests")
    small, _ = written(project)
    project.write("t/test_small.py", HEADING + after)
    project.write("t/base.py", base_after)
    done = run_job(project, small)
    assert (done.returncode == 0, "had cases" in done.stdout) == (passes, not passes), done.stdout


def test_a_plain_pytest_that_is_added_to_a_smaller_job_fails_it(project):
    suite(project, "", ["pytest --version", *WHOLE], big=IS_MARKED)
    jobs = [job | {"commands": [*job["commands"], WHOLE[1]]} for job in written(project)]
    small, big = (run_job(project, job) for job in jobs)
    assert (
        (small.returncode, big.returncode) == (78, 0)
        and "1 passed" in small.stdout
        and "lacks this pytest" in small.stdout
    )
    assert run_job(project, jobs[0], SHARDPLAN_MIRROR=1).returncode == 0


def test_a_report_that_names_no_step_excuses_no_skip(project):
    suite(project, IS_MARKED)
    import_a_run(project, gpus=0)
    assert_red(run_job(project, written(project)[0]), "::test_it")


@pytest.mark.parametrize("commands", [WHOLE, CUT])
@pytest.mark.parametrize("what", ["", "shard-*.log", "manifests"])
def test_a_local_run_excuses_a_skip_only_if_its_step_is_named(project, monkeypatch, commands, what):
    suite(project, IS_MARKED, commands)
    settings(project, {"test_big.py": 2})
    written(project)
    for name, value in with_our_python(GPUS=0, CUDA_VISIBLE_DEVICES="", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1).items():
        monkeypatch.setenv(name, value)
    folder = Path(project.json("run", "--step", "tests", "--all")["logs"])
    files = sorted(folder.glob(what)) if what else [folder]
    settings(project, {"test_small.py": 2})
    assert "--step" not in project.run("import", *files).output
    assert_red(run_job(project, written(project)[0]), "::test_it")
    shutil.rmtree("timing_data")
    project.run("import", project.timings({"t/test_small.py": 12, "t/test_big.py": 12}, step=""))
    project.run("import", *files, "--step", "tests")
    assert run_job(project, written(project)[0]).returncode == 0


def test_a_report_of_a_few_tests_hides_no_other(project):
    suite(project, FEWER_CASES + "def test_gone(): pass\n")
    import_a_run(project, "--step", "tests")
    project.write("t/test_small.py", HEADING + FEWER_CASES)
    import_a_run(project, "--step", "tests", only="test_fine")
    small, _ = written(project)
    assert_red(run_job(project, small), "::test_it had cases")
    assert run_job(project, small, GPUS=4).returncode == 0


def test_a_log_that_may_be_a_mirrors_excuses_no_skip(project):
    suite(project, IS_MARKED, WHOLE)
    project.pipeline(*WHOLE, num_devices=4, working_dir="/vllm-workspace", mirror={"amd": {"device": "mi300_4"}})
    settings(project, {"test_small.py": 2}, sizes={2: {"num_devices": 2}})

    def log_of(job, **env):
        lines = run_job(project, job | {"agents": {"queue": "gpu-0"}}, **env).stdout.splitlines()
        stamped = [f"[2026-01-01T00:00:00.{at:03}Z] {line}\n" for at, line in enumerate(lines)]
        stamped.append("[2026-01-01T00:00:01.000Z] The command exited with status 0\n")
        return project.write("job.log", "".join(stamped).encode())

    assert "may be of amd-tests" in project.run("import", log_of(project.step() | {"key": "amd-tests"})).output
    project.run("balance", "--shards", 2, "--write")
    (small,) = [job for job in jobs_of(project) if job["num_devices"] == 2]
    # A container may get none of Buildkite's variables.
    project.run("import", log_of(small, SHARDPLAN_MIRROR=1, BUILDKITE_STEP_KEY=""), "--build", 6)
    log = log_of(small, SHARDPLAN_MIRROR=1, BUILDKITE_BUILD_NUMBER=7, BUILDKITE_STEP_KEY=f"amd-{small['key']}")
    project.run("import", log)
    assert "amd-tests" in [step["key"] for step in project.json("history")["steps"]]
    audit = project.json("audit", log, status=None)["steps"][0]
    assert {shard["gpus"] for shard in audit["shards"]} == {None}
    project.run("balance", "--shards", 2, "--write")
    assert_red(run_job(project, small | {"agents": {"queue": "gpu-2"}}), "::test_it")


def test_a_new_file_goes_to_a_full_size_job_and_may_skip_on_the_other(project):
    suite(project, "")
    jobs = written(project)
    for number in range(6):
        project.write(f"t/test_new_{number}.py", HEADING + SKIPS_ITS_FILE)
    small, big = (run_job(project, job) for job in jobs)
    assert (small.returncode, big.returncode) == (0, 0) and "7 passed" in big.stdout, small.stdout


def test_a_new_file_fails_where_no_job_of_its_command_is_full_size(project):
    suite(project, "", ["pytest t --ignore t/test_big.py", "pytest t/test_big.py"])
    small, _ = written(project)
    project.write("t/test_new.py", HEADING)
    assert_red(run_job(project, small), "test_new.py would run on this 2-GPU job")


def test_a_script_may_select_its_cases_in_several_sessions_but_hide_none(project):
    project.write("run.sh", "set -e\npytest t/test_small.py -k fine\npytest t/test_small.py -k 'not fine'\n")
    suite(project, FEWER_CASES, ["bash run.sh", WHOLE[1]])
    project.run("import", project.timings({"bash run.sh": 12}))
    settings(project, {"bash run.sh": 2}, inside=["bash run.sh"])
    assert run_job(project, written(project)[0], GPUS=4, SHARDPLAN_MIRROR=1).returncode == 0  # As if full-size.
    project.run("import", "shardplan-manifests", "--step", "tests")
    small, _ = written(project)
    assert run_job(project, small, GPUS=4).returncode == 0
    assert_red(run_job(project, small), "t/test_small.py::test_it had cases")


def test_a_mirror_skips_as_it_always_did(project):
    suite(project, IS_MARKED)
    assert run_job(project, written(project)[0], SHARDPLAN_MIRROR=1).returncode == 0
    (manifest,) = project.root.glob("shardplan-manifests/*.json")
    assert json.loads(manifest.read_text())["gpus"] is None


@pytest.mark.parametrize("commands", [WHOLE, CUT])
@pytest.mark.parametrize(("first", "passed"), [(0, ["1 passed", "2 passed"]), (1, ["", "passed"])])
def test_a_job_that_shares_work_claims_only_what_fits_it(project, commands, first, passed):
    suite(project, "", commands, big=IS_MARKED)
    jobs = written(project, "--share")
    env = {"SHARDPLAN_SHARE": "./claims", "BUILDKITE_BUILD_ID": "one"}
    done = {at: run_job(project, jobs[at], BUILDKITE_JOB_ID=at, **env) for at in (first, 1 - first)}
    for at, words in enumerate(passed):
        assert done[at].returncode == 0 and words in done[at].stdout, done[at].stdout
    assert "test_big.py::test" not in done[0].stdout
    project.run("audit", "shardplan-manifests")
